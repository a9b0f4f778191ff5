"""Checks events and times that arrive as typed values, as in a request.

Each value is judged alone, so none changes how another is read.
"""

import datetime as dt
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pipeline.config.event_fields import OPTIONAL_FIELDS
from pipeline.data.attributes import context_text
from pipeline.data.ids import NO_ID, NULL_MARKS, as_id, id_fault, tidy, without_float
from pipeline.data.log import GUEST, SECOND, Array, EventLog, Vocabulary, iso_time
from pipeline.data.times import EARLIEST, LATEST, RECENT, is_placeholder, latest_plausible, microseconds
from pipeline.errors import InputError

FIELDS = ("user", "item", "timestamp", *OPTIONAL_FIELDS)
_KNOWN_FIELDS = frozenset(FIELDS)
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_MICROSECOND = dt.timedelta(microseconds=1)
_MOST_MONEY = 1e15  # so that sums stay finite
# Eight digits are a date in ISO 8601.
_UNIX = re.compile(r"(?!\d{8}$)-?\d{1,19}(\.\d*)?", re.ASCII)


def as_events(records: Sequence[Mapping[str, Any]] | pd.DataFrame, known: EventLog | None = None) -> EventLog:
    """Return the log of these events, or raise an InputError that names a bad one by its index from 0.

    Args:
        records: Dictionaries or a table, with `user`, `item` and `timestamp`, and perhaps optional fields.
            An event with a basket needs no user.
        known: The log that the events add to. Ids are spelled as they are there.
    """
    if isinstance(records, pd.DataFrame):
        cells = records.astype(object).where(records.notna(), None).to_numpy().tolist()
        records = [dict(zip(records.columns, row, strict=True)) for row in cells]
    if not isinstance(records, list | tuple):
        raise InputError("events must be a list of objects with user, item and timestamp.")
    users, items = (None, None) if known is None else (known.users, known.items)
    latest, is_recent = latest_plausible(), known is None or not len(known) or known.time[-1] > RECENT

    def moment(value: Any) -> int:
        time = as_time(value)
        if time > latest:
            raise InputError(f"{value!r:.60} is {iso_time(time)}, which is in the future.")
        if is_recent and is_placeholder(time):
            raise InputError(f"{value!r:.60} is {iso_time(time)}, which is too early to be an event's time.")
        return time

    for index, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InputError(f"events.{index}: An event must be an object with user, item and timestamp.")
        if not record.keys() <= _KNOWN_FIELDS:
            odd = next(key for key in record if key not in _KNOWN_FIELDS)
            raise InputError(f"events.{index}: {odd!r:.60} is not one of the fields {', '.join(FIELDS)}.")

    def column(field: str, convert: Callable[[Any], Any], missing: Any) -> list[Any]:
        values = []
        try:
            for record in records:
                value = record.get(field)
                values.append(missing if value is None or value != value else convert(value))
        except InputError as error:
            raise InputError(f"events.{len(values)}.{field}: {error}") from None
        return values

    user = column("user", lambda value: checked_id(value, users), "")
    item = column("item", lambda value: checked_id(value, items), "")
    time = column("timestamp", moment, "")
    optional = {
        name: column(name, _amount if name == "value" else _CHECKS[field.kind], "" if field.is_text else None)
        for name, field in OPTIONAL_FIELDS.items()
    }
    user = [one or (order and GUEST + order) for one, order in zip(user, optional["basket"], strict=True)]
    for field, values in (("user", user), ("item", item), ("timestamp", time)):
        if "" in values:
            other = ", or a basket" if field == "user" else ""
            raise InputError(f"events.{values.index('')}.{field}: The event needs its {field}{other}.")
    return EventLog.from_lists(user, item, time, optional).ordered()


def as_time(value: Any) -> int:
    """Return the microseconds since 1970 of ISO 8601 text, a datetime or a Unix time.

    The size of a Unix time tells its unit. A time with no zone is UTC.
    """
    try:
        time = _microseconds(value)
    except (ValueError, TypeError, OverflowError):
        time = None
    if time is None or not EARLIEST <= time <= LATEST:
        raise InputError(
            f"{value!r:.60} is not a time. Give ISO 8601, such as 2024-06-01T10:10:10Z, or Unix time."
        )
    return time


def as_times(values: Iterable[Any], missing: int) -> Array:
    """Return the times of user-item pairs, with `missing` for each that has none."""
    if isinstance(values, pd.Series) and values.dtype.kind == "M":
        return np.where(values.isna(), missing, microseconds(values))
    times: list[int] = []
    try:
        for value in values:
            times.append(missing if pd.isna(value) is True else as_time(value))
    except InputError as error:
        raise InputError(f"pairs.{len(times)}.timestamp: {error}") from None
    return np.array(times, np.int64)


def _microseconds(value: Any) -> int:
    if isinstance(value, str):
        text = value.strip().upper().removesuffix(" UTC")
        value = Decimal(text) if _UNIX.fullmatch(text) else dt.datetime.fromisoformat(text)
    elif isinstance(value, np.generic):
        value = pd.Timestamp(value) if isinstance(value, np.datetime64) else value.item()
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        size = abs(float(value))
        if size >= 10**17:
            return int(value // 1000)
        return round(value * (SECOND if size < 10**11 else 1000 if size < 10**14 else 1))
    if not isinstance(value, dt.datetime):
        value = dt.datetime.combine(value, dt.time())
    return int(((value if value.tzinfo else value.replace(tzinfo=dt.UTC)) - _EPOCH) // _MICROSECOND)


def checked_id(value: Any, known: Vocabulary | None = None) -> str:
    """Return the value as an id, or the empty text if it stands for none. Raise if it can be no id."""
    text = without_float(as_id(value)) if known is None else as_id(value, known)
    if (why := id_fault(text)) and (known is None or text not in known):
        raise InputError(f"The id {text!r:.60} {why}.")
    is_blank = text in NO_ID or (text in NULL_MARKS and (known is None or text not in known))
    return "" if is_blank else storable(text)


def _label(value: Any) -> str:
    if not isinstance(value, str | int):
        raise InputError(f"It must be text, not {value!r:.60}.")
    return storable(tidy(str(value)).lower())


def storable(text: str) -> str:
    """Return the text, or raise an InputError if a database could not hold it."""
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise InputError(f"{text!a:.60} is not valid Unicode.")
    if "\0" in text:
        raise InputError(f"{text!a:.60} holds a NUL character.")
    return text


def as_number(value: Any) -> float:
    """Return a number, or text that spells one, as a float. Raise an InputError unless it is finite."""
    try:
        number = float(value) if isinstance(value, float | int | str | Real | Decimal) else math.nan
    except (ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{value!r:.60} is not a finite number.")
    return number + 0.0


def _amount(value: Any) -> float:
    if abs(number := as_number(value)) > _MOST_MONEY:
        raise InputError(f"{value!r:.60} is too large for an amount of money. The most is {_MOST_MONEY:.0e}.")
    return number


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "number": as_number,
    "id": checked_id,
    "label": _label,
    "object": context_text,
}

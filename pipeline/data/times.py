"""Text to microseconds since 1970. The unit, and the order of day and month, are decided once per column."""

import time
import zoneinfo
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.reading import ORDERS, UNITS, DataSettings
from pipeline.data.units import DAY, SECOND
from pipeline.errors import InputError
from pipeline.kernels import Array

UNREADABLE = np.iinfo(np.int64).min
EARLIEST, LATEST = -62_135_510_400 * SECOND, 253_402_214_400 * SECOND  # the years 1 to 9999
RECENT = 20 * 365 * DAY
_PER_SECOND = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
_EXCEL_1970 = 25_569
_BATCH = 250_000
_MONTHS = pa.array(["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"])
_REGION = r"[a-z]+(?:/[\w+-]+)+"  # europe/berlin
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/. ]+(?P<b>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+"
    r"(?P<c>\d{1,4})(?:(?:[t:]|[ ,_]+(?:at )?)(?P<hour>\d{1,2})[:.](?P<minute>\d\d)"
    r"(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?[\s\pZ]*(?P<half>[ap]m)?"
    r" ?(?P<utc>z|utc|gmt)?(?:\[(?:utc|gmt)\])? ?"
    r"(?:(?P<sign>[-+])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?"
    # Beside an offset, the name of its zone adds nothing. Go writes one that has no name as its offset.
    rf"(?: (?:[a-z]{{3,5}}|[-+]\d\d(?:\d\d)?|{_REGION}))?(?: ?\(.*\)|\[.*\])?"
    r"(?: m=[-+][\d.]+)?"  # Go's monotonic clock
    rf"|\[?(?P<region>{_REGION})\]?)?)?$"
)
_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[-+]\d\d(:?\d\d)?)?)?$"
_CTIME = r"^[a-z]{3} ([a-z]{3} +\d+) ([\d:.]+(?: \S+){0,2}) (\d{4})$"  # tue jan 17 12:00:00 -0800 2017
_GROUPED = r"^\d{1,3}([,.'\pZ]\d{3}){2,}$"
_COMPACT = r"^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)"
_DIGIT_DATES = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def latest_plausible() -> int:
    """A day from now, which allows for any zone and for a clock that runs fast."""
    return int(time.time()) * SECOND + DAY


def far_ahead(times: Array, among: Array) -> Array:
    """A lone row in a thousand or more, or one in ten thousand, that lies over a year past all others."""
    candidates = times[among]
    few = max(1, len(candidates) // 10_000)
    if len(candidates) >= 1000:
        last = np.sort(np.partition(candidates, -few - 1)[-few - 1 :])
        if len(gaps := np.flatnonzero(np.diff(last) > 365 * DAY)):
            return np.asarray(among & (times > last[gaps[0]]))
    return np.zeros(len(times), bool)


def is_placeholder(time: Any) -> Any:
    """In 1970 or before 1901: what programs write when they have no time."""
    return ((time > -2 * DAY) & (time < 365 * DAY)) | (time < -69 * 365 * DAY)


def placeholders(times: Array) -> Array:
    """Only a log of recent times has any."""
    if 2 * np.count_nonzero(times > RECENT) <= len(times):
        return np.zeros(len(times), bool)
    return np.asarray(is_placeholder(times))


def parse_times(column: pa.ChunkedArray, settings: DataSettings) -> tuple[Array, str]:
    """Each cell's time or UNREADABLE, and how the column was understood."""
    spelling = settings.time_format or ""
    times = np.full(len(column), UNREADABLE)
    whole, fraction = np.full(len(column), UNREADABLE), np.zeros(len(column))
    by_order: dict[str, Array] = {}
    for start in range(0, len(column), _BATCH):
        text = pc.utf8_trim_whitespace(column.slice(start, _BATCH).combine_chunks())
        rows = np.arange(start, start + len(text))
        if "%" in spelling:
            times[rows] = _formatted(text, spelling, settings.timezone)
            unread = times[rows] == UNREADABLE
            text, rows = text.filter(unread), rows[unread]
        numeric, numbers = _numbers(text)
        whole[rows[numeric]], fraction[rows[numeric]] = numbers
        text, rows = text.filter(~numeric), rows[~numeric]
        plain = matches(text, _ISO)
        if (iso := _iso(text.filter(plain), settings.timezone)) is not None:
            times[rows[plain]] = iso
            text, rows = text.filter(~plain), rows[~plain]
        if not len(text):
            continue
        times[rows], readings = _dates(text, settings.timezone)
        for order, reading in readings.items():
            if order not in by_order:
                by_order[order] = np.full(len(column), UNREADABLE)
            by_order[order][rows] = reading

    understood = [spelling if "%" in spelling else "dates"] if (times != UNREADABLE).any() else []
    if by_order and "%" not in spelling:
        order = spelling if spelling in ORDERS else _order(by_order, column)
        times = np.maximum(times, by_order[order])
        understood.append(f"{order} dates")
    if (numeric := whole != UNREADABLE).any():
        among_dates = "%" in spelling or np.count_nonzero(times != UNREADABLE) >= numeric.sum()
        if among_dates and spelling not in UNITS:
            numeric &= whole >= 10**8  # Among dates, a small number is a slip and not a time in 1970.
        if numeric.any():
            times[numeric], unit = _from_numbers(whole[numeric], fraction[numeric], settings)
            understood.append(unit)
    times[(times < EARLIEST) | (times > LATEST)] = UNREADABLE
    return times, " and ".join(understood)


def microseconds(times: Any) -> Array:
    """Of a pandas column of times, with UNREADABLE for NaT. A time with no zone is UTC."""
    index = pd.DatetimeIndex(times)
    return np.array((index.tz_convert(None) if index.tz else index).as_unit("us")).view(np.int64)


def matches(text: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(text, pattern), dtype=bool)


def _numbers(text: pa.Array) -> tuple[Array, tuple[Array, Array]]:
    """Which cells are numbers, and their whole and fractional parts: a float cannot hold nanoseconds."""
    if pc.all(pc.ascii_is_decimal(text)).as_py():
        with suppress(pa.ArrowInvalid):
            return np.ones(len(text), bool), (np.asarray(text.cast(pa.int64())), np.zeros(len(text)))
    if (grouped := matches(text, _GROUPED)).any():
        text = pc.if_else(grouped, pc.replace_substring_regex(text, r"\D", ""), text)
    # 1.70419E+12 is what a spreadsheet leaves of a time, and is off by hours.
    numeric = matches(text, r"^-?\d+([.,]\d*)?([eE]\+?\d\d?)?$")
    numeric[numeric] = ~matches(text.filter(numeric), r"^\d([.,]\d{1,5})?E\+")
    text = pc.replace_substring(text.filter(numeric), ",", ".")
    values = np.asarray(text.cast(pa.float64()))
    fits = np.abs(values) < 9e18
    whole = np.where(fits, np.floor(values), UNREADABLE).astype(np.int64)
    exact = fits & matches(text, r"^\d+$")
    whole[exact] = text.filter(exact).cast(pa.int64())
    return numeric, (whole, np.where(fits, values, 0) % 1)


def _from_numbers(whole: Array, fraction: Array, settings: DataSettings) -> tuple[Array, str]:
    unit = settings.time_format if settings.time_format in UNITS else None
    if unit is None:
        low, middle, high = np.quantile(whole, [0.05, 0.5, 0.95], method="higher").tolist()
        if (digits := _DIGIT_DATES.get(len(str(middle)))) and 1900 <= int(str(middle)[:4]) <= 2100:
            dates = _formatted(pa.array(whole).cast(pa.string()), digits, settings.timezone)
            dates[np.floor(np.log10(np.maximum(whole, 1))) + 1 != len(str(middle))] = UNREADABLE
            if np.mean(dates != UNREADABLE) > 0.9:
                return dates, digits
        if low > 30_000 and high < 55_000:
            raise InputError(
                f"Times such as {middle} may be a spreadsheet's day numbers or Unix seconds. "
                "Say which with --set time_format=excel or --set time_format=seconds."
            )
        unit = next((name for name, per in _PER_SECOND.items() if abs(middle) < 10**11 * per), "nanoseconds")
    if unit == "excel":
        seconds = np.round((np.clip(whole, -(10**7), 10**7) - _EXCEL_1970 + fraction) * 86_400)
        return _localised(seconds.astype(np.int64) * SECOND, settings.timezone), "spreadsheet day numbers"
    per = _PER_SECOND[unit]
    if per > SECOND:
        times = whole // (per // SECOND)
    else:
        step = SECOND // per
        times = np.clip(whole, -(10**18) // step, 10**18 // step) * step
        times += np.round(fraction * step).astype(np.int64)
    # A time in a coarser unit than the column's would land in January 1970.
    times[(whole >= 10**8) & (times < 365 * DAY)] = UNREADABLE
    return times, f"Unix {unit}"


def _localised(wall: Array, zone: str) -> Array:
    """An hour that a clock change repeats is taken as the first, and one that it skips as the next."""
    if zone == "UTC":
        return wall
    wall = np.where((wall > EARLIEST + DAY) & (wall < LATEST - DAY), wall, UNREADABLE)
    index = pd.DatetimeIndex(wall.view("datetime64[us]"))
    zoned = index.tz_localize(zone, ambiguous=np.ones(len(wall), bool), nonexistent=pd.Timedelta(hours=1))
    return microseconds(zoned)


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in zoneinfo.available_timezones()}


def _formatted(text: pa.Array, spelling: str, zone: str) -> Array:
    try:
        parsed = pd.to_datetime(text.to_pandas(), format=spelling, errors="coerce", utc=True)
    except Exception as error:  # The kind varies with the mistake in the format.
        raise InputError(f"time_format {spelling!r} is not a strptime format: {error}.") from None
    times = microseconds(parsed)
    return times if "%z" in spelling.lower() else _localised(times, zone)


def _iso(text: pa.Array, zone: str) -> Array | None:
    """The fast path, for cells that are all ISO 8601 and all with or all without a zone."""
    for kind in (pa.timestamp("us", "UTC"), pa.timestamp("us")):
        with suppress(pa.ArrowInvalid):
            text[:10].cast(kind)  # A cast that fails is slow, so try a few cells first.
            times = np.asarray(text.cast(kind).cast(pa.int64()))
            return times if kind.tz else _localised(times, zone)
    return None


def _dates(text: pa.Array, zone: str) -> tuple[Array, dict[str, Array]]:
    """The times of cells that read one way only, and of the others under each order."""
    text = pc.replace_substring_regex(pc.ascii_lower(text), _COMPACT, r"\1-\2-\3t\4:\5:\6")
    parts = pc.extract_regex(pc.replace_substring_regex(text, _CTIME, r"\1 \3 \2"), _DATE)
    cell = {kind.name: part.fill_null("") for kind, part in zip(parts.type, parts.flatten(), strict=True)}
    size = {name: np.asarray(pc.binary_length(part)) for name, part in cell.items()}

    def number(name: str) -> Array:
        digits = pc.if_else(pc.ascii_is_decimal(cell[name]), cell[name], "0")
        return np.asarray(digits.cast(pa.int64()))

    def month_named(name: str) -> Array:
        found = pc.index_in(pc.utf8_slice_codeunits(cell[name], 0, 3), _MONTHS)
        return np.asarray(pc.add(found.fill_null(-1), 1))

    hour, minute, second = number("hour"), number("minute"), number("second")
    valid = (hour <= np.where(size["half"] > 0, 12, 23)) & (minute < 60) & (second <= 60)
    valid &= (number("zone_hour") < 24) & (number("zone_minute") < 60) & (size["c"] != 3)
    hour = np.where(size["half"] > 0, hour % 12 + 12 * np.asarray(pc.equal(cell["half"], "pm")), hour)
    offset = number("zone_hour") * 60 + number("zone_minute")
    offset = np.where(pc.equal(cell["sign"], "-"), -offset, offset)
    clock = ((hour * 60 + minute - offset) * 60 + second) * SECOND
    clock += number("fraction") * 10 ** (6 - size["fraction"].astype(np.int64))
    zoned = (size["utc"] > 0) | (size["sign"] > 0)
    regions = cell["region"].dictionary_encode()

    def moment(rows: Array, year: Array, month: Array, day: Array) -> Array:
        year = np.where(year < 69, year + 2000, np.where(year < 100, year + 1900, year))
        first = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
        date = first.astype("datetime64[D]") + (day - 1)
        real = rows & valid & (month >= 1) & (month <= 12) & (date.astype("datetime64[M]") == first)
        wall = np.where(real, date.astype(np.int64) * DAY + clock, UNREADABLE)
        for code, region in enumerate(regions.dictionary.to_pylist()):
            own = ~zoned & (np.asarray(regions.indices) == code)
            name = _zone_names().get(region) if region else zone
            wall[own] = _localised(wall[own], name) if name else UNREADABLE
        return wall

    a, b, c, a_month, b_month = number("a"), number("b"), number("c"), month_named("a"), month_named("b")
    year_leads = (size["a"] == 4) & (a_month == 0)
    year_ends = ~year_leads & (size["c"] >= 2)
    month = np.where(a_month > 0, a_month, b + b_month)
    day = np.where(year_leads, c, np.where(a_month > 0, b, a))
    named = year_ends & (a_month + b_month > 0)
    sure = moment((year_leads & (a >= 100)) | named, np.where(year_leads, a, c), month, day)
    if not (unsure := year_ends & ~named & (b > 0)).any():
        return sure, {}
    padded = unsure & (size["a"] == 2) & (size["b"] == 2) & (size["c"] == 2)
    readings = moment(unsure, c, b, a), moment(unsure, c, a, b), moment(padded, a, b, c)
    return sure, dict(zip(ORDERS, readings, strict=True))


def _order(by_order: dict[str, Array], column: pa.ChunkedArray) -> str:
    """The order that makes dates of the most cells, if no other does as well."""
    fits = {order: times != UNREADABLE for order, times in by_order.items()}
    fits["year-first"] &= by_order["year-first"] <= latest_plausible()
    best, *others = sorted(ORDERS, key=lambda order: -np.count_nonzero(fits[order]))
    for other in others:
        only_best, only_other = fits[best] & ~fits[other], fits[other] & ~fits[best]
        cure = f"--set time_format={best} or --set time_format={other}"
        if 10 * only_other.sum() > only_best.sum():
            one, two = (column[int(rows.argmax())].as_py() for rows in (only_best, only_other))
            raise InputError(
                f"The time column mixes {best} dates, such as {one!r}, with {other} ones, such as {two!r}. "
                "Export it again in one format, best ISO 8601."
            )
        if not only_best.any() and (differs := fits[best] & (by_order[best] != by_order[other])).any():
            raise InputError(
                f"Dates such as {column[int(differs.argmax())].as_py()!r} are ambiguous: they may be {best} "
                f"or {other}, and nothing in the time column tells. Give the format with {cure}."
            )
    return best

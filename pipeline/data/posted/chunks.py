"""Reads the posted events in chunks that each fit in memory. They are typed, so nothing is guessed."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.event_fields import OPTIONAL_FIELDS
from pipeline.config.reading import NO_COLUMN
from pipeline.config.settings import Settings
from pipeline.data.events import FIELDS
from pipeline.data.ids import NULL_MARKS, as_ids
from pipeline.data.log import Array, Coded, Column, EventLog, Vocabulary
from pipeline.data.parts import PartedLog, with_fields
from pipeline.data.posted.overlap import held_by_parts
from pipeline.data.spill import Spill
from pipeline.data.where import columns_in, rows_meeting
from pipeline.errors import InputError


class History(NamedTuple):
    """The log that the posted events follow. It may be empty."""

    parts: PartedLog
    users: Vocabulary  # without guests
    items: Vocabulary
    fields: set[str]
    declared_scale: tuple[float, float] | None

    @classmethod
    def of(cls, parts: PartedLog) -> "History":
        users, items, fields, scale = set[str](), set[str](), set[str](), None
        for log in parts.logs():
            users.update(log.users.ids[~log.is_guest].tolist())
            items.update(log.items.ids.tolist())
            fields.update(log.fields)
            scale = scale or log.declared_scale
        return cls(parts, Vocabulary(sorted(users)), Vocabulary(sorted(items)), fields, scale)

    def without_copies(self, posted: EventLog) -> EventLog:
        """Return the posted events that the history lacks."""
        parts = self.parts.changed(lambda log: with_fields(log, self.fields))
        return posted.take(~held_by_parts(parts, posted))


def in_chunks(tables: Iterable[pa.Table], most: int) -> Iterator[pa.Table]:
    """Yield the same rows in tables of `most`, and then the rest."""
    pending = None
    for table in tables:
        pending = table if pending is None else pa.concat_tables([pending, table])
        while len(pending) >= most:
            yield pending[:most]
            pending = pending[most:]
    if pending:
        yield pending


def wanted_rows(
    tables: Spill[pa.Table], settings: Settings, has_history: bool
) -> tuple[Spill[pa.Table], list[str]]:
    """Return the rows that meet `where` and `posted_where`, and notes for the user."""
    tables = _meeting(tables, settings, "posted_where")
    try:
        columns_in(settings.where or "1", FIELDS)
    except InputError:
        if not has_history:
            raise
        return tables, ["where names columns that only the history has, and applies to it."]
    return _meeting(tables, settings, "where"), []


def as_logs(tables: Spill[pa.Table], settings: Settings, history: History) -> Spill[EventLog]:
    """Return each table's events in its order, with the same fields, and ids spelled as in the history."""
    given = {name for table in tables for name in OPTIONAL_FIELDS if _has_values(table[name])}
    names = [name for name in given if (getattr(settings.columns, name) or "").lower() != NO_COLUMN]
    return Spill(_log(table, names, settings, history) for table in tables)


def standing_for_none(ids: Vocabulary, given: tuple[str, ...]) -> Array:
    """Return the codes of the `given` ids, or else of marks such as NULL, which earlier servers stored."""
    return ids.lookup(() if given == ("none",) else as_ids(given or NULL_MARKS))


def _meeting(tables: Spill[pa.Table], settings: Settings, setting: str) -> Spill[pa.Table]:
    """Return the rows that meet the condition that this setting holds, if any."""
    if not (condition := getattr(settings, setting)):
        return tables
    names = [FIELDS[at] for at in columns_in(condition, FIELDS, setting)]

    def texts(table: pa.Table) -> dict[str, pa.ChunkedArray]:
        table = table.set_column(2, "timestamp", table["timestamp"].cast(pa.timestamp("us")))
        return {
            name: pc.utf8_trim_whitespace(table[name].cast(pa.large_string())).fill_null("") for name in names
        }

    if not any(sizes := list(map(len, tables))):
        return tables
    plain = settings.model_copy(update={"time_format": None})
    rows = rows_meeting(condition, lambda: map(texts, tables), sizes, plain, setting)
    return Spill(map(pa.Table.filter, tables, rows))


def _has_values(column: pa.ChunkedArray) -> bool:
    if pa.types.is_floating(column.type):
        return bool(column.null_count < len(column))
    return bool(pc.any(pc.not_equal(column, "")).as_py())


def _log(table: pa.Table, names: list[str], settings: Settings, history: History) -> EventLog:
    def ids(name: str, known: Vocabulary | None = None) -> Coded:
        column = Coded.of(table[name].to_pandas())
        if not known:
            return column
        spelled = Coded.of([known.spelling(text) for text in column.vocabulary.ids])
        return Coded(spelled.vocabulary, spelled.codes[column.codes])

    fields: dict[str, Column] = {
        name: ids(name) if OPTIONAL_FIELDS[name].is_text else np.array(table[name]) for name in names
    }
    user, item = ids("user", history.users), ids("item", history.items)
    nobody = np.isin(user.codes, standing_for_none(user.vocabulary, settings.guest_ids))
    if isinstance(basket := fields.get("basket"), Coded) and nobody.any():
        user = user.with_guests(nobody & (basket.vocabulary.ids != "")[basket.codes], basket)
    scale = settings.rating_scale if "rating" in fields else None
    return EventLog.of(user, item, np.array(table["timestamp"]), fields, scale)

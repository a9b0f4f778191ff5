"""Converts events to and from the forms in which the store holds them.

A row is a tuple with the values of `events.FIELDS`, as a database takes and gives it. A text that an event
lacks is empty, and a number is None. Pruned events are kept as Arrow tables with the same columns.
"""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from pipeline.config.event_fields import OPTIONAL_FIELDS
from pipeline.data.events import FIELDS
from pipeline.data.log import Coded, Column, EventLog
from pipeline.migrations.event_store import column_of

Row = tuple[Any, ...]
SQL_COLUMNS = ", ".join(["user_id", "item_id", "time", *map(column_of, OPTIONAL_FIELDS)])
_TEXT = pa.large_string()
_OPTIONAL_TYPES = [_TEXT if field.is_text else pa.float64() for field in OPTIONAL_FIELDS.values()]
SCHEMA = pa.schema(zip(FIELDS, [_TEXT, _TEXT, pa.int64(), *_OPTIONAL_TYPES], strict=True))
_BLANKS = {name: "" if field.is_text else None for name, field in OPTIONAL_FIELDS.items()}


def rows_of(log: EventLog) -> list[Row]:
    """Return a row for each event of the log."""
    ids = _values(Coded(log.users, log.user)), _values(Coded(log.items, log.item))
    optional = (
        _values(log.fields[name]) if name in log.fields else [blank] * len(log)
        for name, blank in _BLANKS.items()
    )
    return list(zip(*ids, log.time.tolist(), *optional, strict=True))


def log_of(rows: Sequence[Row]) -> EventLog:
    """Return the rows as a log in the order given, which need not be that of time."""
    user, item, time, *optional = zip(*rows, strict=True)
    return EventLog.from_lists(user, item, time, dict(zip(OPTIONAL_FIELDS, optional, strict=True)))


def table_of(rows: Sequence[Row]) -> pa.Table:
    """Return the rows as a table with the columns of SCHEMA."""
    return pa.table(list(zip(*rows, strict=True)), schema=SCHEMA)


def with_every_field(table: pa.Table) -> pa.Table:
    """Return a table with the columns of SCHEMA, which are blank for fields added since it was written."""
    for name, blank in _BLANKS.items():
        if name not in table.column_names:
            blanks = pa.repeat(pa.scalar(blank, SCHEMA.field(name).type), len(table))
            table = table.append_column(name, blanks)
    return table.select(SCHEMA.names)


def _values(column: Column) -> list[Any]:
    if isinstance(column, Coded):
        return list(column.vocabulary.ids[column.codes])
    return [number if number == number else None for number in column.tolist()]

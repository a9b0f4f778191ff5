"""How the event store's columns and keys follow when fields are added to the table of event fields."""

from collections.abc import Collection, Sequence
from typing import Any

from pipeline.config.event_fields import OPTIONAL_FIELDS

# Every store is made with these fields, under their own names.
FIRST_FIELDS = ("rating", "event", "quantity", "basket")
_LATER_FIELDS = [name for name in OPTIONAL_FIELDS if name not in FIRST_FIELDS]
# It keeps a later field apart from the store's own columns, such as `position`, and from the words of SQL.
_PREFIX = "field_"


def column_of(field: str) -> str:
    """Return the name of the column that holds an optional field."""
    return field if field in FIRST_FIELDS else _PREFIX + field


def hashed_values(row: Sequence[Any]) -> tuple[Any, ...]:
    """Return what an event's key is a hash of, such that the keys which are stored already stay right.

    Release 0.2.0 hashed seven values in this order, blank or not. Later fields count only where given.
    """
    user, item, time, rating, event, quantity, basket, *later = row
    given = [pair for pair in zip(_LATER_FIELDS, later, strict=True) if pair[1] not in ("", None)]
    return user, item, time, event, rating, quantity, basket, *given


def additions(columns: Collection[str]) -> list[str]:
    """Return the statements that add the missing fields to a table of events with these columns.

    They hold in SQLite and in PostgreSQL, and neither rewrites its rows for them. The events that are
    there, and those of a server that does not know the field yet, are blank in it.
    """
    return [
        f"ALTER TABLE temporec_events ADD COLUMN {column_of(name)} "
        + ("TEXT NOT NULL DEFAULT ''" if field.is_text else "DOUBLE PRECISION")
        for name, field in OPTIONAL_FIELDS.items()
        if column_of(name) not in columns
    ]


def unknown_fields(columns: Collection[str]) -> list[str]:
    """Return the fields that a later release has added to a table of events with these columns."""
    added = (column.removeprefix(_PREFIX) for column in columns if column.startswith(_PREFIX))
    return [name for name in added if name not in OPTIONAL_FIELDS]

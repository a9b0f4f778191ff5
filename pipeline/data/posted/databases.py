"""The event store's tables, and what it needs from a database. `sqlite` and `postgresql` provide that."""

from collections.abc import Iterator, Sequence, Sized
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeVar

Value = TypeVar("Value")
LOCK_SECONDS = 2
_VALUES_PER_STATEMENT = 500
# In both dialects. SQLite keeps bytes as they are in a column of any type.
# The columns of later event fields are added by `migrations.event_store`, in a new store as in an old one.
TABLES = """
CREATE TABLE IF NOT EXISTS temporec_stores (
    name TEXT PRIMARY KEY, format INTEGER NOT NULL, identity TEXT NOT NULL, head BIGINT NOT NULL
);
CREATE TABLE IF NOT EXISTS temporec_events (
    name TEXT NOT NULL, position BIGINT NOT NULL, key BYTEA NOT NULL, received BIGINT NOT NULL,
    user_id TEXT NOT NULL, item_id TEXT NOT NULL, time BIGINT NOT NULL, event TEXT NOT NULL,
    rating DOUBLE PRECISION, quantity DOUBLE PRECISION, basket TEXT NOT NULL,
    PRIMARY KEY (name, position), UNIQUE (key)
){storage};
CREATE TABLE IF NOT EXISTS temporec_pruned (name TEXT NOT NULL, parquet BYTEA NOT NULL);
CREATE TABLE IF NOT EXISTS temporec_items (
    name TEXT NOT NULL, item_id TEXT NOT NULL, field TEXT NOT NULL, value TEXT NOT NULL,
    position BIGINT NOT NULL, PRIMARY KEY (name, item_id, field), UNIQUE (name, position)
);
CREATE TABLE IF NOT EXISTS temporec_forgotten (
    name TEXT PRIMARY KEY, size INTEGER NOT NULL, key TEXT NOT NULL, hashes TEXT NOT NULL
);
"""


class Listed(NamedTuple):
    """The ids that one erasure put on the list of forgotten users, and the list's length before and after."""

    users: frozenset[str]
    before: int
    after: int


class Connection(Protocol):
    """A connection to the store. It must be closed after an error, which rolls its transaction back."""

    def reading(self) -> AbstractContextManager[None]:
        """Return a transaction for statements that only read."""

    def writing(self, name: str) -> AbstractContextManager[None]:
        """Return a transaction that keeps the name's other writers waiting until it is on disk."""

    def run(self, statement: str, *values: Any) -> list[tuple[Any, ...]]:
        """Run a statement with a `?` for each value, and return its rows."""

    def insert_events(self, columns: str, rows: Sequence[tuple[Any, ...]]) -> None:
        """Add one or more rows to the table of events. `columns` names their values, with commas between."""

    def has_table(self, table: str) -> bool: ...

    def event_columns(self) -> list[str]:
        """Return the names of the columns that the table of events has now."""

    def shrink(self) -> None:
        """Free the space of deleted rows. It runs outside a transaction."""

    def purge(self, listed: Listed) -> None:
        """Remove the bytes of deleted rows from the database's files. It runs outside a transaction."""

    def is_current(self) -> bool:
        """Return whether the connection still leads to the store."""

    def close(self) -> None: ...


class Database(Protocol):
    """The place where a name's events are kept."""

    label: str  # what messages call it
    errors: tuple[type[Exception], ...]  # those that mean it cannot be used

    def exists(self) -> bool: ...

    def connect(self) -> Connection:
        """Return a new connection, after making the tables if they are missing."""

    def is_busy(self, error: Exception) -> bool:
        """Tell whether one of `errors` means only that another client was in the way."""

    def cause(self, error: Exception) -> str:
        """Return one of `errors` in words that hold no password."""


def run_in_parts(
    database: Connection, statement: str, values: Sequence[object], *before: object
) -> list[tuple[Any, ...]]:
    """Run `statement IN (values)` a few hundred values at a time, and return all the rows."""
    found = []
    for part in in_parts(values):
        found += database.run(f"{statement} IN {marks_for([part])}", *before, *part)
    return found


def in_parts(values: Sequence[Value], size: int = _VALUES_PER_STATEMENT) -> Iterator[Sequence[Value]]:
    """Yield the values or rows, as many at a time as one statement should hold."""
    for start in range(0, len(values), size):
        yield values[start : start + size]


def marks_for(rows: Sequence[Sized]) -> str:
    """Return the placeholders for rows of one length, such as `(?,?),(?,?)`."""
    return ",".join([f"({','.join('?' * len(rows[0]))})"] * len(rows))

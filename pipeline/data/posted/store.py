"""Each name's posted events, in the one order in which every reader sees them."""

import os
import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.data.log import EventLog
from pipeline.data.posted.databases import Connection, database_of
from pipeline.data.posted.place import Place
from pipeline.data.posted.rows import SCHEMA, Row, key_of, log_of, rows_of, table_of
from pipeline.errors import UnreachableError

FORMAT_VERSION = 1
_VALUES_PER_STATEMENT = 500
_LARGE_PAGE = 20_000
_BATCH_BYTES = 2_000_000


class StoreError(UnreachableError):
    """The event store is locked, down, full or damaged."""


@dataclass(frozen=True)
class Page:
    end: Place
    head: Place  # the end of the store
    positions: Sequence[int] = ()
    received: Sequence[int] = ()  # microseconds, by the clock of the server that took each event
    rows: Sequence[Row] = ()

    @cached_property
    def log(self) -> EventLog:
        return log_of(self.rows)


class EventStore:
    """Safe for any number of threads and processes. Nothing is made until the first event is added."""

    def __init__(self, name: str) -> None:
        self.name, self._database = name, database_of(name)
        self.label = self._database.label
        self._idle: deque[Connection] = deque()

    def append(self, log: EventLog) -> int:
        """Store all of the events that it lacks, or none. Returns how many, once they are on disk."""
        new = {key_of(self.name, row): row for row in rows_of(log)}
        # Positions are given out under the lock and not by a sequence, so they commit in order with no gap.
        with self._transaction() as database:
            for (key,) in _in_parts(database, "SELECT key FROM temporec_events WHERE key", list(new)):
                del new[key]
            if not new:
                return 0
            head, now = self._head(database), time.time_ns() // 1000
            numbered = enumerate(new.items(), head.position + 1)
            database.insert_events([(self.name, at, key, now, *row) for at, (key, row) in numbered])
            database.run(
                "INSERT INTO temporec_stores VALUES (?, ?, ?, ?)"
                " ON CONFLICT (name) DO UPDATE SET head = excluded.head",
                *(self.name, FORMAT_VERSION, head.identity or uuid.uuid4().hex, head.position + len(new)),
            )
        return len(new)

    def head(self) -> Place:
        if not self._exists():
            return Place()
        with self._connection() as database:
            return self._head(database)

    def read(self, after: Place, limit: int) -> Page:
        """The next events that have not been pruned. From the start, if `after` is not of this store."""
        if not self._exists():
            return Page(Place(), Place())
        with self._connection() as database:
            head = self._head(database)
            start = after.position if after.identity == head.identity and after <= head else 0
            found = start < head.position and database.run(
                "SELECT position, received, user_id, item_id, time, event, rating, quantity, basket"
                " FROM temporec_events WHERE name = ? AND position > ? AND position <= ?"
                " ORDER BY position LIMIT ?",
                *(self.name, start, head.position, limit),
            )
        if not found:
            return Page(head, head)
        end = head._replace(position=found[-1][0]) if len(found) == limit else head
        return Page(end, head, [r[0] for r in found], [r[1] for r in found], [r[2:] for r in found])

    def pages(self, after: Place = Place()) -> Iterator[Page]:  # noqa: B008
        """The events that have not been pruned, up to about the moment of the call."""
        page = self.read(after, _LARGE_PAGE)
        stop = page.head.position
        while page.rows:
            yield page
            if page.end.position >= stop:
                return
            page = self.read(page.end, _LARGE_PAGE)

    def everything(self) -> pa.Table:
        """With the pruned events. They are read last, so that a prune meanwhile can only repeat some."""
        tables = [SCHEMA.empty_table(), *(table_of(page.rows) for page in self.pages())]
        if self._exists():
            with self._connection() as database:
                packed = database.run("SELECT parquet FROM temporec_pruned WHERE name = ?", self.name)
            tables += [pq.ParquetFile(pa.BufferReader(parquet)).read() for (parquet,) in packed]
        return pa.concat_tables(tables)

    def prune(self, page: Page, chosen: Sequence[int]) -> None:
        """Drop these rows of the page from what servers replay. A compressed copy stays, for runs."""
        packed = pa.BufferOutputStream()
        pq.write_table(table_of([page.rows[at] for at in chosen]), packed, compression="zstd")
        with self._transaction() as database:
            deletion = "DELETE FROM temporec_events WHERE name = ? AND position"
            _in_parts(database, deletion, [page.positions[at] for at in chosen], self.name)
            parquet = packed.getvalue().to_pybytes()
            database.run("INSERT INTO temporec_pruned VALUES (?, ?)", self.name, parquet)
        with self._connection() as database:
            database.shrink()

    def check(self, room: bool = False) -> None:
        """Raise unless a writer could begin now and, with `room`, store a large batch."""
        if room:
            with self._transaction() as database:
                database.run("INSERT INTO temporec_pruned VALUES ('', ?)", os.urandom(_BATCH_BYTES))
        if self._exists():
            with self._transaction() as database:
                database.run("DELETE FROM temporec_events WHERE name = ? AND position = 0", self.name)
                database.run("DELETE FROM temporec_pruned WHERE name = ''")

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _head(self, database: Connection) -> Place:
        found = database.run("SELECT format, identity, head FROM temporec_stores WHERE name = ?", self.name)
        if found and found[0][0] != FORMAT_VERSION:
            raise StoreError(
                f"The event store {self.label} has format {found[0][0]}, and this temporec reads format "
                f"{FORMAT_VERSION}. Use the version that wrote it."
            )
        return Place(*found[0][1:]) if found else Place()

    def _exists(self) -> bool:
        with self._named_errors():
            return self._database.exists()

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with self._connection() as database:
            database.lock(self.name)
            yield database  # After an error the connection is closed, which rolls back.
            database.run("COMMIT")

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        with self._named_errors():
            try:
                database = self._idle.pop()
            except IndexError:
                database = self._database.connect()
            try:
                if not database.is_current():
                    database.close()
                    self.close()
                    database = self._database.connect()
                yield database
            except BaseException:
                database.close()
                self.close()  # What ended one connection has probably ended all.
                raise
            self._idle.append(database)

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except self._database.errors as error:
            cause = self._database.cause(error).rstrip(".")
            raise StoreError(f"The event store {self.label} cannot be used: {cause}.") from None


def _in_parts(database: Connection, statement: str, values: Sequence[object], *before: object) -> list[Row]:
    """Runs `statement IN (values)`."""
    found = []
    for start in range(0, len(values), _VALUES_PER_STATEMENT):
        part = values[start : start + _VALUES_PER_STATEMENT]
        found += database.run(f"{statement} IN ({','.join('?' * len(part))})", *before, *part)
    return found

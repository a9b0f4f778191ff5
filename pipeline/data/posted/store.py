"""Each name's posted events, in the one order in which every reader sees them."""

import os
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.data.forgotten import Forgotten
from pipeline.data.log import EventLog
from pipeline.data.posted.connections import Connections, StoreError
from pipeline.data.posted.databases import Connection
from pipeline.data.posted.place import Place
from pipeline.data.posted.rows import SCHEMA, Row, key_of, log_of, rows_of, table_of

FORMAT_VERSION = 1
_VALUES_PER_STATEMENT = 500
_LARGE_PAGE = 20_000
_BATCH_BYTES = 2_000_000
_DELETION = "DELETE FROM temporec_events WHERE name = ? AND position"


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


class EventStore(Connections):
    """Safe for any number of threads and processes. Nothing is made until the first event is added."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._forgotten = Forgotten()

    def append(self, log: EventLog) -> int:
        """Store all of the events that it lacks, or none. Returns how many, once they are on disk.

        Those of forgotten users are dropped.
        """
        new = {key_of(self.name, row): row for row in rows_of(log)}
        # Positions are given out under the lock and not by a sequence, so they commit in order with no gap.
        with self._transaction() as database:
            if forgotten := self._list(database):
                new = {key: row for key, row in new.items() if row[0] not in forgotten}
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
            tables += map(_unpacked, self._pruned())
        return pa.concat_tables(tables)

    def prune(self, page: Page, chosen: Sequence[int]) -> None:
        """Drop these rows of the page from what servers replay. A compressed copy stays, for runs."""
        parquet = _packed(table_of([page.rows[at] for at in chosen]))
        with self._transaction() as database:
            _in_parts(database, _DELETION, [page.positions[at] for at in chosen], self.name)
            database.run("INSERT INTO temporec_pruned VALUES (?, ?)", self.name, parquet)
        with self._connection() as database:
            database.shrink()

    def forgotten(self) -> Forgotten:
        """The users whose events it refuses."""
        if not self._exists():
            return Forgotten()
        with self._connection() as database:
            return self._list(database)

    def forget(self, forgotten: Forgotten) -> None:
        """Refuse these users' events from now on, and then delete those that it has, to the last byte."""
        with self._transaction() as database:
            database.run("DELETE FROM temporec_forgotten WHERE name = ?", self.name)
            row = self.name, len(forgotten), forgotten.key, " ".join(forgotten.hashes)
            database.run("INSERT INTO temporec_forgotten VALUES (?, ?, ?, ?)", *row)
        for page in self.pages():
            is_theirs = forgotten.among(page.log.users.ids)[page.log.user]
            if positions := list(compress(page.positions, is_theirs)):
                with self._transaction() as database:
                    _in_parts(database, _DELETION, positions, self.name)
        for parquet in self._pruned():
            table = _unpacked(parquet)
            if (is_theirs := forgotten.among(table["user"].to_pylist())).any():
                with self._transaction() as database:
                    change = "UPDATE temporec_pruned SET parquet = ? WHERE name = ? AND parquet = ?"
                    database.run(change, _packed(table.filter(~is_theirs)), self.name, parquet)
        with self._connection() as database:
            database.rewrite()

    def check(self, room: bool = False) -> None:
        """Raise unless a writer could begin now and, with `room`, store a large batch."""
        if room:
            with self._transaction() as database:
                database.run("INSERT INTO temporec_pruned VALUES ('', ?)", os.urandom(_BATCH_BYTES))
        if self._exists():
            with self._transaction() as database:
                database.run("DELETE FROM temporec_events WHERE name = ? AND position = 0", self.name)
                database.run("DELETE FROM temporec_pruned WHERE name = ''")

    def _pruned(self) -> list[bytes]:
        with self._connection() as database:
            found = database.run("SELECT parquet FROM temporec_pruned WHERE name = ?", self.name)
        return [parquet for (parquet,) in found]

    def _list(self, database: Connection) -> Forgotten:
        """Fetched only when it has changed, as every post asks."""
        known, query = self._forgotten, "SELECT {} FROM temporec_forgotten WHERE name = ?"
        found = database.run(query.format("size, key"), self.name)
        if not found:
            return Forgotten()
        if found != [(len(known), known.key)]:
            ((key, hashes),) = database.run(query.format("key, hashes"), self.name)
            known = self._forgotten = Forgotten(key, frozenset(hashes.split()))
        return known

    def _head(self, database: Connection) -> Place:
        found = database.run("SELECT format, identity, head FROM temporec_stores WHERE name = ?", self.name)
        if found and found[0][0] != FORMAT_VERSION:
            raise StoreError(
                f"The event store {self.label} has format {found[0][0]}, and this temporec reads format "
                f"{FORMAT_VERSION}. Use the version that wrote it."
            )
        return Place(*found[0][1:]) if found else Place()


def _packed(table: pa.Table) -> bytes:
    packed = pa.BufferOutputStream()
    pq.write_table(table, packed, compression="zstd")
    return bytes(packed.getvalue().to_pybytes())


def _unpacked(parquet: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(parquet)).read()


def _in_parts(database: Connection, statement: str, values: Sequence[object], *before: object) -> list[Row]:
    """Runs `statement IN (values)`."""
    found = []
    for start in range(0, len(values), _VALUES_PER_STATEMENT):
        part = values[start : start + _VALUES_PER_STATEMENT]
        found += database.run(f"{statement} IN ({','.join('?' * len(part))})", *before, *part)
    return found

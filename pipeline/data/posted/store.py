"""Keeps each name's posted events, in the one order in which every reader sees them."""

import os
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.data import clock
from pipeline.data.duplicates import stored_key
from pipeline.data.forgotten import Forgotten
from pipeline.data.log import EventLog
from pipeline.data.place import Place
from pipeline.data.posted.connections import Connections, StoreError
from pipeline.data.posted.databases import Connection, Listed, in_parts, marks_for, run_in_parts
from pipeline.data.posted.rows import SCHEMA, SQL_COLUMNS, Row, log_of, rows_of, table_of, with_every_field
from pipeline.migrations.event_store import unknown_fields

FORMAT_VERSION = 1
_LARGE_PAGE = 20_000
_STRETCH, _BATCHES_AT_ONCE = 100_000, 50
_BATCH_BYTES = 2_000_000
_DELETION = "DELETE FROM temporec_events WHERE name = ? AND position"


@dataclass(frozen=True)
class Page:
    """A run of consecutive events, as one read of the store gave them."""

    end: Place
    head: Place  # the end of the store
    positions: Sequence[int] = ()
    received: Sequence[int] = ()  # microseconds, by the clock of the server that took each event
    rows: Sequence[Row] = ()
    starts_over: bool = False  # whether the store has lost the place after which the page was asked for

    @cached_property
    def log(self) -> EventLog:
        return log_of(self.rows)


class Added(NamedTuple):
    """The events that one call stored."""

    after: Place  # where the store ended before
    page: Page


class EventStore(Connections):
    """Safe for any number of threads and processes. Nothing is made until the first event is added."""

    def append(self, log: EventLog) -> int:
        """Store all of the events that are new, or none, and return how many once they are on disk.

        The events of forgotten users are dropped.
        """
        added = self.add(log)
        return len(added.page.rows) if added else 0

    def add(self, log: EventLog) -> Added | None:
        """Do what `append` does, and return the new events as a reader would get them, if there are any."""
        new = {stored_key(self.name, row): row for row in rows_of(log)}
        # Positions are given out under the lock and not by a sequence, so they commit in order with no gap.
        with self._transaction() as database:
            if forgotten := self._list(database):
                new = {key: row for key, row in new.items() if row[0] not in forgotten}
            for (key,) in run_in_parts(database, "SELECT key FROM temporec_events WHERE key", list(new)):
                del new[key]
            if not new:
                return None
            head, now = self._head(database), clock.now()
            end = Place(head.identity or uuid.uuid4().hex, head.position + len(new), now)
            positions = range(head.position + 1, end.position + 1)
            rows = [
                (self.name, at, key, now, *row) for at, (key, row) in enumerate(new.items(), positions[0])
            ]
            database.insert_events(f"name, position, key, received, {SQL_COLUMNS}", rows)
            database.run(
                "INSERT INTO temporec_stores VALUES (?, ?, ?, ?)"
                " ON CONFLICT (name) DO UPDATE SET head = excluded.head",
                *(self.name, FORMAT_VERSION, end.identity, end.position),
            )
        return Added(head, Page(end, end, positions, [now] * len(new), list(new.values())))

    def head(self) -> Place:
        if not self._exists():
            return Place()
        with self._reading() as database:
            return self._head(database)

    def received_at(self, position: int) -> int | None:
        """Return when the last event up to `position` was stored, or None if there is no store."""
        if not self._exists():
            return None
        with self._reading() as database:
            return self._last_event(database, position)[1]

    def read(self, after: Place, limit: int) -> Page:
        """Return the next events that have not been pruned.

        They are the store's first if it has lost `after`, because it was restored or made again.
        """
        if not self._exists():
            return Page(Place(), Place())
        with self._reading() as database:
            head = self._head(database)
            start = after.position if self._holds(database, head, after) else 0
            found = start < head.position and database.run(
                f"SELECT position, received, {SQL_COLUMNS}"
                " FROM temporec_events WHERE name = ? AND position > ? AND position <= ?"
                " ORDER BY position LIMIT ?",
                *(self.name, start, head.position, limit),
            )
        starts_over = start < after.position
        if not found:
            return Page(head, head, starts_over=starts_over)
        positions, received = [row[0] for row in found], [row[1] for row in found]
        end = Place(head.identity, positions[-1], received[-1]) if len(found) == limit else head
        return Page(end, head, positions, received, [row[2:] for row in found], starts_over)

    def pages(self, after: Place = Place()) -> Iterator[Page]:  # noqa: B008
        """Yield the events that have not been pruned, up to about the moment of the call."""
        page = self.read(after, _LARGE_PAGE)
        stop = page.head.position
        while page.rows:
            yield page
            if page.end.position >= stop:
                return
            page = self.read(page.end, _LARGE_PAGE)

    def all_tables(self) -> Iterator[pa.Table]:
        """Yield all events. Pruned ones are read last, so that a prune meanwhile can only repeat some."""
        yield from (table_of(page.rows) for page in self.pages())
        yield from self.pruned_tables()

    def everything(self) -> pa.Table:
        """Return all events at once."""
        return pa.concat_tables([SCHEMA.empty_table(), *self.all_tables()])

    def pruned_tables(self) -> Iterator[pa.Table]:
        """Yield the pruned events, in the batches in which they were pruned."""
        return (with_every_field(_unpacked(parquet)) for parquet in self._pruned())

    def prune(self, page: Page, chosen: Sequence[int]) -> None:
        """Drop these rows of the page from what servers replay. A compressed copy stays, for runs."""
        parquet = _packed(table_of([page.rows[at] for at in chosen]))
        with self._transaction() as database:
            if unknown := unknown_fields(database.event_columns()):
                raise StoreError(
                    f"The event store {self.label} has the field {unknown[0]!r}, which this temporec would "
                    "lose in pruning. Use the release that added it."
                )
            run_in_parts(database, _DELETION, [page.positions[at] for at in chosen], self.name)
            database.run("INSERT INTO temporec_pruned VALUES (?, ?)", self.name, parquet)
        with self._connection() as database:
            database.shrink()

    def refuse(self, forgotten: Forgotten) -> None:
        """Refuse these users' events from now on. Servers stop using the users when they see this."""
        with self._transaction() as database:
            current = self._list(database)
            if current.key == forgotten.key and current.hashes >= forgotten.hashes:
                return  # A later erasure may have been first.
            database.run("DELETE FROM temporec_forgotten WHERE name = ?", self.name)
            row = self.name, len(forgotten), forgotten.key, " ".join(forgotten.hashes)
            database.run("INSERT INTO temporec_forgotten VALUES (?, ?, ?, ?)", *row)

    def of_forgotten(self, forgotten: Forgotten) -> Counter[str]:
        """Return the number of events of each forgotten user who has some."""
        counts = Counter(user for events in self._events_of(forgotten) for _, user in events)
        for parquet in self._pruned():
            users = _unpacked(parquet, ["user"])["user"]
            counts.update(users.filter(_is_theirs(users, forgotten)).to_pylist())
        return counts

    def forget(self, forgotten: Forgotten) -> None:
        """Refuse these users' events from now on, and then delete those that it has. `purge` must follow."""
        self.refuse(forgotten)
        for events in self._events_of(forgotten):
            for part in in_parts([position for position, _ in events]):
                with self._transaction() as database:
                    run_in_parts(database, _DELETION, part, self.name)
        for parquet in self._pruned():
            is_theirs = _is_theirs(_unpacked(parquet, ["user"])["user"], forgotten)
            if pc.any(is_theirs).as_py():
                left = _packed(_unpacked(parquet).filter(pc.invert(is_theirs)))
                with self._transaction() as database:
                    database.run(
                        "UPDATE temporec_pruned SET parquet = ?"
                        " WHERE name = ? AND length(parquet) = ? AND parquet = ?",
                        *(left, self.name, len(parquet), parquet),
                    )

    def purge(self, listed: Listed) -> None:
        """Remove the last bytes of the forgotten users' deleted rows, from all of the database's tables."""
        with self._connection() as database:
            database.purge(listed)

    def check(self, room: bool = False) -> None:
        """Raise unless a writer could begin now and, with `room`, store a large batch."""
        if room:
            with self._transaction() as database:
                database.run("INSERT INTO temporec_pruned VALUES ('', ?)", os.urandom(_BATCH_BYTES))
        if self._exists():
            with self._transaction() as database:
                database.run("DELETE FROM temporec_events WHERE name = ? AND position = 0", self.name)
                database.run("DELETE FROM temporec_pruned WHERE name = ''")

    def _events_of(self, forgotten: Forgotten) -> Iterator[list[Row]]:
        """Yield the positions and users of the forgotten users' events, for one stretch after another."""
        stretch = "FROM temporec_events WHERE name = ? AND position > ? AND position <= ?"
        for start in range(0, self.head().position, _STRETCH):
            bounds = self.name, start, start + _STRETCH
            users = self._query(f"SELECT DISTINCT user_id {stretch}", *bounds)
            for part in in_parts([user for (user,) in users if user in forgotten]):
                query = f"SELECT position, user_id {stretch} AND user_id IN {marks_for([part])}"
                yield self._query(query, *bounds, *part)

    def _pruned(self) -> Iterator[bytes]:
        """Yield the batches of pruned events, with few in memory and no transaction open meanwhile.

        They have no key, so they are asked for by their lengths. One that an erasure changes meanwhile has a
        new length, and may come twice.
        """
        seen: set[int] = set()
        query = "SELECT {} FROM temporec_pruned WHERE name = ?"
        while lengths := [
            n for (n,) in self._query(query.format("length(parquet)"), self.name) if n not in seen
        ]:
            seen.update(lengths)
            for part in in_parts(list(dict.fromkeys(lengths)), _BATCHES_AT_ONCE):
                chosen = f"{query.format('parquet')} AND length(parquet) IN {marks_for([part])}"
                yield from (parquet for (parquet,) in self._query(chosen, self.name, *part))

    def _head(self, database: Connection) -> Place:
        found = database.run("SELECT format, identity, head FROM temporec_stores WHERE name = ?", self.name)
        if found and found[0][0] != FORMAT_VERSION:
            raise StoreError(
                f"The event store {self.label} has format {found[0][0]}, and this temporec reads format "
                f"{FORMAT_VERSION}. Use the version that wrote it."
            )
        if not found:
            return Place()
        ((_, identity, position),) = found
        _, received = self._last_event(database, position)
        return Place(identity, position, received)

    def _holds(self, database: Connection, head: Place, place: Place) -> bool:
        """Return whether the events up to `place` are still those that its reader was given."""
        if place.identity != head.identity or place.position > head.position:
            return False
        if place == head or place.received is None:
            return True
        position, received = self._last_event(database, place.position)
        # The event at the place itself may have been pruned or forgotten.
        return received == place.received if position == place.position else received <= place.received

    def _last_event(self, database: Connection, until: int) -> tuple[int, int]:
        """Return the position of the last event up to `until` and when it was stored, or zeros."""
        found = database.run(
            "SELECT position, received FROM temporec_events WHERE name = ? AND position <= ?"
            " ORDER BY position DESC LIMIT 1",
            *(self.name, until),
        )
        return found[0] if found else (0, 0)


def _packed(table: pa.Table) -> bytes:
    packed = pa.BufferOutputStream()
    pq.write_table(table, packed, compression="zstd")
    return bytes(packed.getvalue().to_pybytes())


def _is_theirs(users: pa.ChunkedArray, forgotten: Forgotten) -> pa.ChunkedArray:
    theirs = [user for user in users.unique().to_pylist() if user in forgotten]
    return pc.is_in(users, pa.array(theirs, users.type))


def _unpacked(parquet: bytes, columns: list[str] | None = None) -> pa.Table:
    # An Arrow thread that still holds Python's bytes when the process ends aborts it.
    return pq.ParquetFile(pa.BufferReader(parquet), pre_buffer=False).read(columns, use_threads=False)

"""Connections to the database that holds a name's posted events and items."""

import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import ClassVar

from pipeline.data.forgotten import Forgotten
from pipeline.data.posted.databases import Connection, Database
from pipeline.data.posted.rows import Row
from pipeline.data.posted.sqlite import SQLite
from pipeline.errors import UnreachableError
from pipeline.home import EVENT_STORE_VARIABLE
from pipeline.migrations.event_store import additions

_PAGE = 20_000
_PATIENCE_SECONDS, _PAUSE_SECONDS = 60, 0.5


class StoreError(UnreachableError):
    """The event store is locked, down, full or damaged."""


class StoreBusy(StoreError):
    """Another client of the event store was in the way for too long."""


def patiently(step: Callable[[], object]) -> None:
    """Run a step that may safely be repeated, and try it again for a while if the store is busy."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            step()
            return
        except StoreBusy:
            if time.monotonic() > deadline:
                raise
        time.sleep(_PAUSE_SECONDS)


class Connections:
    """A pool of connections, whose errors are raised as StoreError."""

    # Statements that make a store's own tables if they are missing, with semicolons between them.
    tables: ClassVar[str] = ""

    def __init__(self, name: str) -> None:
        self.name, self._database = name, database_of(name)
        self.label = self._database.label
        self._idle: deque[Connection] = deque()
        self._forgotten = Forgotten()

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def forgotten(self) -> Forgotten:
        """Return the users whose rows the store refuses."""
        if not self._exists():
            return Forgotten()
        with self._reading() as database:
            return self._list(database)

    def _exists(self) -> bool:
        with self._named_errors():
            return self._database.exists()

    def _list(self, database: Connection) -> Forgotten:
        """Return the forgotten users. Every post asks, so they are fetched only when they have changed."""
        known, query = self._forgotten, "SELECT {} FROM temporec_forgotten WHERE name = ?"
        found = database.run(query.format("size, key"), self.name)
        if not found:
            return Forgotten()
        if found != [(len(known), known.key)]:
            ((key, hashes),) = database.run(query.format("key, hashes"), self.name)
            known = self._forgotten = Forgotten(key, frozenset(hashes.split()))
        return known

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with self._connection() as database, database.writing(self.name):
            yield database

    @contextmanager
    def _reading(self) -> Iterator[Connection]:
        with self._connection() as database, database.reading():
            yield database

    def _query(self, query: str, *values: object) -> list[Row]:
        """Return the rows of one query. A store that does not exist yet has none."""
        if not self._exists():
            return []
        with self._reading() as database:
            return database.run(query, *values)

    def _paged(self, query: str, column: str) -> Iterator[Row]:
        """Yield the rows of a query on the name, with few in memory. It selects the indexed `column` first.

        Rows that leave it empty are left out.
        """
        last, following = "", f"{query} AND {column} > ? ORDER BY {column} LIMIT ?"
        while rows := self._query(following, self.name, last, _PAGE):
            last = rows[-1][0]
            yield from (row for row in rows if row[0] != last)
            # The page may have ended among the rows with this value.
            yield from self._query(f"{query} AND {column} = ?", self.name, last)

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        with self._named_errors():
            try:
                database = self._idle.pop()
            except IndexError:
                database = self._connect()
            try:
                if not database.is_current():
                    database.close()
                    self.close()
                    database = self._connect()
                yield database
            except BaseException:
                database.close()
                self.close()  # What ended one connection has probably ended all.
                raise
            self._idle.append(database)

    def _connect(self) -> Connection:
        """Return a new connection, after adding any tables and event fields that the store lacks."""
        database = self._database.connect()
        try:
            if additions(database.event_columns()):
                # All names take this lock to change the tables, and another server may have been first.
                with database.writing(""):
                    for statement in additions(database.event_columns()):
                        database.run(statement)
            if not all(map(database.has_table, re.findall(r"TABLE IF NOT EXISTS (\w+)", self.tables))):
                with database.writing(""):
                    for statement in filter(str.strip, self.tables.split(";")):
                        database.run(statement)
        except BaseException:
            database.close()
            raise
        return database

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except self._database.errors as error:
            cause = self._database.cause(error).rstrip(".")
            kind = StoreBusy if self._database.is_busy(error) else StoreError
            raise kind(f"The event store {self.label} cannot be used: {cause}.") from None


def database_of(name: str) -> Database:
    """Return the database that holds, or will hold, the name's posted events."""
    if url := os.environ.get(EVENT_STORE_VARIABLE, "").strip():
        from pipeline.data.posted.postgresql import PostgreSQL  # Its driver is slow to import.

        return PostgreSQL(url)
    return SQLite(name)

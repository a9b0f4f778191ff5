"""Connections to the database that holds a name's posted events and items."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pipeline.data.posted.databases import Connection, Database
from pipeline.data.posted.sqlite import SQLite
from pipeline.errors import UnreachableError
from pipeline.home import EVENT_STORE_VARIABLE
from pipeline.migrations.event_store import additions


class StoreError(UnreachableError):
    """The event store is locked, down, full or damaged."""


class Connections:
    """A pool of connections, whose errors are raised as StoreError."""

    def __init__(self, name: str) -> None:
        self.name, self._database = name, database_of(name)
        self.label = self._database.label
        self._idle: deque[Connection] = deque()

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _exists(self) -> bool:
        with self._named_errors():
            return self._database.exists()

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with self._connection() as database, database.writing(self.name):
            yield database

    @contextmanager
    def _reading(self) -> Iterator[Connection]:
        with self._connection() as database, database.reading():
            yield database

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
        """Return a new connection, after adding the columns of any event fields that the store lacks."""
        database = self._database.connect()
        try:
            if additions(database.event_columns()):
                # All names take this lock to change the tables, and another server may have been first.
                with database.writing(""):
                    for statement in additions(database.event_columns()):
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
            raise StoreError(f"The event store {self.label} cannot be used: {cause}.") from None


def database_of(name: str) -> Database:
    """Return the database that holds, or will hold, the name's posted events."""
    if url := os.environ.get(EVENT_STORE_VARIABLE, "").strip():
        from pipeline.data.posted.postgresql import PostgreSQL  # Its driver is slow to import.

        return PostgreSQL(url)
    return SQLite(name)

"""The event store in PostgreSQL.

A pooler such as PgBouncer may give each transaction another session, and share that session with other
clients. So nothing here outlasts a transaction: there are no prepared statements, and only local settings.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg

from pipeline.data.posted.databases import LOCK_SECONDS, TABLES, Connection, Listed
from pipeline.data.posted.postgresql_erasure import remove_deleted_rows
from pipeline.data.secrets import redact, scrub
from pipeline.errors import InputError
from pipeline.home import EVENT_STORE_VARIABLE

_BEGIN = f"""
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '{LOCK_SECONDS}s';
-- This frees the lock of a writer that hangs, or whose machine is gone.
SET LOCAL idle_in_transaction_session_timeout = '10s';
-- Each statement has one index to use, which the planner passes over while its statistics are out of date.
SET LOCAL enable_seqscan = off;
SET LOCAL enable_bitmapscan = off;
SET LOCAL jit = off;
SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'
"""
# SQL_ASCII stores the client's bytes as they are.
_ENCODINGS = ("UTF8", "SQL_ASCII")
_UNSTORABLE = (psycopg.errors.UntranslatableCharacter, psycopg.errors.ProgramLimitExceeded)


class PostgreSQL:
    """All names share one set of tables."""

    errors: tuple[type[Exception], ...] = (psycopg.Error, OSError)

    def __init__(self, url: str) -> None:
        scheme, _, rest = url.partition("://")
        if scheme.partition("+")[0] not in ("postgresql", "postgres") or not rest:
            raise InputError(
                f"{EVENT_STORE_VARIABLE} must be an address such as postgresql://user@host/database. "
                "Without it, events are kept in the home."
            )
        self._url = f"postgresql://{rest}"
        self.label = redact(self._url)

    def exists(self) -> bool:
        return True

    def connect(self) -> Connection:
        return _PostgreSQLConnection(self._url)

    def is_busy(self, error: Exception) -> bool:
        return isinstance(error, psycopg.errors.LockNotAvailable)

    def cause(self, error: Exception) -> str:
        return scrub(str(error), self._url).partition("\n")[0]


class _PostgreSQLConnection:
    def __init__(self, url: str) -> None:
        self._database = psycopg.connect(
            url,
            autocommit=True,
            prepare_threshold=None,
            client_encoding="utf8",
            connect_timeout=LOCK_SECONDS,
            keepalives_idle=5,
            tcp_user_timeout=10_000,
        )
        try:
            if not self.has_table("temporec_forgotten"):
                self._create_tables()
        except BaseException:
            self.close()
            raise

    @contextmanager
    def reading(self) -> Iterator[None]:
        self.run(_BEGIN)
        yield
        self.run("COMMIT")

    @contextmanager
    def writing(self, name: str) -> Iterator[None]:
        self.run(_BEGIN)
        self.run("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", f"temporec_events {name}")
        try:
            yield
        except _UNSTORABLE as error:
            # The fault is in the values, so sending them again would not help.
            raise InputError(
                f"The event store cannot hold a text of this batch: {error.diag.message_primary}."
            ) from None
        self.run("COMMIT")

    def run(self, statement: str, *values: Any) -> list[tuple[Any, ...]]:
        cursor = self._database.execute(statement.replace("?", "%s").encode(), values or None)
        return cursor.fetchall() if cursor.description else []

    def insert_events(self, columns: str, rows: Sequence[tuple[Any, ...]]) -> None:
        with self._database.cursor().copy(f"COPY temporec_events ({columns}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def has_table(self, table: str) -> bool:
        return self.run("SELECT to_regclass(?)", table) != [(None,)]

    def event_columns(self) -> list[str]:
        found = self.run(
            "SELECT attname::text FROM pg_attribute"
            " WHERE attrelid = 'temporec_events'::regclass AND attnum > 0 AND NOT attisdropped"
        )
        return [name for (name,) in found]

    def shrink(self) -> None:
        """Leave it to autovacuum."""

    def purge(self, listed: Listed) -> None:
        remove_deleted_rows(self)

    def is_current(self) -> bool:
        return not self._database.closed

    def close(self) -> None:
        self._database.close()

    def _create_tables(self) -> None:
        ((encoding,),) = self.run("SHOW server_encoding")
        if encoding not in _ENCODINGS:
            raise psycopg.NotSupportedError(
                f"its encoding is {encoding}, which cannot hold every id. Use a database with ENCODING 'UTF8'"
            )
        # Two clients that create one table collide, even with IF NOT EXISTS.
        with self.writing(""):
            self.run(TABLES.format(storage=""))

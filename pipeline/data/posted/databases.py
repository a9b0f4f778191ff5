"""What differs between SQLite and PostgreSQL as the event store."""

import os
import sqlite3
from collections.abc import Sequence
from typing import Any, Protocol

from pipeline.data.secrets import redact, scrub
from pipeline.errors import InputError
from pipeline.home import EVENT_STORE_VARIABLE, home, home_path, local_lock

_LOCK_SECONDS = 2
# In both dialects. SQLite keeps bytes as they are in a column of any type.
_TABLES = """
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


class Connection(Protocol):
    """Each statement commits by itself, unless `lock` has begun a transaction."""

    def run(self, statement: str, *values: Any) -> list[tuple[Any, ...]]: ...
    def lock(self, name: str) -> None: ...
    def insert_events(self, rows: Sequence[tuple[Any, ...]]) -> None: ...
    def shrink(self) -> None: ...
    def rewrite(self) -> None: ...
    def is_current(self) -> bool: ...
    def close(self) -> None: ...


class SQLite:
    """A file in the home for each name."""

    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)

    def __init__(self, name: str) -> None:
        self._path = home_path() / "events" / f"{name}.db"
        self.label = str(self._path)

    def exists(self) -> bool:
        return self._path.exists()

    def connect(self) -> Connection:
        if not self.exists():
            self._create()
        return _SQLiteConnection(self.label)

    def cause(self, error: Exception) -> str:
        return str(error)

    def _create(self) -> None:
        """Made aside and then moved in, so that no reader finds it without its tables."""
        draft = home("events") / f".{self._path.name}"
        with local_lock("event-store").acquire(timeout=_LOCK_SECONDS):
            if self.exists():
                return
            for path in (draft, self._path):
                for ending in ("-wal", "-shm", "-journal"):
                    path.with_name(path.name + ending).unlink(missing_ok=True)
            draft.unlink(missing_ok=True)
            draft.touch(mode=0o600)
            database = sqlite3.connect(draft)
            try:
                tables = _TABLES.format(storage=" WITHOUT ROWID")
                database.executescript(f"PRAGMA auto_vacuum=INCREMENTAL; {tables} PRAGMA journal_mode=WAL;")
            finally:
                database.close()
            draft.replace(self._path)


class _SQLiteConnection:
    def __init__(self, path: str) -> None:
        self._path, self._file = path, os.stat(path)  # noqa: PTH116
        self._database = sqlite3.connect(path, _LOCK_SECONDS, isolation_level=None, check_same_thread=False)
        self._database.executescript("PRAGMA synchronous=FULL; PRAGMA fullfsync=ON;")

    def run(self, statement: str, *values: Any) -> list[tuple[Any, ...]]:
        return self._database.execute(statement, values).fetchall()

    def lock(self, name: str) -> None:
        self.run("BEGIN IMMEDIATE")

    def insert_events(self, rows: Sequence[tuple[Any, ...]]) -> None:
        self._database.executemany("INSERT INTO temporec_events VALUES (?,?,?,?,?,?,?,?,?,?,?)", rows)

    def shrink(self) -> None:
        self._database.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")

    def rewrite(self) -> None:
        """Deleted rows would stay in free space and in the write-ahead log."""
        self.run("VACUUM")
        if self.run("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            raise sqlite3.OperationalError("a reader keeps its write-ahead log from being emptied")

    def is_current(self) -> bool:
        """SQLite goes on writing to a file that was deleted, and those events would be lost."""
        try:
            return os.path.samestat(self._file, os.stat(self._path))  # noqa: PTH116
        except FileNotFoundError:
            return False

    def close(self) -> None:
        self._database.close()


class PostgreSQL:
    """One set of tables for all names."""

    def __init__(self, url: str) -> None:
        import psycopg

        scheme, _, rest = url.partition("://")
        if scheme.partition("+")[0] not in ("postgresql", "postgres") or not rest:
            raise InputError(
                f"{EVENT_STORE_VARIABLE} must be an address such as postgresql://user@host/database. "
                "Without it, events are kept in the home."
            )
        self._url = f"postgresql://{rest}"
        self.label = redact(self._url)
        self.errors: tuple[type[Exception], ...] = (psycopg.Error, OSError)

    def exists(self) -> bool:
        return True

    def connect(self) -> Connection:
        return _PostgreSQLConnection(self._url)

    def cause(self, error: Exception) -> str:
        return scrub(str(error), self._url).partition("\n")[0]


class _PostgreSQLConnection:
    def __init__(self, url: str) -> None:
        import psycopg

        self._database = psycopg.connect(
            url, autocommit=True, connect_timeout=_LOCK_SECONDS, keepalives_idle=5, tcp_user_timeout=10_000
        )
        try:
            # The second frees the lock of a writer that hangs, or whose machine is gone. Each statement has
            # one index to use, which a plan that was made while the table was small would pass over.
            self.run(
                f"SET lock_timeout = '{_LOCK_SECONDS}s'; SET idle_in_transaction_session_timeout = '10s';"
                "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;"
                "SELECT set_config('synchronous_commit', 'on', false)"
                " WHERE current_setting('synchronous_commit') = 'off'"
            )
            if self.run("SELECT to_regclass('temporec_forgotten')") == [(None,)]:
                # Two that create one table collide, even with IF NOT EXISTS.
                self.lock("")
                self.run(_TABLES.format(storage="") + "COMMIT")
        except BaseException:
            self.close()
            raise

    def run(self, statement: str, *values: Any) -> list[tuple[Any, ...]]:
        cursor = self._database.execute(statement.replace("?", "%s").encode(), values or None)
        return cursor.fetchall() if cursor.description else []

    def lock(self, name: str) -> None:
        self.run("BEGIN ISOLATION LEVEL READ COMMITTED")
        self.run("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", f"temporec_events {name}")

    def insert_events(self, rows: Sequence[tuple[Any, ...]]) -> None:
        with self._database.cursor().copy("COPY temporec_events FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def shrink(self) -> None:
        """Autovacuum does it."""

    def rewrite(self) -> None:
        self.run("VACUUM FULL temporec_events, temporec_pruned")

    def is_current(self) -> bool:
        return not self._database.closed

    def close(self) -> None:
        self._database.close()


def database_of(name: str) -> SQLite | PostgreSQL:
    url = os.environ.get(EVENT_STORE_VARIABLE, "").strip()
    return PostgreSQL(url) if url else SQLite(name)

"""The event store as a SQLite file in the home."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import Timeout, lock_descriptor, unlock_descriptor

from pipeline.data.posted.databases import LOCK_SECONDS, TABLES, Connection, Listed, in_parts, marks_for
from pipeline.data.posted.sqlite_erasure import has_remains
from pipeline.home import home, home_path, local_lock

_LOCK_POLL_SECONDS = 0.002
_ROWS_AT_ONCE = 50
_LOG_BYTES = 64 << 20  # Or the write-ahead log would keep the largest size that it ever had.
_CHECKPOINT_MILLISECONDS = 250  # Writers wait while a checkpoint waits for readers.


class _LogInUse(sqlite3.OperationalError):
    sqlite_errorcode = sqlite3.SQLITE_BUSY


class SQLite:
    """Each name has a file of its own."""

    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)

    def __init__(self, name: str) -> None:
        self._path = home_path() / "events" / f"{name}.db"
        self.label = str(self._path)

    def exists(self) -> bool:
        return self._path.exists()

    def connect(self) -> Connection:
        if not self.exists():
            self._create()
        return _SQLiteConnection(self._path)

    def is_busy(self, error: Exception) -> bool:
        return isinstance(error, Timeout) or getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY

    def cause(self, error: Exception) -> str:
        return "it is locked by another writer" if isinstance(error, Timeout) else str(error)

    def _create(self) -> None:
        """Make the file under another name and then move it, so that no reader finds it without tables."""
        draft = home("events") / f".{self._path.name}"
        with local_lock("event-store").acquire(timeout=LOCK_SECONDS):
            if self.exists():
                return
            for path in (draft, self._path):
                for ending in ("-wal", "-shm", "-journal"):
                    path.with_name(path.name + ending).unlink(missing_ok=True)
            draft.unlink(missing_ok=True)
            draft.touch(mode=0o600)
            with closing(sqlite3.connect(draft)) as database:
                tables = TABLES.format(storage=" WITHOUT ROWID")
                database.executescript(f"PRAGMA auto_vacuum=INCREMENTAL; {tables} PRAGMA journal_mode=WAL;")
                database.execute("PRAGMA user_version = 1")  # See `purge`.
            draft.replace(self._path)


class _SQLiteConnection:
    def __init__(self, path: Path) -> None:
        self._path, self._file = path, path.stat()
        self._database = sqlite3.connect(path, LOCK_SECONDS, isolation_level=None, check_same_thread=False)
        self._database.executescript(
            "PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA secure_delete=ON;"
            f"PRAGMA journal_size_limit={_LOG_BYTES};"
        )

    @contextmanager
    def reading(self) -> Iterator[None]:
        self.run("BEGIN")
        yield
        self.run("COMMIT")

    @contextmanager
    def writing(self, name: str) -> Iterator[None]:
        with self._alone():
            self.run("BEGIN IMMEDIATE")
            yield
            self.run("COMMIT")

    def run(self, statement: str, *values: Any) -> list[tuple[Any, ...]]:
        return self._database.execute(statement, values).fetchall()

    def insert_events(self, columns: str, rows: Sequence[tuple[Any, ...]]) -> None:
        # `executemany` gives up the interpreter for each row. Beside a thread that loads a model, getting it
        # back so often would keep the other writers waiting.
        for part in in_parts(rows, _ROWS_AT_ONCE):
            values = (value for row in part for value in row)
            self.run(f"INSERT INTO temporec_events ({columns}) VALUES {marks_for(part)}", *values)

    def has_table(self, table: str) -> bool:
        return bool(self.run("SELECT 1 FROM sqlite_master WHERE name = ?", table))

    def event_columns(self) -> list[str]:
        return [name for (name,) in self.run("SELECT name FROM pragma_table_info('temporec_events')")]

    def shrink(self) -> None:
        with self._alone():
            self._database.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")

    def purge(self, listed: Listed) -> None:
        # `user_version` is one more than the length of the list of forgotten users whose bytes are known to
        # be gone. It is 0 in a file that an earlier release made, which may not have zeroed deleted rows.
        ((version,),) = self.run("PRAGMA user_version")
        needs_rewrite = version <= listed.before or has_remains(self._database, listed.users)
        with self._alone():
            if needs_rewrite:
                self.run("VACUUM")  # Writers wait for this, which takes seconds for each million rows.
            self.run(f"PRAGMA user_version = {max(version, listed.after + 1)}")
        self._empty_log()

    def is_current(self) -> bool:
        # SQLite goes on writing to a file that was deleted, and those events would be lost.
        try:
            return os.path.samestat(self._file, self._path.stat())
        except FileNotFoundError:
            return False

    def close(self) -> None:
        self._database.close()

    def _empty_log(self) -> None:
        """Empty the write-ahead log, which holds earlier states of pages."""
        self.run(f"PRAGMA busy_timeout = {_CHECKPOINT_MILLISECONDS}")
        with self._alone():
            if self.run("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
                raise _LogInUse("a reader keeps its write-ahead log from being emptied")
        self.run(f"PRAGMA busy_timeout = {LOCK_SECONDS * 1000}")

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Keep every other connection of temporec from writing and from making a checkpoint.

        SQLite before 3.51.3 can lose commits if one connection writes while another makes a checkpoint
        (https://sqlite.org/wal.html#walresetbug). Its own write lock does not prevent that, because the
        automatic checkpoint at the end of a COMMIT runs after that lock is released.
        """
        # This is the lock of `local_lock`, whose own bookkeeping would take a tenth of a small post.
        file = os.open(self._lock_path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            deadline = time.monotonic() + LOCK_SECONDS
            while not lock_descriptor(file, blocking=False):
                if time.monotonic() > deadline:
                    raise Timeout(self._lock_path)
                time.sleep(_LOCK_POLL_SECONDS)
            yield
        finally:
            unlock_descriptor(file)  # Closing would not unlock it while a forked child has it open.
            os.close(file)

    @cached_property
    def _lock_path(self) -> str:
        return local_lock(f"events-{self._path.stem}").lock_file

"""Keeps MLflow's answers in a file until the home's database changes, as MLflow is slow to import."""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from pipeline.home import home
from pipeline.tracking.client import client
from pipeline.tracking.location import cache_path, database_path, is_in_home

Answers = TypeVar("Answers", bound=BaseModel)
_FORMAT = 1
_TICK_SECONDS = 0.02


def read(kind: type[Answers]) -> Answers | None:
    """Return the kept answers, or None if they are missing, damaged or out of date."""
    with suppress(OSError, ValueError), cache_path().open("rb") as file:
        if is_in_home() and file.readline() == _stamp():
            return kind.model_validate_json(file.read())
    return None


def write(ask: Callable[[], BaseModel]) -> None:
    """Keep what `ask` returns, if MLflow is loaded anyway. A failure only slows the next command."""
    if "mlflow" not in sys.modules or not is_in_home():
        return
    with suppress(Exception), tempfile.TemporaryDirectory(dir=home("tmp")) as folder:
        client()  # Opening the store may write to it.
        time.sleep(_TICK_SECONDS)
        draft = Path(folder, "draft")
        draft.touch()
        stamp = _stamp()  # It is taken first, so that a write during `ask` outdates the answers.
        # Writes in one tick of the file system's clock get the same time, so the last tick must be over.
        if stamp and database_path().stat().st_ctime_ns < draft.stat().st_ctime_ns:
            draft.write_bytes(stamp + ask().model_dump_json().encode())
            shutil.copymode(database_path(), draft)
            draft.replace(cache_path())


def _stamp() -> bytes | None:
    """Return a line that changes when the database is written, replaced or moved."""
    path = database_path()
    if Path(f"{path}-wal").exists():
        return None  # A write-ahead log holds commits that have not reached the file.
    # The file is not opened, because closing it would drop the locks that SQLite holds in this process.
    stat = path.stat()
    return f"{_FORMAT} {path.as_uri()} {stat.st_ino} {stat.st_size} {stat.st_ctime_ns}\n".encode()

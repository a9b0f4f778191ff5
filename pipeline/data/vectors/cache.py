"""Keeps each text's vector on disk while it is in use, so that a machine does not embed it twice."""

import hashlib
import sqlite3
import tempfile
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.data import clock
from pipeline.data.units import DAY
from pipeline.data.vectors.models import encoder
from pipeline.errors import InputError
from pipeline.home import home, home_path
from pipeline.kernels import Array

FORMAT = 1
_KEPT_DAYS = 90  # after its last use
_NOTED_DAYS = 7  # A use is written down only this often, so that most calls write nothing.
_TEXTS_PER_COMMIT = 2048  # A run that is stopped loses no more than these.


class Embedded(NamedTuple):
    vectors: Array  # texts × dimensions
    computed: int  # the distinct texts that the cache lacked


def embedded(model: str, texts: Sequence[str]) -> Embedded:
    """Return the vectors of one or more texts. The pinned `model` is loaded only if the cache lacks some."""
    file = _folder() / f"vectors-{FORMAT}.sqlite"
    try:
        with closing(sqlite3.connect(file, timeout=60)) as database:
            return _embedded(database, model, texts)
    except sqlite3.Error as error:
        raise InputError(f"The cache of vectors cannot be used ({error}). You may delete {file}.") from error


def _embedded(database: sqlite3.Connection, model: str, texts: Sequence[str]) -> Embedded:
    database.executescript(
        "CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, day INTEGER, vector BLOB NOT NULL);"
        "CREATE INDEX IF NOT EXISTS embeddings_day ON embeddings (day)"
    )
    keys = {text: hashlib.sha256(f"{model}\n{text}".encode()).digest() for text in texts}
    found, today, used_again = dict[str, bytes](), clock.now() // DAY, []
    query = "SELECT day, vector FROM embeddings WHERE key = ?"
    for text, key in keys.items():
        for day, stored in database.execute(query, [key]).fetchall():
            found[text] = stored
            if day < today - _NOTED_DAYS:
                used_again.append((today, key))
    if used_again:
        with database:
            database.executemany("UPDATE embeddings SET day = ? WHERE key = ?", used_again)
    # Texts of like length fill the encoder's batches best.
    missing = sorted((text for text in keys if text not in found), key=len)
    for first in range(0, len(missing), _TEXTS_PER_COMMIT):
        part = missing[first : first + _TEXTS_PER_COMMIT]
        found |= {
            text: own.tobytes() for text, own in zip(part, encoder(model)(part).astype("<f2"), strict=True)
        }
        with database:
            database.execute("DELETE FROM embeddings WHERE day < ?", [today - _KEPT_DAYS])
            rows = [(keys[text], today, found[text]) for text in part]
            database.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?, ?)", rows)
    vectors = np.frombuffer(b"".join(found[text] for text in texts), "<f2")
    return Embedded(vectors.reshape(len(texts), -1), len(missing))


def _folder() -> Path:
    """Return a folder in the home. A notebook may have no home, and then gets one that ends with it."""
    return home("downloads") if home_path().exists() else Path(_scratch().name)


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="temporec-")

"""Keeps each text's vector on disk, so that a machine embeds no text twice."""

import hashlib
import sqlite3
import tempfile
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.data.vectors.models import encoder
from pipeline.errors import InputError
from pipeline.home import home, home_path
from pipeline.kernels import Array

FORMAT = 1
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
    database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL)")
    keys = {text: hashlib.sha256(f"{model}\n{text}".encode()).digest() for text in texts}
    found: dict[str, bytes] = {}
    for text, key in keys.items():
        for (stored,) in database.execute("SELECT vector FROM vectors WHERE key = ?", [key]).fetchall():
            found[text] = stored
    # Texts of like length fill the encoder's batches best.
    missing = sorted((text for text in keys if text not in found), key=len)
    for first in range(0, len(missing), _TEXTS_PER_COMMIT):
        part = missing[first : first + _TEXTS_PER_COMMIT]
        found |= {
            text: own.tobytes() for text, own in zip(part, encoder(model)(part).astype("<f2"), strict=True)
        }
        with database:
            database.executemany(
                "INSERT OR IGNORE INTO vectors VALUES (?, ?)", [(keys[text], found[text]) for text in part]
            )
    vectors = np.frombuffer(b"".join(found[text] for text in texts), "<f2")
    return Embedded(vectors.reshape(len(texts), -1), len(missing))


def _folder() -> Path:
    """Return a folder in the home. A notebook may have no home, and then gets one that ends with it."""
    return home("downloads") if home_path().exists() else Path(_scratch().name)


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="temporec-")

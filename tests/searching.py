"""Searches every byte below a folder, with all that is compressed unpacked."""

import gzip
import io
import sqlite3
import zipfile
from contextlib import closing

import pyarrow.parquet as pq


def holders(folder, text):
    """The files that hold `text`."""
    forms = [text.encode(encoding) for encoding in ("utf-8", "utf-16-le", "utf-32-le")]
    return sorted(
        str(path.relative_to(folder))
        for path in folder.rglob("*")
        if path.is_file() and any(form in part for part in _parts(path) for form in forms)
    )


def _parts(path):
    yield from _unpacked(content := path.read_bytes())
    if content.startswith(b"SQLite format 3") and path.parent.name == "events":
        with closing(sqlite3.connect(path)) as database:
            for (parquet,) in database.execute("SELECT parquet FROM temporec_pruned").fetchall():
                yield from _unpacked(parquet)


def _unpacked(content):
    yield content
    if content.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for name in archive.namelist():
                yield from _unpacked(archive.read(name))
    elif content.startswith(b"\x1f\x8b"):
        yield from _unpacked(gzip.decompress(content))
    elif content.startswith(b"PAR1"):
        for column in pq.ParquetFile(io.BytesIO(content)).read().columns:
            for chunk in column.chunks:
                yield str(getattr(chunk, "dictionary", chunk).to_pylist()).encode()

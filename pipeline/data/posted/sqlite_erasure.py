"""Finds what a SQLite file keeps of deleted rows, so that it is rewritten only if it must be.

With `secure_delete`, SQLite fills a deleted row and a freed page with zeros. But when it rearranges a page,
old copies of rows may stay in the unused middle of it. https://sqlite.org/fileformat.html has the layout.
"""

import sqlite3
import struct
import tempfile
from collections.abc import Collection, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from pipeline.home import home

_MOST_SEARCHED = 1000  # Of more users, some almost surely remain.
_FILE_HEADER = 100
# The length of the header of each type of page that holds rows or keys.
_PAGE_HEADERS = {2: 12, 5: 12, 10: 8, 13: 8}


def has_remains(database: sqlite3.Connection, users: Collection[str]) -> bool:
    """Tell whether one of these ids may be in the unused part of a page. Writers do not wait for this."""
    if not 0 < len(users) <= _MOST_SEARCHED:
        return bool(users)
    ids = [user.encode(errors="replace") for user in users]
    ((page_size,),) = database.execute("PRAGMA page_size").fetchall()
    # It reads a copy, because closing the file itself would release this process's locks on it.
    with tempfile.TemporaryDirectory(dir=home("tmp")) as scratch:
        with closing(sqlite3.connect(path := Path(scratch, "copy.db"))) as copy:
            copy.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF;")
            database.backup(copy)
        parts = (part for part in _unused_parts(path, page_size) if part.count(0) < len(part))
        return any(id_ in part for part in parts for id_ in ids)


def _unused_parts(path: Path, page_size: int) -> Iterator[bytes]:
    """Yield what lies between each page's pointers and its rows."""
    with path.open("rb") as file:
        for number, page in enumerate(iter(partial(file.read, page_size), b"")):
            start = 0 if number else _FILE_HEADER
            kind, _, rows, first_row = struct.unpack_from(">BHHH", page, start)
            if kind in _PAGE_HEADERS:
                yield page[start + _PAGE_HEADERS[kind] + 2 * rows : first_row or page_size]

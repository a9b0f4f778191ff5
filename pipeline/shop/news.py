"""Decides between a posted cell and the catalogue's source, by which news is newer."""

import glob
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipeline.data.catalogue import Catalogue
from pipeline.data.changes import Change
from pipeline.data.cleaning import clean_numbers
from pipeline.data.exports.stock import AVAILABLE, availability
from pipeline.data.log import SECOND, Array
from pipeline.data.platforms import named
from pipeline.data.posted.items import Cell
from pipeline.data.sources.sql import is_database
from pipeline.shop.editions import Stock


def written_at(source: str, now: float) -> float | None:
    """Return when a source's rows were written: now for a database, and the time of the oldest local file.

    Files at an address and pipes do not tell. Call it before reading, as a file may be replaced meanwhile.
    """
    if re.match(r"[a-zA-Z][\w+.:-]+://", source):
        return now if is_database(source) else None
    path = Path(source).expanduser()
    matched = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    files = [file for match in matched for file in (match, *match.rglob("*")) if file.is_file()]
    return min(now, *(file.stat().st_mtime for file in files)) if files else None


def overruled(
    posted: Sequence[Cell],
    old: Catalogue,
    new: Catalogue,
    last: Stock,
    now: Stock,
    absent: Collection[str] = (),
) -> list[Cell]:
    """Return the posted cells of which the source has newer news.

    A cell of the source is news if it differs between the `old` catalogue, which `last` describes, and the
    `new` one. A source without a time may have been written at any moment since it was last read. Its news
    counts as of now, except that it makes no item available against a post since that last reading.

    absent: The items that had left either catalogue. Leaving and returning are no restock, so an item that
        was posted as sold out needs a cell that says otherwise.
    """
    found = []
    for column in {cell.change.column for cell in posted}:
        cells = [cell for cell in posted if cell.change.column == column]
        items, times = [cell.change.item for cell in cells], np.array([cell.time for cell in cells]) / SECOND
        before, after = (each.column(column, each.ids.lookup(items)) for each in (old, new))
        is_news, dated = (after != "") & (after != before), np.full(len(cells), now.written_at or now.read_at)
        if column == AVAILABLE:
            is_available = availability(_cells(new, AVAILABLE, items)) != 0
            is_news = np.where(is_available, _is_restocked(old, new, items), is_news)
            is_sold_out = availability(pa.chunked_array([[cell.change.value for cell in cells]])) == 0
            was_absent = np.array([item in absent for item in items])
            is_news &= ~(is_sold_out & was_absent) | (is_available & (after != ""))
            if now.written_at is None:
                dated[is_available] = last.read_at
        found += [cells[at] for at in np.flatnonzero(is_news & (times < dated))]
    return found


def standing(posted: Sequence[Cell], overruled: Sequence[Cell]) -> list[Change]:
    """Return the changes of the posted cells that were not overruled."""
    gone = set(overruled)
    return [cell.change for cell in posted if cell not in gone]


def _is_restocked(old: Catalogue, new: Catalogue, items: Sequence[str]) -> Array:
    """Tell for each item whether it was unavailable, or a count of its stock has risen.

    A change from `true` to `3`, or from 4 to 3, may be older than the sale that emptied the shelf.
    """
    found = np.asarray(availability(_cells(old, AVAILABLE, items)) == 0)
    for column in (AVAILABLE, *named("stock_count", new.columns)):
        found |= clean_numbers(_cells(new, column, items)) > clean_numbers(_cells(old, column, items))
    return found


def _cells(catalogue: Catalogue, column: str, items: Sequence[str]) -> pa.ChunkedArray:
    return pa.chunked_array([catalogue.text(column, catalogue.ids.lookup(items))])

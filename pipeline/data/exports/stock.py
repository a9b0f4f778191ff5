"""Stock and hidden flags under their many names, reduced to the two columns `available` and `hidden`.

Files and posts are reduced as they arrive, so a post under one name replaces what a file said under another.
"""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.amounts import amount_in
from pipeline.data.catalogue import Catalogue
from pipeline.data.cleaning import clean_numbers, is_missing
from pipeline.data.column_types import array_members
from pipeline.data.platforms import named, says
from pipeline.data.times import matches
from pipeline.kernels import Array

AVAILABLE, HIDDEN = "available", "hidden"
Columns = Mapping[str, pa.ChunkedArray]
# Gives 1 or 0 for each cell, and NaN for one that says neither.
Reader = Callable[[pa.ChunkedArray], Array]


def is_available(catalogue: Catalogue) -> Array:
    """Tell whether each row may be listed, and then once more for an item that has no row."""
    available, hidden = (pa.chunked_array([catalogue.text(name)]) for name in (AVAILABLE, HIDDEN))
    return np.append((in_stock(available) != 0) & (flags(hidden) != 1), True)


def availability(cells: pa.ChunkedArray) -> Array:
    """Return 1 or 0 for each cell of the column `available`, 1 for a blank, and NaN for an unknown word."""
    return np.where(is_missing(cells), 1, in_stock(cells))


def flags(cells: pa.ChunkedArray) -> Array:
    """Return 1 for each yes or number above 0, 0 for each no or other number, and NaN for the rest."""
    number = clean_numbers(cells)
    return np.select([says(cells, "yes") | (number > 0), says(cells, "no") | (number <= 0)], [1, 0], np.nan)


def in_stock(cells: pa.ChunkedArray) -> Array:
    """Read words for stock as well as flags and counts. A list of variants is in stock if any of them is."""
    found = np.select([says(cells, "in_stock"), says(cells, "out_of_stock")], [1, 0], flags(cells))
    spelled = np.isnan(found) & matches(cells, r"\d")
    found[spelled] = [_is_above_zero(cell) for cell in cells.filter(spelled).to_pylist()]
    lists, entries = [], []
    for row in np.flatnonzero(matches(cells, r'^\["')).tolist():
        own = array_members(cells[row].as_py()) or []
        lists += [row] * len(own)
        entries += own
    if entries:
        found[lists] = np.nan
        np.fmax.at(found, lists, in_stock(pa.chunked_array([entries])))
    return found


def stock_of(columns: Columns, rows: int, notes: list[str], only: str | None = None) -> Array:
    """Return 1 for each row that can be bought, 0 for one that cannot, and NaN where no column says.

    A status comes before a count, as a shop may take orders for what it has not got.

    only: the column of stock, if it is not to be found by its name.
    """
    found = np.full(rows, np.nan)
    statuses = named("stock_status", columns) + named("sold_out", columns)
    for name in [only] if only else statuses + named("stock_count", columns):
        said = _read(name, columns[name], notes)
        if named("sold_out", [name]):
            said = np.where(says(columns[name], "in_stock", "out_of_stock"), said, 1 - said)
        elif named("stock_count", [name]):
            said[(said == 0) & _sells_without_stock(columns, rows)] = 1
        found = np.where(np.isnan(found), said, found)
    return found


def hidden_of(columns: Columns, rows: int) -> Array:
    """Return 1 for each row that some column takes off the site, else 0, or NaN where no column says."""
    readers: dict[str, Reader] = {
        "hidden": flags,
        "shown": _is_not_shown,
        "state": _is_withdrawn,
    }
    found = np.full(rows, np.nan)
    for kind, reader in readers.items():
        for name in named(kind, columns):
            found = np.fmax(found, reader(columns[name]))
    return found


def as_cells(values: Array) -> pa.Array:
    """Return `true` for each 1, `false` for each 0, and null for NaN."""
    return pc.cast(pa.array(values == 1, mask=np.isnan(values)), pa.large_string())


def _is_above_zero(cell: str) -> float:
    """Read a count such as `0 pcs`, `10+` or `1,200` as conditions do. Return NaN if it is none."""
    amount = amount_in(cell)
    return np.nan if amount is None or amount.unit else float((amount.value(".") or 0) > 0)


def _is_withdrawn(cells: pa.ChunkedArray) -> Array:
    """Read a general status. Its words for stock hide an item too, so that a later `active` undoes them."""
    is_off, is_on = says(cells, "hidden", "out_of_stock"), says(cells, "shown", "in_stock")
    return np.select([is_off, is_on], [1, 0], np.nan)


def _is_not_shown(cells: pa.ChunkedArray) -> Array:
    # WooCommerce writes -1 for a draft, and Magento 2 for a disabled product. A year is no flag.
    number = clean_numbers(cells)
    if (np.abs(number) > 2).any():
        return np.full(len(cells), np.nan)
    return np.where(number == 2, 1, 1 - flags(cells))


def _sells_without_stock(columns: Columns, rows: int) -> Array:
    sells = np.zeros(rows, bool)
    for name in named("back_orders", columns):
        sells |= says(columns[name], "back_orders") | (flags(columns[name]) == 1)
    for name in named("is_counted", columns):
        sells |= is_missing(columns[name]) | (flags(columns[name]) == 0)
    return sells


def _read(name: str, cells: pa.ChunkedArray, notes: list[str]) -> Array:
    """Read a column of stock, with a note on the cells that cannot be read."""
    said = in_stock(cells)
    if len(unknown := np.flatnonzero(np.isnan(said) & ~is_missing(cells))):
        notes.append(
            f"The column {name!r} has {len(unknown):,} cell(s) that keep no item out of lists, as they are "
            f"no known word for stock, such as {cells[int(unknown[0])].as_py()!r:.60}"
        )
    return said

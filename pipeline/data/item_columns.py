"""A catalogue's columns as arrays. Each is per row, and then once more for an item that has no row."""

import numpy as np

from pipeline.data.catalogue import Catalogue
from pipeline.data.column_types import BOOLEAN, MONEY, NUMBER
from pipeline.data.log import UNKNOWN, Array


def numbers_in(catalogue: Catalogue, name: str) -> Array:
    """Return a column's numbers, money or booleans as floats, with NaN for a cell that holds none."""
    column = catalogue.typed(name)
    if column.type.kind not in (NUMBER, MONEY, BOOLEAN):
        return np.full(len(column.codes), np.nan)
    return np.asarray(column.values.astype(np.float64)[column.codes])


def labels_in(catalogue: Catalogue, name: str) -> Array:
    """Return a number for each value of each row, whatever its case: rows × the most values of a row.

    A row with fewer values is filled with UNKNOWN.
    """
    column = catalogue.typed(name)
    numbers: dict[str, int] = {}
    found = [
        {numbers.setdefault(value.casefold(), len(numbers)) for value in values if value != "NULL"}
        for values in column.lists
    ]
    groups = np.full((len(found), max(1, *map(len, found))), UNKNOWN, np.int32)
    for row, own in zip(groups, found, strict=True):
        row[: len(own)] = sorted(own)
    return np.asarray(groups[column.codes])

"""Histories and neighbours as sparse matrices."""

from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from pipeline.data.log import Array
from pipeline.models.histories import Histories, offsets


def by_item(histories: Histories, values: Array, items: int) -> csr_array:
    """Rows × items, from one value per event. Of a row's events with one item, the last counts."""
    pairs = histories.row.astype(np.int64) * items + histories.item
    at = len(pairs) - 1 - np.unique(pairs[::-1], return_index=True)[1]
    start = offsets(np.bincount(histories.row[at], minlength=len(histories)))
    return csr_array((values[at].astype(np.float32), histories.item[at], start), (len(histories), items))


def had(histories: Histories, items: int) -> csr_array:
    """Rows × items: 1 where the row has had the item."""
    return by_item(histories, np.ones(len(histories.item)), items)


def with_values(matrix: csr_array, values: Array) -> csr_array:
    return csr_array((values.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)


def entry_rows(matrix: csr_array) -> Array:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def row_lengths(matrix: csr_array) -> Array:
    return np.sqrt(np.bincount(entry_rows(matrix), matrix.data**2, matrix.shape[0]))


def strongest(matrix: csr_array, count: int) -> csr_array:
    """Each row's `count` largest entries, as far as they are positive."""
    kept = matrix.data > 0
    for first, last in pairwise(matrix.indptr.tolist()):
        if last - first > count:
            kept[first + np.argpartition(matrix.data[first:last], -count)[:-count]] = False
    start = offsets(kept)[matrix.indptr]
    return csr_array((matrix.data[kept], matrix.indices[kept], start), matrix.shape)

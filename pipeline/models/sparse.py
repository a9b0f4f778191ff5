"""Histories as sparse matrices."""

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

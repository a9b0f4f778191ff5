"""Histories as sparse matrices."""

import numpy as np
from scipy.sparse import csr_array

from pipeline.data.log import Array
from pipeline.kernels.order import offsets, pair_order
from pipeline.models.histories import Histories


def by_item(histories: Histories, values: Array, items: int) -> csr_array:
    """Return a matrix of rows × items from one value per event.

    Of a row's events with an item, the last counts.
    """
    order = pair_order(histories.row, histories.item)
    item, is_last = histories.item[order], np.ones(len(order), dtype=bool)
    is_last[:-1] = (item[1:] != item[:-1]) | (histories.row[1:] != histories.row[:-1])
    start = offsets(is_last)[histories.start].astype(np.int32)
    return csr_array(
        (values[order][is_last].astype(np.float32), item[is_last], start), (len(histories), items)
    )


def interaction_matrix(histories: Histories, items: int) -> csr_array:
    """Return a matrix of rows × items, with 1 where the row's user has interacted with the item."""
    return by_item(histories, np.ones(len(histories.item), np.float32), items)

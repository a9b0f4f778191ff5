"""Histories as sequences of baskets. A basket is all of a user's items at one timestamp."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pipeline.data.log import Array
from pipeline.kernels.order import offsets
from pipeline.kernels.sparse import with_values
from pipeline.models.histories import Histories


class Baskets(NamedTuple):
    start: Array  # A row's baskets are start[row]:start[row + 1], in order of time.
    row: Array  # per basket
    time: Array  # per basket
    later: Array  # per basket: how many of its row's come after it
    items: csr_array  # baskets × items, of ones

    @classmethod
    def of(cls, histories: Histories, items: int) -> "Baskets":
        first, basket = np.unique(histories.tied_runs[0], return_inverse=True)
        row = histories.row[first]
        start = offsets(np.bincount(row, minlength=len(histories)))
        held = csr_array((np.ones(len(basket)), (basket, histories.item)), (len(first), items))
        later = start[row + 1] - 1 - np.arange(len(row))
        return cls(start, row, histories.time[first], later, with_values(held, np.ones(held.nnz)))

    def summed(self, weights: Array) -> csr_array:
        """Return rows × items: the sum of each row's baskets, given a weight for each."""
        shape = len(self.start) - 1, len(weights)
        by_row = csr_array((weights.astype(np.float32), np.arange(len(weights)), self.start), shape)
        return csr_array(by_row @ self.items)

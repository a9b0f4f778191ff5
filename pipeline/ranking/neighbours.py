"""Finds the items of the log from whose events a new item's future is estimated.

Its *content neighbours* have the most alike words and vectors. Its *id neighbours* have the nearest ids,
which tells much where ids are given out in order, as a shop's article numbers are.
"""

import numpy as np
from scipy.sparse import csr_array, vstack

from pipeline.data.log import Array
from pipeline.kernels.sparse import entry_rows, strongest, summing_to_one, with_values
from pipeline.kernels.threads import blocks
from pipeline.ranking.known_items import KnownItems

_SHORTLIST, _NEIGHBOURS, _ITEMS_PER_BLOCK = 96, 32, 512
_SHARPNESS, _SHRINKAGE, _LEAST_COSINE = 3, 0.02, 0.05
_NEAR_IDS, _FAR_IDS, _IDS_EACH_SIDE = 3, 40, 8
_PRICE_POWER = 0.4


class Neighbours:
    """Each matrix is some `items` × the log's items. No item is its own neighbour."""

    def __init__(self, known: KnownItems, items: Array, hidden: Array) -> None:
        """`hidden` holds the items that may be nobody's neighbours."""
        self._known, self._items = known, items
        self._is_eligible = known.has_users & ~np.isin(np.arange(known.fitted), hidden)
        self._place = known.id_places[items]
        parts = [self._cosines(items[block]) for block in blocks(max(len(items), 1), _ITEMS_PER_BLOCK)]
        self.cosines = csr_array(vstack(parts))

    def by_content(self) -> csr_array:
        """Return the weights of the content neighbours. A near id and a like price add to an item's."""
        cosines, prices = self.cosines, self._known.log_prices
        row, other = entry_rows(cosines), cosines.indices
        gap = self._place[row] - self._known.id_places[other]
        nearness = 2 + 2 / (1 + (gap / _NEAR_IDS) ** 2) + 1 / (1 + (gap / _FAR_IDS) ** 2)
        price_gap = np.nan_to_num(np.abs(prices[self._items[row]] - prices[other]))
        likeness = (cosines.data + _LEAST_COSINE) * nearness / 3 * np.exp(-_PRICE_POWER * price_gap)
        return _weights(with_values(cosines, likeness))

    def by_content_alone(self) -> csr_array:
        """Return the weights of the content neighbours, whatever their ids and prices."""
        return _weights(self.cosines)

    def by_id(self) -> csr_array:
        """Return the weights of the id neighbours, which fall with their distance and sum to 1."""
        eligible, steps = np.flatnonzero(self._is_eligible), np.arange(1, _IDS_EACH_SIDE + 1)
        eligible = eligible[np.argsort(self._known.id_places[eligible])]
        places = self._known.id_places[eligible]
        below = np.searchsorted(places, self._place, "left")[:, None] - steps
        above = np.searchsorted(places, self._place, "right")[:, None] + steps - 1
        at = np.hstack([below, above])
        row, column = np.nonzero((at >= 0) & (at < len(eligible)))
        weights = 1 / np.tile(steps, 2)[column]
        return summing_to_one(csr_array((weights, (row, eligible[at[row, column]])), self.cosines.shape))

    def _cosines(self, items: Array) -> csr_array:
        """Return the highest cosines with these items: of words, of vectors, or the mean of both."""
        known = self._known
        cosines = csr_array(known.words[items] @ known.holders + self._vector_cosines(items))
        own, other = items[entry_rows(cosines)], cosines.indices
        kinds = np.maximum(known.has_words[own].astype(int) + known.has_vector[own], 1)
        return strongest(
            with_values(cosines, cosines.data / kinds * self._is_eligible[other] * (other != own)), _SHORTLIST
        )

    def _vector_cosines(self, items: Array) -> csr_array:
        """Return the squares of the highest cosines. Squared, they run about as high as those of words."""
        known, shape = self._known, (len(items), self._known.fitted)
        if not (count := min(2 * _SHORTLIST, len(known.compared))):
            return csr_array((np.zeros(0, np.float32), (items[:0], items[:0])), shape)
        cosines = known.vectors[items] @ known.vectors[known.compared].T
        best = np.argpartition(cosines, -count, axis=1)[:, -count:]
        squares = np.take_along_axis(cosines, best, 1).clip(min=0) ** 2
        return csr_array(
            (squares.ravel(), known.compared[best].ravel(), np.arange(len(items) + 1) * count), shape
        )


def _weights(likeness: csr_array) -> csr_array:
    best = strongest(likeness, _NEIGHBOURS)
    weights, row = best.data**_SHARPNESS, entry_rows(best)
    # The weights of an item that is like nothing sum to little, so it is taken to suit nobody.
    return with_values(best, weights / (np.bincount(row, weights) + _SHRINKAGE)[row])

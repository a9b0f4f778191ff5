"""A caller's lists as the candidates of their queries."""

from dataclasses import dataclass

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.simd import padded
from pipeline.lazy import lazy
from pipeline.ranking.candidates.base import Candidates
from pipeline.ranking.queries import ItemSets, Queries


@dataclass(frozen=True, eq=False)
class GivenCandidates(Candidates):
    """Items that the state lacks are UNKNOWN. They come last in a row, and `count` includes them."""

    position: Array  # per candidate: its place in the caller's order, from 1, or NaN if that is not known
    # In training, for a list whose order was temporec's own: where it was shown. Otherwise it is NaN.
    served_position: Array

    @classmethod
    def of(
        cls, queries: Queries, lists: ItemSets, position: Array, is_served: Array | bool = False
    ) -> "GivenCandidates":
        """`position` has an entry for each item of `lists`, and `is_served` one for each list."""
        count = np.diff(lists.start)
        is_listed = np.arange(padded(max(int(count.max()), 1))) < count[:, None]
        item, positions = np.full(is_listed.shape, UNKNOWN, np.int32), np.full(is_listed.shape, np.nan)
        item[is_listed], positions[is_listed] = lists.item, position
        is_served = np.reshape(is_served, (-1, 1))
        given, served = np.where(is_served, np.nan, positions), np.where(is_served, positions, np.nan)
        return cls(queries, item, count, count, given, served)

    @lazy
    def is_listed(self) -> Array:
        return np.asarray(np.arange(self.item.shape[1]) < self.count[:, None])

    @lazy
    def is_blank(self) -> Array:
        """Per candidate: whether no interaction and no row of the catalogue says anything of it.

        In a replay such an item has a code, and in a server it may have none. Both must be scored alike.
        """
        own, state = self.queries.history.own, self.queries.state
        is_blank = (self.counts.users == 0) & ~ItemSets(own.start, own.item).holds(self.item)
        if state.catalogue:
            is_blank[is_blank] = state.catalogue.ids.lookup(state.items.ids[self.item[is_blank]]) == UNKNOWN
        return np.asarray(is_blank | (self.item == UNKNOWN))

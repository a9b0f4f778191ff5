"""TItemKNN: item neighbours, where a user's older events count exponentially less (Ding and Li 2005)."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from pipeline.data.log import Array, EventLog
from pipeline.models.base import Arrays
from pipeline.models.comparison.nearest import Cosines, TimeWeightedKNN
from pipeline.models.histories import Histories
from pipeline.models.sparse import had
from pipeline.models.temporalmf.networks import network_arrays, stored_network


class TItemKNN(TimeWeightedKNN):
    kind = "titemknn"

    def _fit(self, log: EventLog, prepared: Arrays, seed: int, threads: int) -> Arrays:
        matrices = {"had_together": had(self.histories, len(log.items))}
        if log.rating is not None:
            matrices["rated_alike"] = self._deviations(self.histories.latest())
        arrays: Arrays = {}
        for name, matrix in matrices.items():
            items = matrix.T.tocsr()
            nearest = Cosines(items, self.settings).nearest(items, np.arange(len(log.items)), threads)
            arrays |= network_arrays(name, nearest)
        return arrays

    def _age(self, histories: Histories) -> Array:
        """Counted back from the user's own last event."""
        last = np.minimum(histories.time[histories.start[histories.row + 1] - 1], self.now)
        return self._shares_of_span(last - histories.time)

    @cached_property
    def _had_together(self) -> csr_array:
        return stored_network("had_together", self.arrays)

    @cached_property
    def _speaks_for(self) -> csr_array:
        """Row j holds the items that count j among their neighbours."""
        return stored_network("rated_alike", self.arrays).T.tocsr()

    def _scores(self, histories: Histories) -> Array:
        """Each item that the user had votes for its neighbours."""
        weights = self._weights(histories, self.settings.list_half_life)
        return self._with_ties_broken(weights @ self._had_together)

    def _explain(self, history: Histories, items: Array) -> list[str]:
        return ["often had together with this user's latest items"] * len(items)

    def _likeness(self, items: Array) -> Array:
        return self._with_ties_broken(self._had_together[items])

    def _predict(self, histories: Histories, row: Array, item: Array, time: Array) -> Array:
        rated = histories.latest()
        weights = self._weights(rated, self.settings.rating_half_life)
        deviations = weights * self._deviations(rated)
        total, weight = ((part @ self._speaks_for)[row, item] for part in (deviations, weights))
        return self._shifted(histories, row, item, total, weight)

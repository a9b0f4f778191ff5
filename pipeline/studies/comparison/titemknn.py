"""TItemKNN: item neighbours, where a user's older events count exponentially less (Ding and Li 2005)."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pipeline.data.log import Array
from pipeline.models.base import Items, Training
from pipeline.models.histories import Histories
from pipeline.models.sparse import interaction_matrix
from pipeline.studies.comparison.nearest import Cosines, TimeWeightedKNN


class ItemNeighbours(NamedTuple):
    had_together: csr_array
    rated_alike: csr_array | None


class TItemKNN(TimeWeightedKNN[ItemNeighbours]):
    kind = "titemknn"
    learned_type = ItemNeighbours

    def fit(self, training: Training) -> ItemNeighbours:
        def nearest(matrix: csr_array) -> csr_array:
            items = matrix.T.tocsr()
            return Cosines(items, self.settings).nearest(items, np.arange(items.shape[0]), training.threads)

        rated_alike = None if self.log.rating is None else nearest(self._deviations(self.histories.latest()))
        return ItemNeighbours(nearest(interaction_matrix(self.histories, len(self.log.items))), rated_alike)

    def _age(self, histories: Histories) -> Array:
        """Return each event's age, counted back from the user's own last event."""
        last = np.minimum(histories.time[histories.start[histories.row + 1] - 1], self.now)
        return self._shares_of_span(last - histories.time)

    @cached_property
    def _speaks_for(self) -> csr_array:
        """Return a matrix whose row j holds the items that count j among their neighbours."""
        assert self.learned.rated_alike is not None
        return self.learned.rated_alike.T.tocsr()

    def score(self, users: Histories, items: Items) -> Array:
        return self._scores(users)[:, items]

    def _scores(self, histories: Histories) -> Array:
        """Score items by letting each of the user's items vote for its neighbours."""
        weights = self._weights(histories, self.settings.list_half_life)
        return self._with_ties_broken(weights @ self.learned.had_together)

    def explain(self, history: Histories, items: Array, names: Array) -> list[str]:
        return ["often occurs together with this user's latest items"] * len(items)

    def likeness(self, items: Array) -> Array:
        return self._with_ties_broken(self.learned.had_together[items])

    def predict(self, histories: Histories, row: Array, item: Array, time: Array) -> Array:
        rated = histories.latest()
        weights = self._weights(rated, self.settings.rating_half_life)
        deviations = weights * self._deviations(rated)
        total, weight = ((part @ self._speaks_for)[row, item] for part in (deviations, weights))
        return self._shifted(histories, row, item, total, weight)

"""TUserKNN: user neighbours, whose older events count exponentially less."""

from functools import cached_property

from scipy.sparse import csr_array

from pipeline.data.log import Array
from pipeline.models.base import Items, Training
from pipeline.models.histories import Histories
from pipeline.models.learned import Nothing
from pipeline.models.sparse import interaction_matrix
from pipeline.studies.comparison.nearest import Cosines, TimeWeightedKNN


class TUserKNN(TimeWeightedKNN[Nothing]):
    """Neighbours are found at each request, so fresh events count in full."""

    kind = "tuserknn"
    learned_type = Nothing

    def fit(self, training: Training) -> Nothing:
        return Nothing()

    def _age(self, histories: Histories) -> Array:
        return self._shares_of_span(self.now - histories.time)

    @cached_property
    def _list_side(self) -> tuple[Cosines, csr_array]:
        cosines = Cosines(interaction_matrix(self.histories, len(self.log.items)), self.settings)
        return cosines, self._weights(self.histories, self.settings.list_half_life)

    @cached_property
    def _rating_side(self) -> tuple[Cosines, csr_array, csr_array]:
        rated = self.histories.latest()
        deviations, weights = self._deviations(rated), self._weights(rated, self.settings.rating_half_life)
        return Cosines(deviations, self.settings), weights * deviations, weights

    def score(self, users: Histories, items: Items) -> Array:
        return self._scores(users)[:, items]

    def _scores(self, histories: Histories) -> Array:
        cosines, weights = self._list_side
        neighbours = cosines.nearest(interaction_matrix(histories, len(self.log.items)), histories.user)
        return self._with_ties_broken(neighbours @ weights)

    def explain(self, history: Histories, items: Array, names: Array) -> list[str]:
        return ["chosen lately by users with a similar history"] * len(items)

    def predict(self, histories: Histories, row: Array, item: Array, time: Array) -> Array:
        cosines, deviations, weights = self._rating_side
        neighbours = cosines.nearest(self._deviations(histories.latest()), histories.user)
        total, weight = ((neighbours @ part)[row, item] for part in (deviations, weights))
        return self._shifted(histories, row, item, total, weight)

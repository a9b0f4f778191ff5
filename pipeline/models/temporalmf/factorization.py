"""How TemporalMF, PMF, SocialMF and TagMF predict ratings. They differ only in networks and solver."""

from functools import cached_property
from typing import TypeVar

import numpy as np

from pipeline.config.temporalmf import FactorizationSettings
from pipeline.data.log import UNKNOWN, Array
from pipeline.models.base import Learned, Model, Training
from pipeline.models.histories import Histories
from pipeline.models.learned import from_arrays
from pipeline.models.temporalmf.descent import descend
from pipeline.models.temporalmf.networks import Networks
from pipeline.models.temporalmf.newcomers import newcomer_shifts
from pipeline.models.temporalmf.prediction import Predictor
from pipeline.models.temporalmf.ratings import RatedPart, Ratings
from pipeline.models.temporalmf.solution import Newcomer, Solution

Settings = TypeVar("Settings", bound=FactorizationSettings)


class Factorization(Model[Settings, Learned]):
    """The base of these models.

    `prepare` returns the arrays of `Networks`, and `fit` calls `_fit_ratings`.
    """

    rates = True

    @property
    def _solution(self) -> Solution:
        raise NotImplementedError

    def _prepared_networks(self, training: Training) -> Networks:
        networks = from_arrays(Networks, training.prepared)
        self.facts |= {"user_edges": networks.user.nnz, "item_edges": networks.item.nnz}
        return networks

    def _fit_ratings(self, training: Training) -> Solution:
        networks, ratings = self._prepared_networks(training), Ratings.of(training.log.rated())
        if part := self._rated_part:
            networks = networks.among(part.users, part.items)
        solution, curves = self._solve(ratings, networks, training.seed, training.threads)
        self.curves |= curves
        stranger, item = self.histories.take(np.array([UNKNOWN])), np.arange(len(ratings.by_item))
        now = np.full_like(item, self.now)
        expected = Predictor(solution).predict(stranger, np.zeros_like(item), item, now)
        return solution._replace(newcomer=Newcomer(newcomer_shifts(ratings, expected)))

    def _solve(
        self, ratings: Ratings, networks: Networks, seed: int, threads: int
    ) -> tuple[Solution, dict[str, list[float]]]:
        return descend(ratings, networks, self.settings, seed, threads)

    @cached_property
    def _rated_part(self) -> RatedPart | None:
        is_partly_rated = self.log.rating is not None and np.isnan(self.log.rating).any()
        return RatedPart(self.log) if is_partly_rated else None

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._solution)

    def predict(self, histories: Histories, row: Array, item: Array, time: Array) -> Array:
        if self._rated_part:
            histories, item = self._rated_part.renumbered(histories, item)
        return self._predictor.predict(histories, row, item, time)

    def predict_unknown(self, histories: Histories, row: Array, item: Array, time: Array) -> Array:
        return self.predict(histories, row, item, time)

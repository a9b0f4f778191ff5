"""EASE: each item as a ridge regression on all others, in closed form (Steck 2019). It ignores time."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic import Field
from scipy.linalg import inv

from pipeline.config.section import ModelSettings
from pipeline.data.log import Array
from pipeline.models.base import Items, Model, Training
from pipeline.models.histories import Histories
from pipeline.models.sparse import interaction_matrix


class EASESettings(ModelSettings):
    regularisation: float = Field(300.0, ge=0.01, le=1e9, description="The ridge penalty λ.")
    items: int = Field(
        3000,
        ge=2,
        le=20_000,
        description="The most popular items that are modelled. Memory is their square, and time their cube.",
    )

    search_space = {"regularisation": (10.0, 10_000.0)}


class Regressions(NamedTuple):
    kept: Array  # the items that are modelled
    weights: Array  # kept × kept


class EASE(Model[EASESettings, Regressions]):
    kind = "ease"
    settings_type = EASESettings
    learned_type = Regressions

    def fit(self, training: Training) -> Regressions:
        matrix = interaction_matrix(self.histories, len(self.log.items))
        kept = np.sort(np.argsort(-matrix.sum(axis=0), kind="stable")[: self.settings.items])
        matrix = matrix[:, kept].astype(np.float64)
        gram = (matrix.T @ matrix).toarray()
        gram[np.diag_indices_from(gram)] += self.settings.regularisation
        weights = inv(gram, overwrite_a=True)
        weights /= -weights.diagonal()
        np.fill_diagonal(weights, 0)
        return Regressions(kept, np.ascontiguousarray(weights, dtype=np.float32))

    @cached_property
    def _shortfall(self) -> Array:
        return np.asarray(1 / np.bincount(self.log.item), dtype=np.float32)

    def score(self, users: Histories, items: Items) -> Array:
        return self._scores(users)[:, items]

    def _scores(self, histories: Histories) -> Array:
        """Score every item. Those that are not modelled come last, the popular ones first."""
        kept = self.learned.kept
        modelled = interaction_matrix(histories, len(self.log.items))[:, kept] @ self.learned.weights
        scores: Array = modelled.min(axis=1, keepdims=True) - self._shortfall
        # The small term orders the list of a user who has no modelled item.
        scores[:, kept] = modelled + 1e-9 / self._shortfall[kept] / len(self.log)
        return scores

    def explain(self, history: Histories, items: Array, names: Array) -> list[str]:
        return ["often occurs together with this user's items"] * len(items)

"""EASE: each item as a ridge regression on all others, in closed form (Steck 2019). It ignores time."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from pydantic import Field
from scipy.linalg import inv

from pipeline.config.section import Section
from pipeline.data.log import Array, EventLog
from pipeline.models.base import Arrays, Recommender
from pipeline.models.histories import Histories
from pipeline.models.sparse import had


class EASESettings(Section):
    regularisation: float = Field(300.0, ge=0.01, le=1e9, description="The ridge penalty λ.")
    items: int = Field(
        3000,
        ge=2,
        le=20_000,
        description="The most popular items that are modelled. Memory is their square, and time their cube.",
    )


class EASE(Recommender[EASESettings]):
    kind = "ease"
    settings_type = EASESettings
    search_space: ClassVar[dict[str, Any]] = {"regularisation": (10.0, 10_000.0)}

    def _fit(self, log: EventLog, prepared: Arrays, seed: int, threads: int) -> Arrays:
        matrix = had(self.histories, len(log.items))
        kept = np.sort(np.argsort(-matrix.sum(axis=0), kind="stable")[: self.settings.items])
        matrix = matrix[:, kept].astype(np.float64)
        gram = (matrix.T @ matrix).toarray()
        gram[np.diag_indices_from(gram)] += self.settings.regularisation
        weights = inv(gram, overwrite_a=True)
        weights /= -weights.diagonal()
        np.fill_diagonal(weights, 0)
        return {"kept": kept, "weights": np.ascontiguousarray(weights, dtype=np.float32)}

    @cached_property
    def _shortfall(self) -> Array:
        return np.asarray(1 / np.bincount(self.log.item), dtype=np.float32)

    def _scores(self, histories: Histories) -> Array:
        """Items that are not modelled come last, the popular ones first."""
        kept = self.arrays["kept"]
        modelled = had(histories, len(self.log.items))[:, kept] @ self.arrays["weights"]
        scores: Array = modelled.min(axis=1, keepdims=True) - self._shortfall
        # The nudge orders the list of a user who had no modelled item.
        scores[:, kept] = modelled + 1e-9 / self._shortfall[kept] / len(self.log)
        return scores

    def _explain(self, history: Histories, items: Array) -> list[str]:
        return ["often had together with this user's items"] * len(items)

"""Implicit ALS: who had what, factorized by weighted least squares (Hu et al. 2008). It ignores time."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from pipeline.config.section import ModelSettings
from pipeline.data.log import Array
from pipeline.kernels.threads import blocks, kernel, run_jobs
from pipeline.models.base import Items, Model, Training
from pipeline.models.histories import Histories
from pipeline.models.sparse import interaction_matrix

_ROWS_PER_JOB = 1024


class ImplicitALSSettings(ModelSettings):
    factors: int = Field(32, ge=1, le=512, description="The length of each vector.")
    regularisation: float = Field(30.0, ge=0.01, le=1e9, description="The ridge penalty λ.")
    confidence: float = Field(
        3.0, ge=0, le=1e4, description="A pair that was had weighs 1 plus this, and any other 1."
    )
    sweeps: int = Field(10, ge=1, le=1000, description="Each solves all users, and then all items.")

    search_space = {"factors": (16, 64), "regularisation": (1.0, 100.0), "confidence": (0.5, 30.0)}


class Factors(NamedTuple):
    items: Array


class ImplicitALS(Model[ImplicitALSSettings, Factors]):
    kind = "als"
    settings_type = ImplicitALSSettings
    learned_type = Factors

    def fit(self, training: Training) -> Factors:
        by_user = interaction_matrix(self.histories, len(self.log.items))
        by_item, shape = by_user.T.tocsr(), (len(self.log.items), self.settings.factors)
        vectors = 0.1 * np.random.default_rng(training.seed).standard_normal(shape)
        for rows in (by_user, by_item) * self.settings.sweeps:
            vectors = self._solved(rows, vectors, self._gram(vectors), training.threads)
        return Factors(vectors)

    def _gram(self, others: Array) -> Array:
        return np.asarray(others.T @ others + self.settings.regularisation * np.eye(others.shape[1]))

    def _solved(self, rows: csr_array, others: Array, gram: Array, threads: int) -> Array:
        vectors, confidence = np.empty((rows.shape[0], others.shape[1])), self.settings.confidence

        def solve(block: slice) -> None:
            _solve(rows.indptr[block.start :], rows.indices, others, gram, confidence, vectors[block])

        run_jobs(solve, blocks(len(vectors), _ROWS_PER_JOB), threads)
        return vectors

    @cached_property
    def _item_gram(self) -> Array:
        return self._gram(self.learned.items)

    def fold_in(self, histories: Histories) -> Array:
        return self._solved(
            interaction_matrix(histories, len(self.log.items)), self.learned.items, self._item_gram, 1
        )

    def score(self, users: Array, items: Items) -> Array:
        return np.asarray(users @ self.learned.items[items].T, dtype=np.float32)

    def item_vectors(self) -> Array:
        return self.learned.items

    def explain(self, history: Histories, items: Array, names: Array) -> list[str]:
        return ["had by users with like items"] * len(items)


@kernel
def _solve(start: Array, other: Array, others: Array, gram: Array, confidence: float, vectors: Array) -> None:
    for row in range(len(vectors)):
        own = others[other[start[row] : start[row + 1]]]
        vectors[row] = np.linalg.solve(gram + confidence * (own.T @ own), (1 + confidence) * own.sum(axis=0))

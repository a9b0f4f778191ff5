"""Implicit ALS (Hu et al. 2008) factorizes who interacted with what, and ignores time.

The library `implicit` does the work.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from pydantic import Field
from scipy.sparse import csr_matrix

from pipeline.config.section import ModelSettings
from pipeline.data.log import Array
from pipeline.kernels.threads import serial_blas
from pipeline.models.base import Items, Model, Training
from pipeline.models.histories import Histories
from pipeline.models.sparse import interaction_matrix


class ImplicitALSSettings(ModelSettings):
    factors: int = Field(32, ge=1, le=512, description="The length of each vector.")
    regularisation: float = Field(30.0, ge=0.01, le=1e9, description="The ridge penalty λ.")
    confidence: float = Field(
        3.0, ge=0, le=1e4, description="A pair with an interaction weighs 1 plus this, and any other 1."
    )
    sweeps: int = Field(10, ge=1, le=1000, description="Each solves all users, and then all items.")

    search_space = {"factors": (16, 64), "regularisation": (1.0, 100.0), "confidence": (0.5, 30.0)}


class Factors(NamedTuple):
    items: Array


class ImplicitALS(Model[ImplicitALSSettings, Factors]):
    """Only the items' vectors are kept. A user's is solved from their history at each request."""

    kind = "als"
    settings_type = ImplicitALSSettings
    learned_type = Factors

    def fit(self, training: Training) -> Factors:
        solver = self._solver(training.threads, training.seed)
        solver.fit(self._matrix(self.histories), show_progress=False)
        return Factors(solver.item_factors)

    def _solver(self, threads: int, seed: int = 0) -> AlternatingLeastSquares:
        settings = self.settings
        with serial_blas():  # Or the library warns that BLAS has threads of its own.
            return AlternatingLeastSquares(
                factors=settings.factors,
                regularization=settings.regularisation,
                alpha=1 + settings.confidence,
                iterations=settings.sweeps,
                num_threads=threads,
                random_state=seed,
            )

    def _matrix(self, histories: Histories) -> csr_matrix:
        return csr_matrix(interaction_matrix(histories, len(self.log.items)))

    @cached_property
    def _fitted_solver(self) -> AlternatingLeastSquares:
        solver = self._solver(threads=1)
        solver.item_factors = np.require(self.learned.items, np.float32, ["C", "W"])
        return solver

    def fold_in(self, histories: Histories) -> Array:
        rows = np.arange(len(histories))
        return np.asarray(self._fitted_solver.recalculate_user(rows, self._matrix(histories)))

    def score(self, users: Array, items: Items) -> Array:
        return np.asarray(users @ self.learned.items[items].T, dtype=np.float32)

    def item_vectors(self) -> Array:
        return self.learned.items

    def explain(self, history: Histories, items: Array, names: Array) -> list[str]:
        return ["chosen by users with similar items"] * len(items)

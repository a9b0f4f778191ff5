"""What TemporalMF, PMF, SocialMF and TagMF share: they differ only in their networks and solver."""

from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array

from pipeline.config.temporalmf import FactorizationSettings
from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.models.base import Arrays
from pipeline.models.histories import Histories
from pipeline.models.ranker.model import RankedRecommender
from pipeline.models.temporalmf.descent import descend
from pipeline.models.temporalmf.networks import network_arrays, stored_network
from pipeline.models.temporalmf.newcomers import newcomer_shifts
from pipeline.models.temporalmf.ratings import Ratings
from pipeline.models.temporalmf.solution import Solution

Settings = TypeVar("Settings", bound=FactorizationSettings)

_MOST_REASONS = 3


class Factorization(RankedRecommender[Settings]):
    """A subclass's `_prepare` gives the arrays of "user.network" and "item.network"."""

    rates = True
    needs_ratings = True

    def _fit(self, log: EventLog, prepared: Arrays, seed: int, threads: int) -> Arrays:
        networks = stored_network("user.network", prepared), stored_network("item.network", prepared)
        self.facts |= {"user_edges": networks[0].nnz, "item_edges": networks[1].nnz}
        ratings = Ratings.of(log)
        arrays, curves = self._solve(ratings, networks, seed, threads)
        self.curves |= curves
        stranger, item = self.histories.take(np.array([UNKNOWN])), np.arange(len(log.items))
        expected = Solution(arrays).predict(stranger, np.zeros_like(item), item, np.full_like(item, self.now))
        arrays["newcomer.shift"] = newcomer_shifts(ratings, expected)
        return arrays | network_arrays("user.network", networks[0])

    def _solve(
        self, ratings: Ratings, networks: tuple[csr_array, csr_array], seed: int, threads: int
    ) -> tuple[Arrays, dict[str, list[float]]]:
        return descend(ratings, networks, self.settings, seed, threads)

    def _rehearsal_changes(self) -> dict[str, Any]:
        return {"sweeps": min(self.settings.sweeps, 40)}

    @cached_property
    def _solution(self) -> Solution:
        return Solution(self.arrays)

    @cached_property
    def _traits(self) -> Array:
        return np.ascontiguousarray(self._solution.items[:-1, 2:])

    def _predict(self, histories: Histories, row: Array, item: Array, time: Array) -> Array:
        return self._solution.predict(histories, row, item, time)

    def _predict_unknown(self, histories: Histories, row: Array, item: Array, time: Array) -> Array:
        shift = np.where(histories.lengths[row] == 0, self.arrays["newcomer.shift"][item], 0)
        return np.asarray(self._solution.predict(histories, row, item, time) + shift)

    def _taste(self, histories: Histories) -> Array:
        return np.asarray(self._solution.user_vectors(histories)[:, 2:] @ self._traits.T)

    def _item_vectors(self) -> Array:
        return self.arrays.get("item.likeness", self._traits)

    def _explain_taste(self, history: Histories, items: Array) -> list[str]:
        """The ratings and influencers with the largest shares in each item's taste."""
        rated, shares, reach = self._solution.sources(history, self._traits[items])
        ids = self._item_names[rated.item]
        causes = [f"rated {item} ({rating:g})" for item, rating in zip(ids, rated.rating, strict=True)]
        if history.user[0] != UNKNOWN:
            edges = slice(*self.arrays["user.network.start"][history.user[0] :][:2])
            source, weight = (self.arrays[f"user.network.{part}"][edges] for part in ("source", "weight"))
            pulled = weight[:, None] * self._solution.users[source, 2:] @ self.arrays["user.pull"]
            shares = np.vstack([shares, pulled @ reach])
            causes += [f"follows user {user}" for user in self.log.users.ids[source]]
        reasons = []
        for column in shares.T:
            best = [causes[at] for at in np.argsort(-column)[:_MOST_REASONS] if column[at] > 0]
            reasons.append(", ".join(best) or "none of this user's ratings speaks for it")
        return reasons

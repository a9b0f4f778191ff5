"""Popular items as candidates: the leaders of the decayed counts."""

from typing import ClassVar

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.threads import kernel
from pipeline.ranking.candidates.base import CandidateSource
from pipeline.ranking.queries import ItemSets, Queries
from pipeline.ranking.statistics.matches import mark


class _Leaders(CandidateSource):
    quotas: ClassVar[Array]  # for each trend, from the shortest half-life up

    def retrieve(self, queries: Queries) -> Array:
        offers, moments = np.full((len(queries), self.quota), UNKNOWN, np.int32), queries.moments
        _first_leaders(moments.leaders, moments.snapshot, self.quotas, queries.barred, queries.slots, offers)
        return offers


class Trending(_Leaders):
    """Offers the leaders at each half-life, as far as the user's own links leave room."""

    name, turn, limit = "trending", 1, 384
    quotas = np.array([16, 32, 40, 40, 48, 64, 48, 16])
    quota = int(quotas.sum())


class Popular(_Leaders):
    """Tops up a query that has few candidates, so that a small catalogue is scored whole."""

    name, turn, limit, quota = "popular", 2, 160, 160
    quotas = np.array([0, 0, 0, 0, 0, 0, 0, quota])


@kernel
def _first_leaders(
    leaders: Array, snapshot: Array, quotas: Array, barred: ItemSets, slots: Array, offers: Array
) -> None:
    for query in range(len(offers)):
        mark(slots, barred, query, 0)
        count = 0
        for trend, quota in enumerate(quotas):
            end = count + quota
            for item in leaders[snapshot[query], trend]:
                if item == UNKNOWN or count == end:
                    break
                if slots[item] == UNKNOWN:
                    offers[query, count], count = item, count + 1
        mark(slots, barred, query, UNKNOWN)

"""The user's own items as candidates, where they are not barred."""

import numpy as np

from pipeline.data.log import Array
from pipeline.ranking.candidates.base import CandidateSource
from pipeline.ranking.queries import Queries
from pipeline.ranking.statistics.matches import Matches


class OwnItems(CandidateSource):
    """Offers the items of the most sessions, a recent session counting more."""

    name, quota, turn = "own", 96, 0

    def retrieve(self, queries: Queries) -> Array:
        own = queries.history.own
        return Matches(own.start, own.item, own.frequency[:, None].copy()).best(
            queries, np.array([self.quota])
        )

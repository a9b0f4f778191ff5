"""Candidates that the user's own items lead to, through the item networks, live links or shared words."""

from typing import ClassVar

import numpy as np

from pipeline.data.log import Array
from pipeline.ranking.candidates.base import CandidateSource
from pipeline.ranking.queries import Queries
from pipeline.ranking.statistics.live_links import LiveLinks
from pipeline.ranking.statistics.networks import Cooccurrence, Transitions
from pipeline.ranking.statistics.words import Words


class _BestMatches(CandidateSource):
    """Offers the best matches of the one statistic that it needs."""

    turn = 0
    needs: ClassVar[tuple[type[Cooccurrence | Transitions | LiveLinks | Words]]]
    quotas: ClassVar[Array]  # for each kind of score

    def retrieve(self, queries: Queries) -> Array:
        return queries.once(self.shared(self.needs[0]).matches).best(queries, self.quotas)


class Cooccurring(_BestMatches):
    name, needs, switches = "cooccurring", (Cooccurrence,), ("together",)
    quotas = np.array([48, 24, 24])
    quota = int(quotas.sum())


class Following(_BestMatches):
    name, needs, switches = "following", (Transitions,), ("following",)
    quotas = np.array([32, 32])
    quota = int(quotas.sum())


class LiveLinked(_BestMatches):
    name, needs, switches = "live_linked", (LiveLinks,), ("together", "following")
    quotas = np.array([24, 24, 24])
    quota = int(quotas.sum())


class DescribedAlike(_BestMatches):
    name, needs, switches = "described_alike", (Words,), ("words",)
    quotas = np.array([20])
    quota = int(quotas.sum())

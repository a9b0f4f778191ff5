"""The user's own items as candidates, where they are not barred."""

import numpy as np

from pipeline.data.log import Array
from pipeline.ranking.candidates.base import CandidateSource
from pipeline.ranking.feedback.event_types import Meaning
from pipeline.ranking.queries import Queries
from pipeline.ranking.statistics.matches import Matches


class UsersOwnItems(CandidateSource):
    """Offers the items of the most sessions, a recent session counting more."""

    name, quota, turn = "own", 96, 0

    def retrieve(self, queries: Queries) -> Array:
        if len(queries.barred.item) == len(queries.timelines.item):
            return np.zeros((len(queries), 0), np.int32)
        own = queries.history.own
        return Matches(own.start, own.item, own.frequency[:, None].copy()).best(
            queries, np.array([self.quota])
        )


class SavedItems(CandidateSource):
    """In a shop's funnel, offers what the user last put in a cart or saved, however much they
    viewed since.
    """

    name, quota, turn, switches = "saved", 48, 0, ("funnel",)

    def retrieve(self, queries: Queries) -> Array:
        if not self.state.feedback.targets:
            return np.zeros((len(queries), 0), np.int32)
        timelines = queries.timelines
        saved = timelines.only((timelines.weight > 0) & ~timelines.seen & (timelines.meaning != Meaning.VIEW))
        later = saved.start[saved.row + 1] - saved.tied_runs[1]
        recency = (1 / (1 + later[:, None])).astype(np.float32)
        return Matches(saved.start, saved.item, recency).best(queries, np.array([self.quota]))

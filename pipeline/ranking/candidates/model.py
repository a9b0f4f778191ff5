"""The model's best items as candidates."""

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.arrays import writable
from pipeline.kernels.threads import kernel
from pipeline.models.top_n import top_n
from pipeline.ranking.candidates.base import CandidateSource
from pipeline.ranking.queries import Queries


class ModelsBest(CandidateSource):
    """Offers the model's best among the recently popular items, so its cost does not grow with the
    catalogue.
    """

    name, quota, switches, uses_model = "model", 48, ("taste",), True

    def retrieve(self, queries: Queries) -> Array:
        scorer, (rows, users), barred = queries.scorer, queries.folded_in, queries.barred
        offers = np.full((len(queries), self.quota), UNKNOWN, np.int32)
        if len(rows):
            scores = writable(scorer.model.retrieve(users, scorer.popular), np.float32)
            _strike(scores, rows, barred.start, scorer.place_among_popular(barred.item))
            _offer(top_n(scores, self.quota).item, rows, scorer.popular, scorer.items, offers)
        return offers


@kernel
def _offer(best: Array, rows: Array, popular: Array, items: Array, offers: Array) -> None:
    """Write the `best` places among the popular items into `offers`, as the state's codes."""
    for at, row in enumerate(rows):
        for rank, place in enumerate(best[at]):
            if place != UNKNOWN:
                offers[row, rank] = items[popular[place]]


@kernel
def _strike(scores: Array, rows: Array, start: Array, place: Array) -> None:
    for at, row in enumerate(rows):
        for barred in place[start[row] : start[row + 1]]:
            if barred != UNKNOWN:
                scores[at, barred] = -np.inf

"""The model's best items as candidates."""

import numpy as np

from pipeline.data.log import UNKNOWN, Array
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
            scores = np.require(scorer.model.retrieve(users, scorer.popular), np.float32, ["C", "W"])
            _strike(scores, rows, barred.start, scorer.place_among_popular(barred.item))
            best = top_n(scores, self.quota).item
            offers[rows, : best.shape[1]] = np.where(
                best == UNKNOWN, UNKNOWN, scorer.items[scorer.popular[best]]
            )
        return offers


@kernel
def _strike(scores: Array, rows: Array, start: Array, place: Array) -> None:
    for at, row in enumerate(rows):
        for barred in place[start[row] : start[row + 1]]:
            if barred != UNKNOWN:
                scores[at, barred] = -np.inf

"""Features from the words of an item's title, category and text."""

from collections.abc import Sequence

import numpy as np

from pipeline.data.log import Array
from pipeline.kernels.logarithm import log_in_place
from pipeline.ranking.candidates.base import Candidates
from pipeline.ranking.features.base import FeatureGroup, Listed
from pipeline.ranking.queries import Queries
from pipeline.ranking.statistics.words import Words, pair_cosines
from pipeline.ranking.subjects import best_on_same_subject

_SCALE = np.float32(20)


class WordSimilarity(FeatureGroup):
    """How similar the item's title, category and text are to those of the user's items.

    Features:
        last, lasting: The log of its mean TF-IDF cosine with them, by each of these history weights.
    """

    name, needs = "words", (Words,)
    is_always_finite = True
    features = ("last", "lasting")
    absent_at_zero = True

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        if len((words := self.shared(Words)).learned.terms):
            words.mean_cosines(queries, candidates.item, out)
            out[:] = log_in_place(1 + _SCALE * out)

    def explain(self, listed: Listed) -> Sequence[str | None]:
        items, own, weights = listed.items, listed.own, listed.weights.last + listed.weights.lasting
        added = pair_cosines(self.shared(Words).vectors, items, own) * weights * (items[:, None] != own)
        return listed.naming("described like", best_on_same_subject(self.state, items, own, added))

"""Features from the model that the reranker follows: its score, and similarity in its topics or factors."""

from collections.abc import Callable, Sequence

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.arrays import writable
from pipeline.kernels.threads import kernel
from pipeline.ranking.candidates.base import Candidates
from pipeline.ranking.features.base import FeatureGroup, Listed
from pipeline.ranking.queries import Queries
from pipeline.ranking.statistics.embeddings import mean_cosines

_MOST_DEVIATIONS = 8


class ModelScore(FeatureGroup):
    """What the model, such as D-LDA, predicts for this user and item.

    Features:
        score: The model's score.
        standardised: The score, standardised among the query's candidates.
    """

    name, uses_model = "taste", True
    is_always_finite = True
    features = ("score", "standardised")
    priors = {"later": {"standardised": 0.15}, "next": {"standardised": 0.1}}

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        scorer, (rows, users) = queries.scorer, queries.folded_in
        items, place = _distinct(scorer.to_model(candidates.item[rows]), queries.slots)
        if len(items):
            scores = writable(scorer.model.score(users, items), np.float32)
            _write(scores, place, rows, candidates.shared, out)

    def explain(self, listed: Listed) -> Sequence[str | None]:
        return model_reasons(listed.query, listed.items, listed.name)


class ModelSimilarity(FeatureGroup):
    """How near the item is to the user's items, in the model's topics or factors.

    Features:
        last, recent, liked: Its mean cosine with the user's items, by each of these history weights.
    """

    name, uses_model = "kinship", True
    is_always_finite = True
    features = ("last", "recent", "liked")

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        history = queries.history.weights
        for weights, values in zip((history.last, history.recent, history.liked), out, strict=True):
            mean_cosines(queries.scorer.vectors, queries, weights, candidates.item, values)

    def explain(self, listed: Listed) -> Sequence[str | None]:
        vectors, weights = listed.query.scorer.vectors, listed.weights.recent + listed.weights.liked
        return listed.naming("similar to", listed.most_similar(vectors, weights))


def model_reasons(query: Queries, items: Array, name: Callable[[int], str]) -> list[str]:
    """Return the model's own phrase on each of one query's items."""
    scorer = query.scorer
    history, own = scorer.histories(query.timelines), scorer.to_model(items)
    reasons = np.full(len(items), "suits this user's taste", dtype=object)
    if len(history.item) and (own != UNKNOWN).any():
        reasons[own != UNKNOWN] = scorer.model.explain(history, own[own != UNKNOWN], scorer.names(name))
    return list(reasons)


@kernel
def _distinct(item: Array, slots: Array) -> tuple[Array, Array]:
    """Return the distinct items of an array, and each entry's place among them. UNKNOWN has none."""
    distinct, place, count = np.empty(item.size, np.int32), np.empty_like(item), 0
    for row in range(len(item)):
        for at, one in enumerate(item[row]):
            if one != UNKNOWN and slots[one] == UNKNOWN:
                slots[one], distinct[count], count = count, one, count + 1
            place[row, at] = UNKNOWN if one == UNKNOWN else slots[one]
    for one in distinct[:count]:
        slots[one] = UNKNOWN
    return distinct[:count], place


@kernel
def _write(scores: Array, places: Array, rows: Array, shared: Array, out: Array) -> None:
    for row, query in enumerate(rows):
        place, score, standardised = places[row], out[0, query], out[1, query]
        count = total = squares = 0.0
        for at in range(len(place)):
            if place[at] != UNKNOWN:
                score[at] = scores[row, place[at]]
                if at < shared[query]:
                    count, total, squares = count + 1, total + score[at], squares + np.float64(score[at]) ** 2
        mean = total / max(count, 1)
        deviation = np.sqrt(max(squares / max(count, 1) - mean**2, 0)) + 1e-6 * abs(mean) + 1e-30
        for at in range(len(place)):
            if place[at] != UNKNOWN:
                standardised[at] = min(
                    max((score[at] - mean) / deviation, -_MOST_DEVIATIONS), _MOST_DEVIATIONS
                )

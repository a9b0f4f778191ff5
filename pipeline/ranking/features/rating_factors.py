"""Features from the factors of a small TemporalMF of the ratings, which tell any reranker what a
user will like.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.data.log import Array, EventLog
from pipeline.kernels.simd import LANES, add, load, multiply, spread, total
from pipeline.kernels.threads import kernel
from pipeline.models.base import unit_rows
from pipeline.ranking.candidates.base import Candidates
from pipeline.ranking.features.base import FeatureGroup, Listed
from pipeline.ranking.queries import Queries
from pipeline.ranking.state.timelines import Events
from pipeline.ranking.statistics.counted_events import is_counted
from pipeline.ranking.statistics.embeddings import mean_cosines

# As many factors as lanes, so that the kernel holds a vector as one value.
_RECIPE = {"factors": LANES, "sweeps": 15, "networks": "none"}
_RECIPE |= dict.fromkeys(["drift", "trends", "ceiling", "local"], False)
# Only the items' side is kept, so a log with more than both is fitted on a sample of its users.
_ENOUGH_RATINGS, _ENOUGH_PER_ITEM = 2_000_000, 200
_BIAS_SHRINKAGE, _VECTOR_SHRINKAGE = np.float32(4), np.float32(3)


class Factors(NamedTuple):
    """Each has a row for each item of the log, or none if the log has no ratings."""

    level: Array  # the item's usual rating
    factors: Array  # of mean length 1
    directions: Array  # each of length 1


class RatingFactors(FeatureGroup):
    """How much the user should like the item, by a small matrix factorisation of the ratings.

    Features:
        liked: Its mean cosine with the user's best rated items.
        preference: Its product with the user's items, each weighted by its rating less its usual rating.
    """

    name = "agreement"
    is_always_finite = True
    features = ("liked", "preference")
    learned_type = Factors
    learned: Factors

    def fit(self, log: EventLog) -> Factors:
        if log.rating is None or not (is_rated := is_counted(self.state) & ~np.isnan(log.rating)).any():
            nothing = np.zeros((0, 0), np.float32)
            return Factors(np.zeros(0, np.float32), nothing, nothing)
        from pipeline.models.temporalmf.model import TemporalMFModel  # Answering needs none of it.

        rated = log.take(is_rated)
        most = max(_ENOUGH_RATINGS, _ENOUGH_PER_ITEM * len(rated.items))
        if len(rated) > most:
            rated = rated.take(rated.some_users(len(rated.users) * most // len(rated) + 1, guests=True))
        solution = TemporalMFModel(**_RECIPE).fitted(rated, threads=self.threads).learned.ratings  # type: ignore[arg-type]
        assert solution
        # The last row of vectors is for an item without a rating.
        vectors = solution.item.vectors[rated.items.lookup(log.items.ids)]
        mean, deviation = solution.rating.mean_and_spread
        factors = vectors[:, 2:] / (np.linalg.norm(vectors[:, 2:], axis=1).mean() + np.float32(1e-9))
        return Factors((mean + deviation * vectors[:, 1]).astype(np.float32), factors, unit_rows(factors))

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        if len(self.learned.level):
            timelines, items = queries.timelines, candidates.item
            mean_cosines(self.learned.directions, queries, queries.history.weights.liked, items, out[0])
            own = timelines.start, timelines.events_as_tuple, self.state.rating_spread
            _preferences(self.learned.level, self.learned.factors, *own, items, out[1])

    def explain(self, listed: Listed) -> Sequence[str | None]:
        sources = listed.most_similar(self.learned.directions, listed.weights.liked)
        return listed.naming("liked by those who liked", sources)


@kernel
def _preferences(
    level: Array, factors: Array, start: Array, own: Events, deviation: float, items: Array, out: Array
) -> None:
    for query in range(len(items)):
        user, plain = spread(0), spread(0)
        residuals = count = np.float32(0)
        for at in range(start[query], start[query + 1]):
            item = own.item[at]
            if item < len(level) and own.weight[at] > 0 and not np.isnan(own.rating[at]):
                residual = np.float32((own.rating[at] - level[item]) / deviation)
                vector = load(factors, item * LANES)
                residuals, count = residuals + residual, count + np.float32(1)
                user, plain = add(user, multiply(spread(residual), vector)), add(plain, vector)
        user = add(user, multiply(spread(-residuals / (count + _BIAS_SHRINKAGE)), plain))
        user = multiply(user, spread(1 / (np.sqrt(total(multiply(user, user))) + _VECTOR_SHRINKAGE)))
        for place, item in enumerate(items[query]):
            if 0 <= item < len(level):
                out[query, place] = total(multiply(user, load(factors, item * LANES)))

"""What a small TemporalMF makes of the ratings. It tells any model's reranker what a user will like."""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import Array, EventLog
from pipeline.kernels.simd import LANES, add, load, multiply, spread, total
from pipeline.kernels.threads import kernel
from pipeline.models.base import unit_rows
from pipeline.ranking.history import Timeline

# As many factors as lanes, so that `liking` holds a vector as one value.
_RECIPE = {"factors": LANES, "sweeps": 15, "networks": "none"}
_RECIPE |= dict.fromkeys(["drift", "trends", "ceiling", "local"], False)
# Only the items' side is kept, so a log with more than both is fitted on a sample of its users.
_ENOUGH_RATINGS, _ENOUGH_PER_ITEM = 2_000_000, 200
_BIAS_DOUBT, _TASTE_DOUBT = 4, 3


class Opinions(NamedTuple):
    """By item. Without ratings there are no factors."""

    level: Array  # its usual rating
    factors: Array  # of mean length 1
    directions: Array  # each of length 1

    @classmethod
    def of(cls, log: EventLog, kept: Array, threads: int) -> "Opinions":
        """From the `kept` events."""
        is_rated = kept & (False if log.rating is None else ~np.isnan(log.rating))
        if not is_rated.any():
            nothing = np.zeros((0, 0), np.float32)
            return cls(np.zeros(0, np.float32), nothing, nothing)
        from pipeline.models.temporalmf.model import TemporalMFModel  # Answering needs none of it.

        rated = log.take(is_rated)
        most = max(_ENOUGH_RATINGS, _ENOUGH_PER_ITEM * len(rated.items))
        if len(rated) > most:
            rated = rated.take(rated.some_users(len(rated.users) * most // len(rated) + 1, guests=True))
        solution = TemporalMFModel(**_RECIPE).fitted(rated, threads=threads).learned.ratings  # type: ignore[arg-type]
        assert solution
        # The last row of vectors is for an item without a rating.
        vectors = solution.item.vectors[rated.items.lookup(log.items.ids)]
        mean, spread = solution.rating.mean_and_spread
        factors = vectors[:, 2:] / (np.linalg.norm(vectors[:, 2:], axis=1).mean() + np.float32(1e-9))
        return cls((mean + spread * vectors[:, 1]).astype(np.float32), factors, unit_rows(factors))


@kernel
def liking(opinions: Opinions, own: Timeline, deviation: float, chosen: Array, found: Array) -> None:
    """Each candidate's product with the user's items, summed by how far above expectation they rated each."""
    level, factors, taste, plain = opinions.level, opinions.factors, spread(0), spread(0)
    surprises = count = np.float32(0)
    for at, item in enumerate(own.item):
        if item < len(level) and own.weight[at] > 0 and not np.isnan(own.rating[at]):
            surprise = np.float32((own.rating[at] - level[item]) / deviation)
            vector = load(factors, item * LANES)
            surprises, count = surprises + surprise, count + np.float32(1)
            taste, plain = add(taste, multiply(spread(surprise), vector)), add(plain, vector)
    taste = add(taste, multiply(spread(-surprises / (count + np.float32(_BIAS_DOUBT))), plain))
    taste = multiply(taste, spread(1 / (np.sqrt(total(multiply(taste, taste))) + np.float32(_TASTE_DOUBT))))
    for at, item in enumerate(chosen):
        found[at] = total(multiply(taste, load(factors, item * LANES))) if item < len(level) else 0

"""SVD embeddings of items, and the cosine between any item vectors and a user's history."""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import Array, EventLog
from pipeline.kernels.simd import LANES, add, dot, in_lanes, load, multiply, spread, store
from pipeline.kernels.threads import inlined, kernel
from pipeline.models.directions import audience_directions
from pipeline.ranking.component import Statistic
from pipeline.ranking.queries import Queries
from pipeline.ranking.statistics.counted_events import counted_histories

_DIMENSIONS = 48


class Vectors(NamedTuple):
    vectors: Array  # the log's items × dimensions, at unit length and `in_lanes`


class SvdEmbeddings(Statistic):
    """Items as vectors that are near when the same users interacted with them."""

    name = "svd_embeddings"
    learned_type = Vectors
    learned: Vectors

    def fit(self, log: EventLog) -> Vectors:
        return Vectors(
            in_lanes(audience_directions(counted_histories(self.state), len(log.items), _DIMENSIONS))
        )


def mean_cosines(vectors: Array, queries: Queries, weights: Array, items: Array, out: Array) -> None:
    """Write into `out` the mean cosine of `items` (queries × items) with each user's, by their
    history `weights`.

    `vectors` are `in_lanes`. An item that has none gets 0.
    """
    _mean_cosines(vectors, queries.timelines.start, queries.timelines.item, weights, items, out)


@inlined
def weighted_sum(vectors: Array, items: Array, weights: Array, count: int, total: Array) -> None:
    """Write into `total` the weighted sum of the vectors of the first `count` items."""
    width = vectors.shape[1]
    for k in range(0, width, LANES):
        lanes = spread(0)
        for at in range(count):
            lanes = add(lanes, multiply(spread(weights[at]), load(vectors, np.int64(items[at]) * width + k)))
        store(total, k, lanes)


@kernel
def _mean_cosines(vectors: Array, start: Array, own: Array, weights: Array, items: Array, out: Array) -> None:
    width = vectors.shape[1]
    kept, kept_weights = np.empty(len(own) + 1, np.int32), np.empty(len(own) + 1, np.float32)
    mean = np.empty(width, np.float32)
    for query in range(len(items)):
        count = 0
        for at in range(start[query], start[query + 1]):
            kept[count], kept_weights[count] = own[at], weights[at]
            count += (weights[at] != 0) & (own[at] < len(vectors))
        weighted_sum(vectors, kept, kept_weights, count, mean)
        for place, item in enumerate(items[query]):
            out[query, place] = (
                dot(mean, 0, vectors, np.int64(item) * width, width) if 0 <= item < len(vectors) else 0
            )

"""What is known of a user or an item before its ratings are read. The priors regress on it."""

from dataclasses import dataclass

import numpy as np

from pipeline.data.log import DAY, Array
from pipeline.models.directions import ROWS_PER_DIMENSION, damping, whitening
from pipeline.models.temporalmf.ratings import Ratings

_EMBEDDING_SIZE = 48
_POWER_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class Embedding:
    """The leading singular directions of who rated what, strongest first."""

    users: Array
    items: Array
    projection: Array  # items × size: gives any user's row, by `embedded`

    @classmethod
    def of(cls, ratings: Ratings, rng: np.random.Generator, threads: int) -> "Embedding":
        users, items = ratings.by_user, ratings.by_item
        size = min(_EMBEDDING_SIZE, min(len(users), len(items)) // ROWS_PER_DIMENSION)
        per_user, per_item = (damping(rows.lengths)[:, None] for rows in (users, items))
        of_items = rng.standard_normal((len(items), size), dtype=np.float32)
        for _ in range(_POWER_ROUNDS):
            projection = per_item * (of_items @ whitening(of_items))
            of_users = per_user * users.sums(projection, threads)
            turn = np.linalg.eigh(of_users.T @ of_users)[1][:, ::-1]
            of_users = of_users @ turn
            of_items = per_item * items.sums(per_user * of_users, threads)
        return cls(of_users, of_items, projection @ turn)

    @classmethod
    def empty(cls, ratings: Ratings) -> "Embedding":
        users, items = (
            np.zeros((len(rows), 0), dtype=np.float32) for rows in (ratings.by_user, ratings.by_item)
        )
        return cls(users, items, items)


def embedded(projection: Array, items: Array) -> Array:
    return np.asarray(damping(np.array(len(items))) * projection[items].sum(axis=0))


def activity(count: Array, first: Array, last: Array, now: int) -> Array:
    size, age, span = np.log(count), np.log1p((now - first) / DAY), np.log1p((last - first) / DAY)
    return np.column_stack([size, size**2, age, age**2, span, size * age])

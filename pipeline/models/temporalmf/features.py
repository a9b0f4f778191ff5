"""What is known of a user or an item before its ratings are read. The priors regress on it."""

from dataclasses import dataclass

import numpy as np

from pipeline.data.log import DAY, Array
from pipeline.models.directions import damped, damping, item_directions
from pipeline.models.temporalmf.ratings import Ratings

_EMBEDDING_SIZE = 48
_POWER_ROUNDS = 2


@dataclass(frozen=True, eq=False)
class Embedding:
    """The leading singular directions of who rated what, strongest first."""

    users: Array
    items: Array
    projection: Array  # items × size: gives any user's row, by `embedded`

    @classmethod
    def of(cls, ratings: Ratings, size: int = _EMBEDDING_SIZE) -> "Embedding":
        matrix = damped(ratings.by_user.matrix(len(ratings.by_item)))
        directions = item_directions(matrix, size, _POWER_ROUNDS)
        users = matrix @ directions
        turn = np.linalg.eigh(users.T @ users)[1][:, ::-1]
        users, per_item = users @ turn, damping(ratings.by_item.lengths)[:, None]
        return cls(users, matrix.T @ users, per_item * (directions @ turn))


def embedded(projection: Array, start: Array, item: Array) -> Array:
    """Return each user's embedding, where user r has the distinct items item[start[r]:start[r + 1]]."""
    return np.asarray(damping(np.diff(start))[:, None] * np.add.reduceat(projection[item], start[:-1]))


def activity(count: Array, first: Array, last: Array, now: int) -> Array:
    size, age, span = np.log(count), np.log1p((now - first) / DAY), np.log1p((last - first) / DAY)
    return np.column_stack([size, size**2, age, age**2, span, size * age])

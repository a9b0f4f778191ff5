"""What a solver of the ratings has learned.

In units of the ratings' spread, a rating is its user's vector (bias, scale, factors) times its item's (1,
bias, factors), plus whichever of drift, trends and the local correction were fitted. `vectors`, `trust`,
`doubt` and `shifts` have a last row for a newcomer, which is where UNKNOWN points.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pipeline.data.log import Array
from pipeline.models.temporalmf.drift import Paths
from pipeline.models.temporalmf.local import Residuals
from pipeline.models.temporalmf.ratings import Ratings
from pipeline.models.temporalmf.rows import Rows
from pipeline.models.temporalmf.trends import Curves

_RECENT_SHARE = 0.15


class Units(NamedTuple):
    mean_and_spread: Array
    period: Array


class UserSide(NamedTuple):
    vectors: Array
    trust: Array  # a rating's precision is its user's times its item's
    covariance: Array  # the prior's, for a vector
    pull: Array  # maps the influencers' factors to the prior's mean
    network: csr_array
    drift: Paths | None = None
    doubt: Array | None = None  # the variance that the row adds to a latent rating under a ceiling
    regression: Array | None = None  # features × (bias, factors): what to expect of a new user
    feature_bounds: Array | None = None


class ItemSide(NamedTuple):
    vectors: Array
    trust: Array
    drift: Paths | None = None
    doubt: Array | None = None
    likeness: Array | None = None
    projection: Array | None = None  # see `Embedding`


class Newcomer(NamedTuple):
    shift: Array  # see `newcomer_shifts`


class Solution(NamedTuple):
    rating: Units
    user: UserSide
    item: ItemSide
    newcomer: Newcomer
    local: Residuals | None = None
    trends: Curves | None = None
    ceiling: Array | None = None  # see `Ceiling.constants`

    @classmethod
    def of(
        cls, ratings: Ratings, users: Array, items: Array, covariance: Array, pull: Array, network: csr_array
    ) -> "Solution":
        """Make a solution that has only vectors and biases."""
        users = _with_newcomer(users, ratings, ratings.by_user)
        items = _with_newcomer(np.column_stack([np.ones(len(items)), items]), ratings, ratings.by_item)
        return cls(
            Units(np.array([ratings.mean, ratings.spread]), np.array(ratings.period)),
            UserSide(users, np.ones(len(users), dtype=np.float32), covariance, pull, network),
            ItemSide(items, np.ones(len(items), dtype=np.float32)),
            Newcomer(np.zeros(len(items), dtype=np.float32)),
        )


def _with_newcomer(vectors: Array, ratings: Ratings, rows: Rows) -> Array:
    """Append a row for a newcomer: the mean, over ratings, of the rows that were new most recently."""
    recent = rows.event[rows.start[:-1]] >= (1 - _RECENT_SHARE) * len(ratings)
    # The rows with the fewest ratings steady that mean, and replace it if nobody is new.
    rare = rows.lengths <= np.quantile(rows.lengths, 0.1)
    weight = recent * np.sqrt(rows.lengths) + 20 * rare / rare.sum()
    return np.vstack([vectors, weight @ vectors / weight.sum()]).astype(np.float32)

"""The rating that an unknown user will give each item, which no single user vector can predict.

No one user vector can say. People choose items that suit them, so an item's ratings are higher than a
typical user's would be. And the trends would take every rating of a stranger for their very first.
"""

import numpy as np

from pipeline.data.log import Array
from pipeline.models.popularity import ages
from pipeline.models.temporalmf.ratings import Ratings

# In shares of the log: how fast a rating stops counting with its age, and with its user's age when made.
_HALF_LIFE, _USER_HALF_LIFE = 0.25, 0.1
_SHRINKAGE = 60.0


def newcomer_shifts(ratings: Ratings, expected: Array) -> Array:
    """Return how far recent newcomers rated each item above `expected`. The last entry is for UNKNOWN."""
    place = ages(ratings.time[::-1])[::-1]  # the share of ratings that came before
    joined = place[ratings.by_user.event[ratings.by_user.start[:-1]]]
    weight = np.exp2((place - 1) / _HALF_LIFE + (joined[ratings.user] - place) / _USER_HALF_LIFE)
    totals = np.bincount(ratings.item, weight)
    errors = ratings.spread * np.bincount(ratings.item, weight * ratings.value)
    errors += totals * (ratings.mean - expected)
    common = errors.sum() / totals.sum()
    return np.asarray(common + np.r_[(errors - common * totals) / (totals + _SHRINKAGE), 0], np.float32)

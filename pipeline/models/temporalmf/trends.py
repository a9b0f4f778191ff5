"""How everyone's ratings move with the user's age, the item's age and the date: three smooth curves."""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import SECOND, Array
from pipeline.kernels.threads import kernel
from pipeline.models.temporalmf.ratings import Ratings

_BINS = 24
_EACH_CURVE = np.arange(3)[:, None]
_FIRST_AGE = 30 * SECOND
# The prior's precision for a step from one bin to the next, in ratings.
_STIFFNESS = 3000.0


class Curves(NamedTuple):
    curves: Array  # 3 × bins
    dates: Array  # the edges of the date's bins
    user_first: Array
    item_first: Array

    def at(self, user_first: Array, item: Array, time: Array) -> Array:
        """Return the sum of the curves. Beyond the ages and dates that were seen, each stays level."""
        return np.asarray(self.curves[_EACH_CURVE, self.bins(user_first, item, time)].sum(axis=0))

    def bins(self, user_first: Array, item: Array, time: Array) -> Array:
        return _bins(self.dates, self.item_first, user_first, item.astype(np.int64), time)


class Trends:
    def __init__(self, ratings: Ratings) -> None:
        self.fitted = Curves(
            np.zeros((3, _BINS), dtype=np.float32),
            ratings.time[np.arange(1, _BINS) * len(ratings) // _BINS],
            ratings.first_times(ratings.by_user),
            ratings.first_times(ratings.by_item),
        )
        bins = self.fitted.bins(self.fitted.user_first[ratings.user], ratings.item, ratings.time)
        self.bins = [column[ratings.by_user.event] for column in bins]
        steps = np.diff(np.eye(_BINS), axis=0)
        self.penalty = _STIFFNESS * steps.T @ steps + np.eye(_BINS)
        self.counts = [np.bincount(column, minlength=_BINS) for column in self.bins]

    def refit(self, residual: Array) -> None:
        """Fit each curve in turn to the residuals, which are in order of user, and take it out of them."""
        for curve, column, counts in zip(self.fitted.curves, self.bins, self.counts, strict=True):
            slope = np.bincount(column, residual, _BINS) - self.penalty @ curve
            change = np.linalg.solve(np.diag(counts) + self.penalty, slope).astype(np.float32)
            curve += change
            residual -= change[column]


@kernel
def _bins(dates: Array, item_first: Array, user_first: Array, item: Array, time: Array) -> Array:
    bins = np.zeros((3, len(time)), dtype=np.uint8)
    for at in range(len(time)):
        # An item that was never rated has no age. Half a day stands for its first few ratings.
        item_age = 43_200 * SECOND if item[at] < 0 else time[at] - item_first[item[at]]
        user_age, by_user, by_item, by_date = time[at] - user_first[at], 0, 0, 0
        for edge in range(_BINS - 1):
            by_user += user_age >= _FIRST_AGE << edge
            by_item += item_age >= _FIRST_AGE << edge
            by_date += dates[edge] < time[at]
        bins[0, at], bins[1, at], bins[2, at] = by_user, by_item, by_date
    return bins

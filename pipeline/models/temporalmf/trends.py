"""How everyone's ratings move with the user's age, the item's age and the date: three smooth curves."""

import numpy as np

from pipeline.data.log import SECOND, Array
from pipeline.models.temporalmf.ratings import Ratings

_BINS = 24
_FIRST_AGE = 30 * SECOND
# The prior's precision for a step from one bin to the next, in ratings.
_STIFFNESS = 3000.0


class Trends:
    def __init__(self, ratings: Ratings) -> None:
        self.arrays = {
            "trends.curves": np.zeros((3, _BINS), dtype=np.float32),
            "trends.dates": ratings.time[np.arange(1, _BINS) * len(ratings) // _BINS],
            "trends.user_first": ratings.first_times(ratings.by_user),
            "trends.item_first": ratings.first_times(ratings.by_item),
        }
        user_first = self.arrays["trends.user_first"][ratings.user]
        bins = _bins(self.arrays, user_first, ratings.item, ratings.time)
        self.bins = [column[ratings.by_user.event] for column in bins]
        steps = np.diff(np.eye(_BINS), axis=0)
        self.penalty = _STIFFNESS * steps.T @ steps + np.eye(_BINS)
        self.counts = [np.bincount(column, minlength=_BINS) for column in self.bins]

    def refit(self, residual: Array) -> None:
        """Fit each curve in turn to the residuals, which are in order of user, and take it out of them."""
        for curve, column, counts in zip(self.arrays["trends.curves"], self.bins, self.counts, strict=True):
            slope = np.bincount(column, residual, _BINS) - self.penalty @ curve
            change = np.linalg.solve(np.diag(counts) + self.penalty, slope).astype(np.float32)
            curve += change
            residual -= change[column]


def trend_at(arrays: dict[str, Array], user_first: Array, item: Array, time: Array) -> Array:
    """Beyond the ages and dates that were seen, each curve stays level."""
    bins = _bins(arrays, user_first, item, time)
    return np.asarray(sum(curve[column] for curve, column in zip(arrays["trends.curves"], bins, strict=True)))


def _bins(arrays: dict[str, Array], user_first: Array, item: Array, time: Array) -> list[Array]:
    # An item that was never rated has no age. Half a day stands for its first few ratings.
    item_age = np.where(item < 0, 43_200 * SECOND, time - arrays["trends.item_first"][item])
    doublings = [
        np.frexp(age.clip(0).astype(np.float32) / _FIRST_AGE)[1] for age in (time - user_first, item_age)
    ]
    dates = np.searchsorted(arrays["trends.dates"], time)
    return [column.clip(0, _BINS - 1).astype(np.uint8) for column in (*doublings, dates)]

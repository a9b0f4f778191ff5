"""What a solver leaves behind, and the predictions that follow from it.

In units of the ratings' spread, a rating is its user's vector (bias, scale, taste) times its item's
(1, bias, traits), plus whichever of drift, trends and the local correction were fitted.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.models.base import Arrays
from pipeline.models.histories import Histories
from pipeline.models.temporalmf.ceiling import expected_rating
from pipeline.models.temporalmf.drift import TIME_SCALES, drift_at
from pipeline.models.temporalmf.features import activity, embedded
from pipeline.models.temporalmf.local import corrections
from pipeline.models.temporalmf.ratings import Ratings
from pipeline.models.temporalmf.rows import Rows
from pipeline.models.temporalmf.trends import trend_at

_RECENT_SHARE = 0.15
_MOST_MOOD_TIMES = 32


def solution_arrays(ratings: Ratings, users: Array, items: Array, covariance: Array, pull: Array) -> Arrays:
    """`covariance` is the prior's for a user's vector, and `pull` maps influencers' taste to its mean."""
    items = np.column_stack([np.ones(len(items)), items])
    return {
        "rating.mean_and_spread": np.array([ratings.mean, ratings.spread]),
        "rating.period": np.array(ratings.period),
        "user.vectors": _with_newcomer(users, ratings, ratings.by_user),
        "item.vectors": _with_newcomer(items, ratings, ratings.by_item),
        "user.covariance": covariance,
        "user.pull": pull,
        "user.trust": np.ones(len(users) + 1, dtype=np.float32),
        "item.trust": np.ones(len(items) + 1, dtype=np.float32),
    }


def _with_newcomer(vectors: Array, ratings: Ratings, rows: Rows) -> Array:
    """A last row, where UNKNOWN points: the mean over the ratings of those who were new most recently."""
    recent = rows.event[rows.start[:-1]] >= (1 - _RECENT_SHARE) * len(ratings)
    # The least rated steady that mean, and stand in if nobody is new.
    rare = rows.lengths <= np.quantile(rows.lengths, 0.1)
    weight = recent * np.sqrt(rows.lengths) + 20 * rare / rare.sum()
    return np.vstack([vectors, weight @ vectors / weight.sum()]).astype(np.float32)


@dataclass(frozen=True, eq=False)
class FoldedUser:
    """A user's vector after their fresh ratings, with all else held still."""

    vector: Array
    first_time: int
    mood: float  # what the fresh ratings share beyond that vector, over its variance
    mood_times: Array
    rated: Array
    residual: Array


class Solution:
    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.users, self.items = arrays["user.vectors"], arrays["item.vectors"]
        self.mean, self.spread = arrays["rating.mean_and_spread"]

    def user_vectors(self, histories: Histories) -> Array:
        vectors = self.users[histories.user]
        for row in np.flatnonzero(histories.changed):
            vectors[row] = self._folded(histories.take(np.array([row]))).vector
        return np.asarray(vectors)

    def predict(self, histories: Histories, row: Array, item: Array, time: Array) -> Array:
        """Users and items may be UNKNOWN."""
        arrays, user = self.arrays, histories.user[row]
        vectors, first, extra = self.users[user], self._first_times(user, time), np.zeros(len(row))
        if "local.start" in arrays:
            stored = arrays["local.start"], arrays["local.item"], arrays["local.residual"]
            extra = corrections(
                *stored, arrays["item.likeness"], user.astype(np.int64), item.astype(np.int64)
            )
        for changed in np.flatnonzero(histories.changed):
            at, folded = np.flatnonzero(row == changed), self._folded(histories.take(np.array([changed])))
            vectors[at], first[at] = folded.vector, folded.first_time
            extra[at] = folded.mood * self._mood_covariance(time[at], folded.mood_times)
            if "local.start" in arrays:
                own = np.array([0, len(folded.rated)]), folded.rated, folded.residual
                pairs = np.zeros(len(at), dtype=np.int64), item[at].astype(np.int64)
                extra[at] += corrections(*own, arrays["item.likeness"], *pairs)
        value = np.einsum("pk,pk->p", vectors, self._design(item, time)) + self._shift(
            user, first, item, time
        )
        value += extra
        if "ceiling" in arrays:
            noise = 1 / (arrays["user.trust"][user] * arrays["item.trust"][item])
            doubt = arrays["user.doubt"][user] + arrays["item.doubt"][item]
            value = expected_rating(arrays["ceiling"], value, noise + doubt)
        return np.asarray(self.mean + self.spread * value)

    def sources(self, history: Histories, targets: Array) -> tuple[Histories, Array, Array]:
        """Split one user's taste for `targets` by where it came from.

        Gives their ratings, each one's share (ratings × targets), and how a change in the prior's mean,
        which is how influencers act, would carry through (taste × targets).
        """
        rated = history.latest()
        design, trust = self.items[rated.item].astype(np.float64), self._trust(rated)
        covariance = self.arrays["user.covariance"]
        keeps = np.linalg.inv(np.eye(len(covariance)) + covariance @ (design.T * trust) @ design)
        reach = keeps[2:].T @ targets.T
        vector = self.user_vectors(history)[0]
        surprise = self._opinions(rated) - design[:, :2] @ vector[:2]
        return rated, (design * (trust * surprise)[:, None]) @ covariance @ reach, reach[2:]

    def _design(self, item: Array, time: Array) -> Array:
        design = self.items[item].astype(np.float64)
        design[:, 1] += drift_at(self.arrays, "item", item, time)
        return np.asarray(design)

    def _shift(self, user: Array, first: Array, item: Array, time: Array) -> Array:
        shift = drift_at(self.arrays, "user", user, time)
        return shift + trend_at(self.arrays, first, item, time) if "trends.curves" in self.arrays else shift

    def _first_times(self, user: Array, otherwise: Array) -> Array:
        if "trends.curves" not in self.arrays:
            return otherwise.copy()
        return np.where(user == UNKNOWN, otherwise, self.arrays["trends.user_first"][user])

    def _opinions(self, rated: Histories) -> Array:
        value = (rated.rating - self.mean) / self.spread
        if "ceiling" in self.arrays:
            threshold, _, typical = self.arrays["ceiling"]
            value[value > threshold] = typical
        return np.asarray(value)

    def _trust(self, rated: Histories) -> Array:
        own = self.arrays["user.trust"][rated.user[0]]
        return np.asarray(own * self.arrays["item.trust"][rated.item], dtype=np.float64)

    def _mood_covariance(self, time: Array, mood_times: Array) -> Array:
        """Between a user's drift at each time and its mean over `mood_times`."""
        if "user.drift.variance" not in self.arrays or not len(mood_times):
            return np.zeros(len(time))
        lapse = np.abs(time[:, None] - mood_times)[:, :, None] / TIME_SCALES["user"]
        return np.asarray(np.exp(-lapse).mean(axis=1) @ self.arrays["user.drift.variance"])

    def _expected(self, history: Histories) -> Array:
        """The prior's mean for a user who was not trained on."""
        arrays, vector = self.arrays, self.users[UNKNOWN].astype(np.float64)
        if "user.regression" in arrays:
            period, items = arrays["rating.period"], np.unique(history.item)
            first, last = history.time[[0, -1], None].clip(*period)
            plain = activity(np.array([len(items)]), first, last, period[1])[0]
            embedding = embedded(arrays["item.projection"], items)
            plain = plain[: len(arrays["user.regression"]) - 1 - len(embedding)]  # none, if switched off
            expected = (
                np.r_[1, plain, embedding].clip(*arrays["user.feature_bounds"]) @ arrays["user.regression"]
            )
            vector = np.insert(expected, 1, 1.0)
        return np.asarray(vector)

    def _folded(self, history: Histories) -> FoldedUser:
        """One Gaussian update: older ratings say how firm the stored vector is, and fresh ones move it."""
        arrays, user, rated = self.arrays, history.user[0], history.latest()
        before = self._expected(history) if user == UNKNOWN else self.users[user]
        first = int(self._first_times(history.user, history.time[:1])[0])
        count, fresh_times = len(rated.item), rated.time[rated.fresh]
        mood_times = fresh_times[:: len(fresh_times) // _MOST_MOOD_TIMES + 1]
        mood_variance = self._mood_covariance(mood_times, mood_times).sum() / max(len(mood_times), 1)

        design = np.column_stack([self._design(rated.item, rated.time), rated.fresh])
        residual = self._opinions(rated) - design[:, :-1] @ before
        residual -= self._shift(np.full(count, user), np.full(count, first), rated.item, rated.time)
        covariance = np.pad(arrays["user.covariance"], (0, 1))
        covariance[-1, -1] = mood_variance
        weighted = design.T * self._trust(rated)
        firmness = np.eye(len(covariance)) + covariance @ weighted @ design
        change = np.linalg.solve(firmness, covariance @ weighted @ (residual * rated.fresh))
        left = (residual - design @ change).astype(np.float32)
        mood = change[-1] / mood_variance if mood_variance else 0.0
        return FoldedUser(before + change[:-1], first, mood, mood_times, rated.item.astype(np.uint32), left)

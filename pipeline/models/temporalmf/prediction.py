"""The ratings and scores that follow from a `Solution`, also for users with fresh events."""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.models.histories import Histories
from pipeline.models.temporalmf.ceiling import expected_rating
from pipeline.models.temporalmf.drift import TIME_SCALES, drift_at
from pipeline.models.temporalmf.features import activity, embedded
from pipeline.models.temporalmf.fold_in import mood_covariances, update_vectors
from pipeline.models.temporalmf.local import Residuals, corrections
from pipeline.models.temporalmf.solution import Solution


class Folded(NamedTuple):
    """Users after their fresh ratings, with all else held still."""

    vectors: Array
    mood: Array  # the shift that a row's fresh ratings have in common beyond its vector, over its variance
    rated: Histories
    residual: Array  # for each event of `rated`


class Predictor:
    def __init__(self, solution: Solution) -> None:
        self.solution, self.user, self.item = solution, solution.user, solution.item
        self.mean, self.spread = solution.rating.mean_and_spread
        drift = self.user.drift
        self._moods = TIME_SCALES["user"], drift.variance if drift else np.zeros(len(TIME_SCALES["user"]))

    def user_vectors(self, histories: Histories) -> Array:
        if histories.changed.all():
            return self._folded(histories).vectors
        vectors: Array = self.user.vectors[histories.user]
        if len(changed := np.flatnonzero(histories.changed)):
            vectors[changed] = self._folded(histories.take(changed)).vectors
        return vectors

    def predict(self, histories: Histories, row: Array, item: Array, time: Array) -> Array:
        """Return the predicted rating of each pair. Rows may be empty, and items UNKNOWN."""
        user, ceiling = histories.user[row], self.solution.ceiling
        vectors, first = self.user.vectors[user], self._first_times(user, time)
        extra = self._corrections(self.solution.local, user, item)
        if len(changed := np.flatnonzero(histories.changed)):
            theirs, at = histories.take(changed), np.flatnonzero(histories.changed[row])
            folded, place = self._folded(theirs), np.searchsorted(changed, row[at])
            rated = folded.rated
            vectors[at] = folded.vectors[place]
            first[at] = self._first_times(theirs.user, theirs.time[theirs.start[:-1]])[place]
            shared = mood_covariances(rated.start, rated.time, rated.fresh, *self._moods, place, time[at])
            own = Residuals(rated.start, rated.item.astype(np.uint32), folded.residual)
            extra[at] = folded.mood[place] * shared + self._corrections(own, place, item[at])
        design = self.item.vectors[item].astype(np.float64)
        design[:, 1] += drift_at(self.item.drift, "item", item, time)
        value = np.einsum("pk,pk->p", vectors, design) + self._shift(user, first, item, time) + extra
        if ceiling is not None:
            assert self.user.doubt is not None and self.item.doubt is not None
            noise = 1 / (self.user.trust[user] * self.item.trust[item])
            value = expected_rating(ceiling, value, noise + self.user.doubt[user] + self.item.doubt[item])
        shift = np.where(histories.lengths[row] == 0, self.solution.newcomer.shift[item], 0)
        return np.asarray(self.mean + self.spread * value + shift)

    def contributions(self, history: Histories, items: Array) -> tuple[Histories, Array]:
        """Return one user's ratings, and what each adds to the scores of `items`.

        A last row holds what the user's influencers add.
        """
        rated, user, covariance = history.latest(), history.user[0], self.user.covariance
        design, trust = self.item.vectors[rated.item].astype(np.float64), self._trust(rated)
        keeps = np.linalg.inv(np.eye(len(covariance)) + covariance @ (design.T * trust) @ design)
        reach = keeps[2:].T @ self.item.vectors[items, 2:].T
        surprise = self._latent_ratings(rated) - design[:, :2] @ self.user_vectors(history)[0, :2]
        network = self.user.network
        edges = slice(0) if user == UNKNOWN else slice(*network.indptr[user : user + 2])
        pulled = network.data[edges] @ self.user.vectors[network.indices[edges], 2:] @ self.user.pull
        own = (design * (trust * surprise)[:, None]) @ covariance @ reach
        return rated, np.vstack([own, pulled @ reach[2:]])

    def _corrections(self, residuals: Residuals | None, row: Array, item: Array) -> Array:
        if self.solution.local is None or residuals is None or self.item.likeness is None:
            return np.zeros(len(row))
        return corrections(*residuals, self.item.likeness, row.astype(np.int64), item.astype(np.int64))

    def _shift(self, user: Array, first: Array, item: Array, time: Array) -> Array:
        shift, trends = drift_at(self.user.drift, "user", user, time), self.solution.trends
        return shift + trends.at(first, item, time) if trends else shift

    def _first_times(self, user: Array, otherwise: Array) -> Array:
        trends = self.solution.trends
        return np.where(user == UNKNOWN, otherwise, trends.user_first[user]) if trends else otherwise.copy()

    def _latent_ratings(self, rated: Histories) -> Array:
        value = (rated.rating - self.mean) / self.spread
        if self.solution.ceiling is not None:
            threshold, _, typical = self.solution.ceiling
            value[value > threshold] = typical
        return np.asarray(value)

    def _trust(self, rated: Histories) -> Array:
        return np.asarray(self.user.trust[rated.user][rated.row] * self.item.trust[rated.item], np.float64)

    def _expected(self, histories: Histories) -> Array:
        """Return the prior's mean for users who were not trained on."""
        regression, bounds, projection = self.user.regression, self.user.feature_bounds, self.item.projection
        vectors = np.ones((len(histories), self.user.vectors.shape[1]))
        if regression is None or bounds is None or projection is None:
            return np.asarray(vectors * self.user.vectors[UNKNOWN])
        pairs = np.unique(histories.row.astype(np.int64) << 32 | histories.item)
        start, period = (
            np.searchsorted(pairs >> 32, np.arange(len(histories) + 1)),
            self.solution.rating.period,
        )
        first, last = histories.time[[histories.start[:-1], histories.start[1:] - 1]].clip(*period)
        plain = activity(start[1:] - start[:-1], first, last, period[1])
        plain = plain[:, : len(regression) - 1 - projection.shape[1]]  # none, if switched off
        features = np.hstack([vectors[:, :1], plain, embedded(projection, start, pairs & 0xFFFFFFFF)])
        expected = features.clip(*bounds) @ regression
        vectors[:, 0], vectors[:, 2:] = expected[:, 0], expected[:, 1:]
        return vectors

    def _folded(self, histories: Histories) -> Folded:
        """Update the users with their fresh ratings. No row may be empty."""
        rated, vectors = histories.latest(), self.user.vectors[histories.user]
        if len(new := np.flatnonzero(histories.user == UNKNOWN)):
            vectors[new] = self._expected(histories.take(new))
        first = self._first_times(histories.user, histories.time[histories.start[:-1]])[rated.row]
        value = self._latent_ratings(rated) - self._shift(
            rated.user[rated.row], first, rated.item, rated.time
        )
        events = rated.start, rated.item, rated.time, rated.fresh, value, self._trust(rated)
        items = self.item.vectors, drift_at(self.item.drift, "item", rated.item, rated.time)
        mood, residual = update_vectors(*events, *items, self.user.covariance, *self._moods, vectors)
        return Folded(vectors, mood, rated, residual)

"""Ratings from the neighbours in topic space (Eq. 8)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.config.dlda import DLDASettings
from pipeline.data.log import Array
from pipeline.kernels.order import grouped
from pipeline.kernels.threads import blocks, kernel
from pipeline.models.base import unit_rows
from pipeline.models.biases import Biases
from pipeline.models.histories import Histories

# Neighbours are sought among this many of the most active, which keeps the cost linear in the log.
POOL = 20_000
_QUERIES_PER_BLOCK = 64
_SHRINKAGE = 2.0
_CALIBRATING_USERS, _CALIBRATING_RATINGS = 1000, 10


@dataclass(frozen=True, eq=False)
class _Raters:
    """An index of ratings by user or by item: the pool's members on the other side, with their deviations."""

    start: Array
    member: Array
    deviation: Array

    @classmethod
    def of(cls, key: Array, keys: int, member: Array, deviation: Array) -> "_Raters":
        at = np.flatnonzero(member >= 0)
        start, at = grouped(key[at], at, keys)
        return cls(start, member[at], deviation[at])


class Neighbours:
    def __init__(
        self, settings: DLDASettings, biases: Biases, everyone: Histories, profiles: Array, item_topics: Array
    ) -> None:
        self._settings, self._biases, self._rated = settings, biases, everyone.latest()
        self._items = len(item_topics)
        self._by_users = settings.predict_from == "users"
        self._item_topics = item_topics
        activity = self._rated.lengths if self._by_users else np.bincount(self._rated.item, None, self._items)
        pool = np.sort(np.argsort(-activity, kind="stable")[: min(POOL, np.count_nonzero(activity))])
        self._pool = unit_rows((profiles if self._by_users else item_topics)[pool])
        self._place = np.full(len(activity) + 1, -1, np.int32)  # The last entry is for UNKNOWN.
        self._place[pool] = np.arange(len(pool))
        self._share = (
            self._calibrated(profiles) if settings.calibrate and settings.baseline == "biases" else 1.0
        )

    def predict(self, histories: Histories, profiles: Array, row: Array, item: Array) -> Array:
        rated = histories.latest()
        return np.asarray(
            self._baseline(rated, row, item) + self._share * self._offset(rated, profiles, row, item)
        )

    def _calibrated(self, profiles: Array) -> float:
        """Return the share of the deviation that best predicts some users' last ratings.

        The rest is noise.
        """
        users = np.flatnonzero(self._rated.lengths)
        users = users[:: -(-len(users) // _CALIBRATING_USERS)]
        rated = self._rated.take(users)
        last = rated.only(rated.start[rated.row + 1] - np.arange(len(rated.item)) <= _CALIBRATING_RATINGS)
        offset = self._offset(rated, profiles[users], last.row, last.item)
        error = last.rating - self._baseline(rated, last.row, last.item)
        return float(np.clip(offset @ error / (offset @ offset + 1e-9), 0, 1))

    def _offset(self, rated: Histories, profiles: Array, row: Array, item: Array) -> Array:
        if self._by_users:
            offset = self._offsets(profiles, self._place[rated.user], row, self._item_raters, item)
        else:
            deviation = rated.rating - self._baseline(rated, rated.row, rated.item)
            theirs = _Raters.of(rated.row, len(rated), self._place[rated.item], deviation)
            distinct, query = np.unique(item, return_inverse=True)
            offset = self._offsets(self._item_topics[distinct], self._place[distinct], query, theirs, row)
        return offset

    def _baseline(self, rated: Histories, row: Array, item: Array) -> Array:
        mean = self._biases.mean
        if self._settings.baseline == "biases":
            return np.asarray(mean + self._biases.of_users(rated)[row] + self._biases.items[item])
        if not self._by_users:
            return np.asarray(self._item_means[item])
        sums = np.bincount(rated.row, rated.rating, len(rated))
        return np.where(rated.lengths, sums / np.maximum(rated.lengths, 1), mean)[row]

    @cached_property
    def _item_means(self) -> Array:
        total, count = (np.bincount(self._rated.item, v, self._items) for v in (self._rated.rating, None))
        return np.where(count, total / count.clip(1), self._biases.mean)

    @cached_property
    def _item_raters(self) -> _Raters:
        rated = self._rated
        deviation = rated.rating - self._baseline(rated, rated.row, rated.item)
        return _Raters.of(rated.item, self._items, self._place[rated.row], deviation)

    def _offsets(self, vectors: Array, own_place: Array, query: Array, raters: _Raters, key: Array) -> Array:
        """Return for each pair the weighted mean deviation among the neighbours that have a rating for it."""
        offset = np.zeros(len(query))
        shrinkage = _SHRINKAGE if self._settings.baseline == "biases" else 0.0
        farthest = -min(self._settings.neighbours, len(self._pool))  # its place among rising similarities
        for block in blocks(len(vectors), _QUERIES_PER_BLOCK):
            similarity = unit_rows(vectors[block]) @ self._pool.T
            pooled = own_place[block] >= 0
            similarity[pooled, own_place[block][pooled]] = 0
            similarity *= similarity >= np.partition(similarity, farthest)[:, farthest, None]
            at = np.flatnonzero((block.start <= query) & (query < block.stop))
            lists = raters.start, raters.member, raters.deviation
            offset[at] = _weighted_means(similarity, query[at] - block.start, key[at], *lists, shrinkage)
        return offset


@kernel
def _weighted_means(
    similarity: Array,
    query: Array,
    key: Array,
    start: Array,
    member: Array,
    deviation: Array,
    shrinkage: float,
) -> Array:
    means = np.zeros(len(query))
    for pair in range(len(query)):
        total, weight = 0.0, shrinkage
        for at in range(start[key[pair]], start[key[pair] + 1]):
            total += similarity[query[pair], member[at]] * deviation[at]
            weight += similarity[query[pair], member[at]]
        if weight > 0:
            means[pair] = total / weight
    return means

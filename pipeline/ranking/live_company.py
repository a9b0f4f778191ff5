"""Who has had each item since the fit: the sum of their tastes, in the directions of who had what.

It places an item that the fit never saw, and notices when an old one finds another audience.
"""

import threading
from typing import NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.threads import inlined, kernel
from pipeline.ranking.counts import Counts
from pipeline.ranking.history import LAST, LASTING
from pipeline.ranking.state import State
from pipeline.ranking.timelines import Store, first_from, grown

_ITEMS_IN_TASTE, _MOST_STEPS = 32, 512
_SHRINKAGE = 5


class Sums(NamedTuple):
    row: Array  # per item: its row, or 0 while it has none
    tastes: Array  # rows × directions. Row 0 is for all items together.
    users: Array  # per row
    # Each user's arrivals since the fit, linked. A timeline would show later posts, and so depend on batches.
    latest: Array  # per user
    earlier: Array  # per arrival: the one before it, and the last before it with another time


class LiveCompany:
    def __init__(self, state: State, company: Array) -> None:
        self._state, self._company, self._lock = state, company, threading.Lock()
        self._taken, self._rows = state.fitted_ticks, 1
        none, tastes = np.zeros(0, np.int32), np.zeros((1, company.shape[1]))
        self._sums = Sums(none, tastes, np.zeros(1), none, np.zeros((2, 0), np.int32))

    def current(self) -> Sums:
        """As of the counts."""
        state, counts = self._state, self._state.counts
        with self._lock:
            more, sums = int(counts.arrivals[0]) - self._taken, self._sums
            if more:
                rows = min(self._rows + more, len(state.items) + 1)
                if rows > len(sums.users):
                    tastes = np.ascontiguousarray(grown(sums.tastes.T, rows).T)
                    sums = sums._replace(tastes=tastes, users=grown(sums.users, rows))
                self._sums = sums = sums._replace(
                    row=grown(sums.row, len(state.items)),
                    latest=grown(sums.latest, len(state.users), UNKNOWN),
                    earlier=grown(sums.earlier, self._taken + more - state.fitted_ticks),
                )
                fit = state.fitted_ticks, int(state.log.time[-1])
                self._rows = _add(
                    sums, counts, state.store.arrays, self._company, *fit, self._taken, self._rows
                )
                self._taken += more
            return sums


@kernel
def _add(
    sums: Sums, counts: Counts, store: Store, company: Array, fitted: int, end: int, first: int, rows: int
) -> int:
    """Take in the arrivals from `first` on, and return how many rows are then in use."""
    taste = np.zeros(company.shape[1], np.float32)
    items, times = np.empty(_MOST_STEPS, np.int32), np.empty(_MOST_STEPS, np.int64)
    count = 0
    for arrival in range(first, counts.arrivals[0]):
        user, item = counts.arrival_user[arrival], counts.arrival_item[arrival]
        time, previous = counts.arrival_time[arrival], np.int64(sums.latest[user])
        is_tied = previous != UNKNOWN and counts.arrival_time[previous] == time
        sums.latest[user], sums.earlier[0, arrival - fitted] = arrival, previous
        sums.earlier[1, arrival - fitted] = sums.earlier[1, previous - fitted] if is_tied else previous
        if not (is_tied and first <= previous == arrival - 1):  # A basket's items share one taste.
            count, steps, previous = 0, 0, np.int64(sums.earlier[1, arrival - fitted])
            while previous != UNKNOWN and steps < _MOST_STEPS and not _enough(times, count):
                if counts.arrival_time[previous] < time:
                    items[count], times[count] = counts.arrival_item[previous], counts.arrival_time[previous]
                    count += 1
                previous, steps = np.int64(sums.earlier[0, previous - fitted]), steps + 1
            start = store.start[user]
            at = first_from(store.time, start, start + store.length[user], min(time, end + 1))
            while at > start and count < _MOST_STEPS and not _enough(times, count):
                at -= 1
                if store.weight[at] > 0 and not store.fresh[at]:
                    items[count], times[count] = store.item[at], store.time[at]
                    count += 1
            count -= _enough(times, count)
            _taste(company, items[:count], times, taste)
        # Coming back for an item adds nothing, so one account cannot decide its company.
        if taste.any() and item not in items[:count]:
            if not sums.row[item]:
                sums.row[item], rows = rows, rows + 1
            for row in (0, np.int64(sums.row[item])):
                sums.users[row] += 1
                for k in range(len(taste)):
                    sums.tastes[row, k] += taste[k]
    return rows


@inlined
def _enough(times: Array, count: int) -> bool:
    """Whether the last is one too many. Ties are all in or all out."""
    return bool(count > _ITEMS_IN_TASTE and times[count - 1] != times[count - 2])


@inlined
def _taste(company: Array, items: Array, times: Array, taste: Array) -> None:
    """A unit vector for these items, the latest first. It is 0 if the fit knew none of them."""
    for k in range(len(taste)):
        taste[k] = 0
    later = 0
    for at in range(len(items)):
        later = later if times[at] == times[later] else at
        if items[at] < len(company):
            for k in range(len(taste)):
                taste[k] += company[items[at], k] / np.float32(later + 3)
    _normalise(taste)


@inlined
def _normalise(vector: Array) -> None:
    length = np.float32(0)
    for value in vector:
        length += value * value
    for k in range(len(vector) if length else 0):
        vector[k] /= np.sqrt(length)


@kernel
def company_now(sums: Sums, company: Array, item: Array, shares: Array, chosen: Array, table: Array) -> None:
    """How much more each candidate's users resemble this one than all users do: lately, and lastingly."""
    if not sums.users[0]:
        return
    size, mean = company.shape[1], sums.tastes[0] / sums.users[0]
    blends, vector = np.zeros((2, size), np.float32), np.empty(size, np.float32)
    for event in np.flatnonzero(shares[:, LAST]):
        row = sums.row[item[event]] if item[event] < len(sums.row) else 0
        for k in range(size):
            if item[event] < len(company):
                vector[k] = company[item[event], k]
            else:
                vector[k] = sums.tastes[row, k] - sums.users[row] * mean[k] if row else 0
        if item[event] >= len(company):
            _normalise(vector)
        for k in range(size):
            blends[0, k] += shares[event, LAST] * vector[k]
            blends[1, k] += shares[event, LASTING] * vector[k]
    for column in range(2):
        blend = blends[column]
        _normalise(blend)
        usual = np.sum(blend * mean)
        for at in range(len(chosen)):
            row = sums.row[chosen[at]] if chosen[at] < len(sums.row) else 0
            if row:
                total = 0.0
                for k in range(size):
                    total += blend[k] * sums.tastes[row, k]
                table[column, at] = (total - sums.users[row] * usual) / (sums.users[row] + _SHRINKAGE)

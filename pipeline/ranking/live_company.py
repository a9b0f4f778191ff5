"""Who has had each item lately: the sum of their tastes, as vectors of the items that they had before.

It places an item that the fit never saw, and notices when an old one finds another audience.
"""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.simd import LANES, add, dot, load, multiply, spread, store
from pipeline.kernels.threads import inlined, kernel
from pipeline.ranking.arrivals import (
    SHRINK,
    ArrivalSums,
    Asked,
    Clock,
    ends_an_era,
    had_before,
    next_weight,
    weight_of,
)
from pipeline.ranking.counts import Counts
from pipeline.ranking.history import LAST, LASTING
from pipeline.ranking.state import State
from pipeline.ranking.timelines import Store, grown

_ITEMS_IN_TASTE, _WITH_TIES = 32, 256
_SHORTEST_HALF_LIFE = 10_000
_SHRINKAGE = np.float32(5)
_FADED = 1e-6  # of all users together. Far below it, dividing by them would overflow.


class Sums(NamedTuple):
    row: Array  # per item: its row, or 0 while it has none
    rows: Array  # one number
    tastes: Array  # rows × directions. Row 0 is for all items together.
    users: Array  # per row


class LiveCompany(ArrivalSums):
    def __init__(self, state: State, vectors: Array) -> None:
        """`vectors` are those of the log's items, at unit length and `in_lanes`."""
        super().__init__(state, max(_SHORTEST_HALF_LIFE, state.fitted_ticks // 128))
        self._vectors, tastes = vectors, np.zeros((1, vectors.shape[1]), np.float32)
        self._sums = Sums(np.zeros(0, np.int32), np.ones(1, np.int64), tastes, np.zeros(1, np.float32))

    def _make_room(self, more: int) -> None:
        (row, rows, tastes, users), items = self._sums, len(self._state.items)
        users = grown(users, min(rows[0] + more, items + 1))
        if len(users) > len(tastes):
            tastes = np.pad(tastes, ((0, len(users) - len(tastes)), (0, 0)))
        self._sums = Sums(grown(row, items), rows, tastes, users)

    def _run(self, asked: Asked, column: int) -> None:
        log = self._state.counts, self._state.store.arrays, self._clock
        _run(self._sums, self._vectors, *log, self._taken, asked, column)


@kernel
def _run(
    sums: Sums,
    vectors: Array,
    counts: Counts,
    log: Store,
    clock: Clock,
    taken: int,
    asked: Asked,
    column: int,
) -> None:
    items, later = np.empty(_WITH_TIES, np.int32), np.empty(_WITH_TIES, np.int32)
    weights, blends = np.empty(_WITH_TIES, np.float32), np.empty((4, vectors.shape[1]), np.float32)
    for row in range(len(asked.arrivals) + 1):
        due = asked.arrivals[row] if row < len(asked.arrivals) else counts.arrivals[0]
        for arrival in range(taken, due):
            weight = next_weight(clock, counts, arrival)
            count = had_before(counts, log, clock, arrival, _ITEMS_IN_TASTE, items, later)
            if _taste(vectors, items[:count], later, weights, blends[0]):
                _add(sums, counts.arrival_item[arrival], blends[0], weight)
            if ends_an_era(clock, arrival):
                sums.tastes[:] *= SHRINK
                sums.users[:] *= SHRINK
        taken = due
        if row < len(asked.arrivals) and sums.users[0] > _FADED:
            at = slice(asked.start[row], asked.start[row + 1])
            _blend(sums, vectors, asked.item[at], asked.shares[at], blends)
            doubt = _SHRINKAGE * weight_of(clock, due)
            _resemblance(sums, blends, doubt, asked.candidates[row], asked.table[row, column:])


@inlined
def _taste(vectors: Array, items: Array, later: Array, weights: Array, taste: Array) -> bool:
    """A unit vector for these items, unless the fit knew none of them."""
    known, width = 0, len(taste)
    for at in range(len(items)):
        items[known], weights[known] = items[at], 1 / np.float32(later[at] + 3)
        known += items[at] < len(vectors)
    for k in range(0, width, LANES):
        lanes = spread(0)
        for at in range(known):
            lanes = add(lanes, multiply(spread(weights[at]), load(vectors, np.int64(items[at]) * width + k)))
        store(taste, k, lanes)
    return _normalise(taste)


@inlined
def _add(sums: Sums, item: int, taste: Array, weight: np.float32) -> None:
    if not sums.row[item]:
        sums.row[item] = sums.rows[0]
        sums.rows[0] += 1
    for row in (0, np.int64(sums.row[item])):
        sums.users[row] += weight
        _add_to(sums.tastes[row], weight, taste)


@inlined
def _blend(sums: Sums, vectors: Array, item: Array, shares: Array, blends: Array) -> None:
    """Rows 0 and 1 become the user's taste, lately and lastingly, and row 2 everyone's."""
    mean, spare = blends[2], blends[3]
    blends[:] = 0
    _add_to(mean, 1 / sums.users[0], sums.tastes[0])
    for event in range(len(item)):
        if not shares[event, LAST]:
            continue
        if item[event] < len(vectors):
            vector = vectors[item[event]]
        elif item[event] < len(sums.row) and sums.row[item[event]]:
            row, vector = sums.row[item[event]], spare
            for k in range(len(spare)):
                spare[k] = sums.tastes[row, k] - sums.users[row] * mean[k]
            _normalise(spare)
        else:
            continue
        _add_to(blends[0], shares[event, LAST], vector)
        _add_to(blends[1], shares[event, LASTING], vector)
    _normalise(blends[0])
    _normalise(blends[1])


@inlined
def _resemblance(sums: Sums, blends: Array, doubt: np.float32, candidates: Array, table: Array) -> None:
    """How much more each candidate's users resemble this one than all users do."""
    width = blends.shape[1]
    for column in range(2):
        usual = dot(blends, column * width, blends, 2 * width, width)
        for at, item in enumerate(candidates):
            row = np.int64(sums.row[item]) if UNKNOWN < item < len(sums.row) else 0
            if row:
                total = dot(blends, column * width, sums.tastes, row * width, width)
                table[column, at] = (total - sums.users[row] * usual) / (sums.users[row] + doubt)


@inlined
def _add_to(sums: Array, weight: np.float32, vector: Array) -> None:
    for k in range(0, len(sums), LANES):
        store(sums, k, add(load(sums, k), multiply(spread(weight), load(vector, k))))


@inlined
def _normalise(vector: Array) -> bool:
    length = np.sqrt(dot(vector, 0, vector, 0, len(vector)))
    for k in range(0, len(vector) if length else 0, LANES):
        store(vector, k, multiply(spread(1 / length), load(vector, k)))
    return bool(length)

"""How much more often than by chance one item has lately come after another, over all users."""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.logarithm import log_in_place
from pipeline.kernels.threads import inlined, kernel, subroutine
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
from pipeline.ranking.history import LAST
from pipeline.ranking.state import State
from pipeline.ranking.timelines import Store, first_from, grown

_HALF_LIFE = 8000
_REACH, _WITH_TIES = 16, 32
# Pairs share cells, but few are recent enough to matter. The golden ratio spreads the sources evenly.
_CELLS = 1 << 22
_STRIDE = round(_CELLS * (5**0.5 - 1) / 2)
_CLOSENESS = np.arange(1, _WITH_TIES + 1, dtype=np.float32) ** np.float32(-0.5)


class Sums(NamedTuple):
    pairs: Array
    ends: Array  # 2 × items: their sums by source, and by target
    total: Array  # one number


class LivePairs(ArrivalSums):
    def __init__(self, state: State) -> None:
        super().__init__(state, _HALF_LIFE)
        self._sums = Sums(np.zeros(_CELLS, np.float32), np.zeros((2, 0), np.float32), np.zeros(1))

    def _make_room(self, more: int) -> None:
        self._sums = self._sums._replace(ends=grown(self._sums.ends, len(self._state.items)))

    def _run(self, asked: Asked, column: int) -> None:
        _run(
            self._sums, self._state.counts, self._state.store.arrays, self._clock, self._taken, asked, column
        )


@kernel
def _run(sums: Sums, counts: Counts, log: Store, clock: Clock, taken: int, asked: Asked, column: int) -> None:
    items, later = np.empty(_WITH_TIES, np.int32), np.empty(_WITH_TIES, np.int32)
    for row in range(len(asked.arrivals) + 1):
        due = asked.arrivals[row] if row < len(asked.arrivals) else counts.arrivals[0]
        for arrival in range(taken, due):
            target, weight = counts.arrival_item[arrival], next_weight(clock, counts, arrival)
            for at in range(had_before(counts, log, clock, arrival, _REACH, items, later)):
                more = weight * _CLOSENESS[later[at]]
                sums.pairs[_cell(items[at], target)] += more
                sums.ends[0, items[at]] += more
                sums.ends[1, target] += more
                sums.total[0] += more
            if ends_an_era(clock, arrival):
                sums.pairs[:] *= SHRINK
                sums.ends[:] *= SHRINK
                sums.total[:] *= SHRINK
        taken = due
        if row < len(asked.arrivals) and asked.is_next[row]:  # They are too brief to tell anything of later.
            count = _sources(asked, row, items, later)
            candidates, table = asked.candidates[row], asked.table[row, column:]
            _lifts(sums, items[:count], later[:count], weight_of(clock, due), candidates, table)


@inlined
def _cell(source: int, target: int) -> np.uint64:
    return np.uint64((np.int64(source) * _STRIDE + target) & (_CELLS - 1))


@inlined
def _sources(asked: Asked, row: int, items: Array, later: Array) -> int:
    """As `had_before`, for a question."""
    first, high, count = asked.start[row], asked.start[row + 1], 0
    while first < high and count < _REACH:
        low, tied = first_from(asked.time, first, high, asked.time[high - 1]), count
        for at in range(low, high):
            if asked.shares[at, LAST]:
                if count == len(items):
                    return tied
                items[count], later[count] = asked.item[at], tied
                count += 1
        high = low
    return count


@subroutine
def _lifts(
    sums: Sums, items: Array, later: Array, doubt: np.float32, candidates: Array, table: Array
) -> None:
    """The mean log lift after the user's last item, and after their last few."""
    known, size = sums.ends.shape[1], np.count_nonzero(candidates != UNKNOWN)
    share, lift = np.empty(size, np.float32), np.empty(size, np.float32)
    for at in range(size):
        share[at] = sums.ends[1, candidates[at]] / sums.total[0] if candidates[at] < known else 0
    last, closeness = np.float32(np.count_nonzero(later == 0)), _CLOSENESS[later].sum()
    for source, behind in zip(items, later):  # noqa: B905  Numba has no `strict`.
        if source >= known or not sums.ends[0, source]:
            continue
        for at in range(size):
            lift[at] = sums.pairs[_cell(source, candidates[at])]
        followers = sums.ends[0, source]
        for at in range(size):
            lift[at] = (lift[at] + doubt) / (followers * share[at] + doubt)
        log_in_place(lift)
        for column, weight in enumerate((np.float32(behind == 0) / last, _CLOSENESS[behind] / closeness)):
            for at in range(size if weight else 0):
                table[column, at] += weight * lift[at]

"""How much more often than by chance one item has lately come after another, over all users."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.arrays import first_from, grown
from pipeline.kernels.logarithm import log_in_place
from pipeline.kernels.threads import inlined, kernel, subroutine
from pipeline.ranking.component import Component
from pipeline.ranking.queries import Queries
from pipeline.ranking.state.interactions import Interactions
from pipeline.ranking.state.state import State
from pipeline.ranking.state.timelines import Store
from pipeline.ranking.statistics.running_sums import (
    SHRINK,
    Decay,
    RunningSums,
    ends_an_era,
    items_before,
    take_next,
    weight_of,
)

_HALF_LIFE = 8000
_REACH, _WITH_TIES = 16, 32
# Pairs share cells, but few are recent enough to matter. The golden ratio spreads the sources evenly.
_CELLS = 1 << 22
_STRIDE = round(_CELLS * (5**0.5 - 1) / 2)
_CLOSENESS = np.arange(1, _WITH_TIES + 1, dtype=np.float32) ** np.float32(-0.5)


class _Sums(NamedTuple):
    pairs: Array
    ends: Array  # 2 × items: the pairs' sums by source, and by target
    total: Array  # one number


class PairLift(RunningSums):
    """Its scores are an item's mean log lift after the user's last item, and after their last few.

    Only queries for the next item get them, as the sums fade too fast to tell anything of later.
    """

    name = "pair_lift"

    def __init__(self, state: State, needed: Mapping[type, Component], threads: int) -> None:
        super().__init__(state, needed, threads)
        self._sums = _Sums(np.zeros(_CELLS, np.float32), np.zeros((2, 0), np.float32), np.zeros(1))

    @property
    def half_life(self) -> int:
        return _HALF_LIFE

    def take_interactions(self, until: int) -> None:
        _take(*self._arguments(until), until)

    def write_scores(self, queries: Queries, items: Array, out: Array) -> None:
        timelines, due = queries.timelines, queries.moments.interactions
        own = timelines.start, timelines.item, timelines.time, queries.history.weights.last
        _score(*self._arguments(due[-1]), due, queries.is_next, *own, items, out)

    def _arguments(self, until: int) -> tuple[_Sums, Interactions, Store, Decay]:
        if until > self.decay.taken[0]:
            self._sums = self._sums._replace(ends=grown(self._sums.ends, len(self.state.items)))
        return self._sums, self.state.interactions, self.state.store.arrays, self.decay


@inlined
def _cell(source: int, target: int) -> np.uint64:
    return np.uint64((np.int64(source) * _STRIDE + target) & (_CELLS - 1))


@kernel
def _take(sums: _Sums, log: Interactions, timelines: Store, decay: Decay, until: int) -> None:
    items, later = np.empty(_WITH_TIES, np.int32), np.empty(_WITH_TIES, np.int32)
    for interaction in range(decay.taken[0], until):
        target, weight = log.item[interaction], take_next(decay, log)
        for at in range(items_before(log, timelines, interaction, _REACH, items, later)):
            more = weight * _CLOSENESS[later[at]]
            sums.pairs[_cell(items[at], target)] += more
            sums.ends[0, items[at]] += more
            sums.ends[1, target] += more
            sums.total[0] += more
        if ends_an_era(decay, interaction):
            sums.pairs[:] *= SHRINK
            sums.ends[:] *= SHRINK
            sums.total[:] *= SHRINK


@kernel
def _score(
    sums: _Sums,
    log: Interactions,
    timelines: Store,
    decay: Decay,
    due: Array,
    is_next: Array,
    start: Array,
    own: Array,
    time: Array,
    weight: Array,
    items: Array,
    out: Array,
) -> None:
    sources, later = np.empty(_WITH_TIES, np.int32), np.empty(_WITH_TIES, np.int32)
    for query in range(len(due)):
        _take(sums, log, timelines, decay, due[query])
        if is_next[query]:
            at = slice(start[query], start[query + 1])
            count, shrinkage = (
                _last_items(own[at], time[at], weight[at], sources, later),
                weight_of(decay, due[query]),
            )
            _lifts(
                sums, sources[:count], later[:count], shrinkage, items[query], out[0, query], out[1, query]
            )


@inlined
def _last_items(own: Array, time: Array, weight: Array, items: Array, later: Array) -> int:
    """Do for a query's own events what `items_before` does for an interaction."""
    high, count = len(own), 0
    while high and count < _REACH:
        low, tied = first_from(time, 0, high, time[high - 1]), count
        for at in range(low, high):
            if weight[at]:
                if count == len(items):
                    return tied
                items[count], later[count] = own[at], tied
                count += 1
        high = low
    return count


@subroutine
def _lifts(
    sums: _Sums, sources: Array, later: Array, shrinkage: np.float32, items: Array, last: Array, recent: Array
) -> None:
    known, size = sums.ends.shape[1], np.count_nonzero(items != UNKNOWN)
    share, lift = np.empty(size, np.float32), np.empty(size, np.float32)
    for at in range(size):
        share[at] = sums.ends[1, items[at]] / sums.total[0] if items[at] < known else 0
    last_sources, closeness = np.float32(np.count_nonzero(later == 0)), _CLOSENESS[later].sum()
    for source, behind in zip(sources, later):  # noqa: B905  Numba has no `strict`.
        if source >= known or not sums.ends[0, source]:
            continue
        for at in range(size):
            lift[at] = sums.pairs[_cell(source, items[at])]
        followers = sums.ends[0, source]
        for at in range(size):
            lift[at] = (lift[at] + shrinkage) / (followers * share[at] + shrinkage)
        log_in_place(lift)
        in_last, in_recent = np.float32(behind == 0) / last_sources, _CLOSENESS[behind] / closeness
        for at in range(size):
            last[at] += in_last * lift[at]
            recent[at] += in_recent * lift[at]

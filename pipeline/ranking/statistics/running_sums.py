"""What the decayed sums over the latest interactions have in common."""

import threading
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pipeline.data.log import Array
from pipeline.kernels.arrays import first_from
from pipeline.kernels.threads import inlined
from pipeline.ranking.component import Component, Statistic
from pipeline.ranking.queries import Queries
from pipeline.ranking.state.interactions import Interactions
from pipeline.ranking.state.state import State
from pipeline.ranking.state.timelines import Store

_BEFORE_THE_FIT = 30_000  # Sums start so many interactions back. That is quick, so no model stores them.
_ERA = 16  # half-lives
SHRINK = np.float32(2.0**-_ERA)


class Decay(NamedTuple):
    """It is measured in interactions. Weights grow with time, and all sums `SHRINK` when an era ends."""

    first: int
    half_life: int
    taken: Array  # one number: the first interaction that the sums lack
    tied: Array  # one number: the first of the latest interactions that share a time


class RunningSums(Statistic):
    """Sums that only move forward, so a replay must bring its queries in order of time.

    They are the same however events were cut into batches.
    """

    def __init__(self, state: State, needed: Mapping[type, Component], threads: int) -> None:
        super().__init__(state, needed, threads)
        self._lock = threading.Lock()

    @property
    def half_life(self) -> int:
        raise NotImplementedError

    def take_interactions(self, until: int) -> None:
        """Add to the sums the interactions from `decay.taken` up to `until`."""
        raise NotImplementedError

    def write_scores(self, queries: Queries, items: Array, out: Array) -> None:
        """Score each query's `items` into `out`, first taking the interactions up to its moment."""
        raise NotImplementedError

    @cached_property
    def decay(self) -> Decay:
        time = self.state.interactions.time[: self.state.fitted_interactions]
        cut = time[:-_BEFORE_THE_FIT][-1:]
        first = int(np.searchsorted(time, cut[0], side="right")) if len(cut) else 0
        return Decay(first, self.half_life, np.array([first]), np.array([first]))

    def follow_events(self) -> None:
        self.take_interactions(self.state.interactions.size[0])

    def score(self, queries: Queries, items: Array, out: Array) -> None:
        """Write two scores of `items` (queries × items) into `out`, as of each query's moment."""
        with self._lock:
            if self.decay.taken[0] < queries.moments.interactions[-1]:
                self.write_scores(queries, items, out)
                return
        self.write_scores(queries, items, out)  # The sums hold still, so threads need not take turns.


@inlined
def ends_an_era(decay: Decay, interaction: int) -> bool:
    return (interaction + 1 - decay.first) % (_ERA * decay.half_life) == 0


@inlined
def weight_of(decay: Decay, interaction: int) -> np.float32:
    return np.float32(np.exp2((interaction - decay.first) % (_ERA * decay.half_life) / decay.half_life))


@inlined
def take_next(decay: Decay, log: Interactions) -> np.float32:
    """Count the next interaction as taken, and return its weight. Those that tie in time weigh the same."""
    at = decay.taken[0]
    if log.time[at] != log.time[decay.tied[0]]:
        decay.tied[0] = at
    decay.taken[0] += 1
    return np.float32(weight_of(decay, at) * np.exp2((decay.tied[0] - at) / decay.half_life))


@inlined
def items_before(
    log: Interactions, store: Store, interaction: int, most: int, items: Array, later: Array
) -> int:
    """Fill in the user's `most` last items before an interaction, and how many came later than each.

    Ties are all in, or all out where `items` has no room. Returns the count, which is 0 for an item that the
    user comes back to, so that one account cannot decide what goes with it.
    """
    user, item, time, events = (
        log.user[interaction],
        log.item[interaction],
        log.time[interaction],
        store.events,
    )
    first, is_live = store.start[user], interaction >= len(log.fitted)
    low = own = first_from(events.time, first, first + store.length[user], time)
    while is_live and (events.item[own] != item or events.weight[own] <= 0):
        own += 1
    # What was posted late is in the timeline by now, but was not known then.
    serial = store.serial[own] if is_live else 0
    count = tied = 0
    for place in range(low - 1, first - 1, -1):
        at = np.uint64(place)
        if events.weight[at] <= 0 or store.serial[at] > serial:
            continue
        if events.time[at] != time:
            tied, time = count, events.time[at]
        if tied >= most or count == len(items):
            return tied
        if events.item[at] == item:
            return 0
        items[np.uint64(count)], later[np.uint64(count)] = events.item[at], tied
        count += 1
    return count

"""What sums over the latest arrivals share. An arrival is a user coming to an item, at most once a day."""

import threading
from typing import NamedTuple

import numpy as np

from pipeline.data.log import Array
from pipeline.kernels.threads import inlined
from pipeline.ranking.counts import Counts
from pipeline.ranking.state import State
from pipeline.ranking.timelines import Store, first_from

_BEFORE_THE_FIT = 30_000  # Sums start so many arrivals back. That is quick, so no model stores them.
_ERA = 16  # half-lives
SHRINK = np.float32(2.0**-_ERA)


class Asked(NamedTuple):
    """Row r's events are start[r]:start[r + 1]."""

    start: Array
    item: Array
    time: Array
    shares: Array
    is_next: Array
    arrivals: Array  # per row: how many there were at its moment. They never fall.
    candidates: Array  # rows × items, and then UNKNOWN
    table: Array  # rows × features × candidates

    @classmethod
    def nothing(cls) -> "Asked":
        kinds = [(1, np.int64), (1, np.int32), (1, np.int64), (2, np.float32), (1, bool), (1, np.int64)]
        return cls(*(np.zeros((0,) * axes, kind) for axes, kind in [*kinds, (2, np.int32), (3, np.float32)]))


class Clock(NamedTuple):
    """In arrivals. Weights grow with time, and all sums `SHRINK` when an era ends."""

    first: int
    fitted: int
    half_life: int
    tied: Array  # one number: the first of the latest arrivals that share a time


class ArrivalSums:
    """They follow the counts, and are the same however events were cut into batches."""

    def __init__(self, state: State, half_life: int) -> None:
        self._state, self._lock = state, threading.Lock()
        time = state.counts.arrival_time[: state.fitted_ticks]
        cut = time[:-_BEFORE_THE_FIT][-1:]
        self._taken = int(np.searchsorted(time, cut[0], side="right")) if len(cut) else 0
        self._clock = Clock(self._taken, len(time), half_life, np.array([self._taken]))

    def describe(self, asked: Asked, column: int) -> None:
        """Fill in two columns of the table, each row as of its own moment."""
        with self._lock:
            if self._taken < (arrivals := int(self._state.counts.arrivals[0])):
                self._make_room(arrivals - self._taken)
                self._run(asked, column)
                self._taken = arrivals
                return
        self._run(asked, column)

    def catch_up(self) -> None:
        self.describe(_NOTHING, 0)

    def _make_room(self, more: int) -> None:
        raise NotImplementedError

    def _run(self, asked: Asked, column: int) -> None:
        """Take in all arrivals from `_taken` on, and answer each row on the way."""
        raise NotImplementedError


_NOTHING = Asked.nothing()


@inlined
def ends_an_era(clock: Clock, arrival: int) -> bool:
    return (arrival + 1 - clock.first) % (_ERA * clock.half_life) == 0


@inlined
def weight_of(clock: Clock, arrival: int) -> np.float32:
    return np.float32(np.exp2((arrival - clock.first) % (_ERA * clock.half_life) / clock.half_life))


@inlined
def next_weight(clock: Clock, counts: Counts, arrival: int) -> np.float32:
    """To be asked for each arrival in turn. Those that tie weigh the same."""
    if counts.arrival_time[arrival] != counts.arrival_time[clock.tied[0]]:
        clock.tied[0] = arrival
    return np.float32(weight_of(clock, arrival) * np.exp2((clock.tied[0] - arrival) / clock.half_life))


@inlined
def had_before(
    counts: Counts, store: Store, clock: Clock, arrival: int, most: int, items: Array, later: Array
) -> int:
    """Fill in the user's `most` last items before an arrival, and how many came later than each.

    Ties are all in, or all out where `items` has no room. Returns the count, which is 0 for an item that the
    user comes back to, so that one account cannot decide what goes with it.
    """
    user, item = counts.arrival_user[arrival], counts.arrival_item[arrival]
    first, end = store.start[user], store.start[user] + store.length[user]
    low = own = first_from(store.time, first, end, counts.arrival_time[arrival])
    while arrival >= clock.fitted and (store.item[own] != item or store.weight[own] <= 0):
        own += 1
    # What was posted late is in the timeline by now, but was not known then.
    serial = store.serial[own] if arrival >= clock.fitted else 0
    count, tied, time = 0, 0, counts.arrival_time[arrival]
    for place in range(low - 1, first - 1, -1):
        at = np.uint64(place)
        if store.weight[at] <= 0 or store.serial[at] > serial:
            continue
        if store.time[at] != time:
            tied, time = count, store.time[at]
        if tied >= most or count == len(items):
            return tied
        if store.item[at] == item:
            return 0
        items[np.uint64(count)], later[np.uint64(count)] = store.item[at], tied
        count += 1
    return count

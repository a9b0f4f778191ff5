"""Live links: what the latest users of a query's last items interacted with around them, and right after.

They are read straight from those users' timelines, so an event counts at once. Only queries for the next item
get them, as they were measured to add nothing to lists for later.
"""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.arrays import first_from
from pipeline.kernels.simd import pick, prefetch
from pipeline.kernels.threads import inlined, kernel, subroutine
from pipeline.ranking.component import Statistic
from pipeline.ranking.queries import Queries
from pipeline.ranking.state.interactions import Interactions, last_users
from pipeline.ranking.state.timelines import Store
from pipeline.ranking.statistics.matches import NO_MATCHES, Matches, Sums, collect, no_matches, touch

# The kinds of score: within a few events on either side, within a few events after, and at the very next
# moment.
NEAR, SOON_AFTER, RIGHT_AFTER = range(3)

_SOURCES, _MOST_SOURCES = 10, 32  # of the user's last items, and of those with all that tie
_LOOKS, _MOST_LOOKS = 256, 64  # at other users: in all, and for one source
_REACH = 12  # events from a source to a target
_LOOKS_AT_LAST, _MOST_TIED = 400, 3
_INVERSE = 1 / np.arange(_REACH + 1, dtype=np.float32).clip(1)


class LiveLinks(Statistic):
    name = "live_links"

    def matches(self, queries: Queries) -> Matches:
        if not queries.is_next.any():
            return NO_MATCHES
        timelines, weights, state = queries.timelines, queries.history.weights, self.state
        own = timelines.start, timelines.item, timelines.time, weights.last, weights.recent
        limits = queries.is_next, queries.before, queries.moments.interactions
        sums = Sums.for_items(len(state.items))
        return _follow(state.interactions, state.store.arrays, timelines.user, *own, *limits, sums)


class _Query(NamedTuple):
    user: int
    item: Array
    time: Array
    last: Array  # history weights
    recent: Array
    before: int
    interactions: int


@kernel
def _follow(
    log: Interactions,
    store: Store,
    user: Array,
    start: Array,
    item: Array,
    time: Array,
    last: Array,
    recent: Array,
    is_next: Array,
    before: Array,
    interactions: Array,
    sums: Sums,
) -> Matches:
    found = no_matches(len(user), 3)
    for row in range(len(user)):
        if is_next[row]:
            at = slice(start[row], start[row + 1])
            query = _Query(
                user[row], item[at], time[at], last[at], recent[at], before[row], interactions[row]
            )
            _follow_last_items(log, store, query, sums)
            _follow_very_last_item(log, store, query, sums)
        found = collect(sums, found, row)
    return found


@subroutine
def _follow_last_items(log: Interactions, store: Store, query: _Query, sums: Sums) -> None:
    """Add the scores NEAR and SOON_AFTER."""
    first, sources = len(query.item), 0
    while first and sources < _SOURCES:
        low = first_from(query.time, 0, first, query.time[first - 1])
        more = int(np.count_nonzero(query.last[low:first]))
        if sources + more > _MOST_SOURCES:
            break
        first, sources = low, sources + more
    looks = min(_MOST_LOOKS, _LOOKS // max(sources, 1))
    users, times, recency = np.empty(looks + 1, np.int32), np.empty(looks + 1, np.int64), np.empty(looks + 1)
    places = np.empty((2, looks + 1), np.int64)
    for at in range(first, len(query.item)):
        if not query.last[at]:
            continue
        count = last_users(log, query.interactions, query.item[at], users, times)
        _find(store, users[:count], times, 0, _REACH, places)
        total = 2.0
        for look in range(count):
            recency[look] = recency[look - 1] if look and times[look] == times[look - 1] else 8 / (8 + look)
            total += recency[look]
        for look in range(count):
            repeats = int(users[look] == query.user)
            for earlier in range(np.uint64(look)):
                repeats += users[earlier] == users[look]
            if not repeats:
                share = recency[look] / total
                near, after = np.float32(query.recent[at] * share), np.float32(query.last[at] * share)
                _around(store, users[look], query.item[at], places[0, look], query.before, near, after, sums)


@subroutine
def _follow_very_last_item(log: Interactions, store: Store, query: _Query, sums: Sums) -> None:
    """Add the score RIGHT_AFTER. It is quick to see, so many more users are looked at."""
    end, events = len(query.item), store.events
    first = first_from(query.time, 0, end, query.time[-1]) if end else 0
    if not 0 < end - first <= _MOST_TIED:
        return
    looks = _LOOKS_AT_LAST // (end - first) + 1
    users, times = np.empty(looks, np.int32), np.empty(looks, np.int64)
    places = np.empty((2, looks), np.int64)
    targets, weights = np.empty(looks * _MOST_TIED, np.int32), np.empty(looks * _MOST_TIED, np.float32)
    for source in query.item[first:][query.last[first:] > 0]:
        # A user counts once. A collision in this table can only let one count again.
        looked_at, found, later, total = np.full(1024, UNKNOWN, np.int32), 0, 0, 2.0
        count = last_users(log, query.interactions, source, users, times)
        _find(store, users[:count], times, 1, 0, places)
        for look in range(count):
            other, later = users[look], later if times[look] == times[later] else look
            if other == query.user or looked_at[other % len(looked_at)] == other:
                continue
            looked_at[other % len(looked_at)], stop = other, store.start[other] + store.length[other]
            low = places[0, look]
            if low == stop or events.time[low] >= query.before:
                continue
            high, recency = _tied_end(events.time, low, min(stop, low + _MOST_TIED + 1)), 32 / (32 + later)
            if high - low <= _MOST_TIED:
                total += recency
                for at in range(low, high):
                    if events.item[at] != source and events.weight[at] > 0:
                        targets[found], weights[found] = events.item[at], recency / (high - low)
                        found += 1
        for at in range(found):
            sums.scores[touch(sums, targets[at]), RIGHT_AFTER] += weights[at] / total / (end - first)


@inlined
def _find(store: Store, users: Array, times: Array, later: int, reach: int, places: Array) -> None:
    """Put into places[0] each user's first event from `later` after their time, and prefetch those
    in `reach`.

    The searches take each step together, so that they wait for memory at once and not in turn.
    """
    longest, events = 0, store.events
    for look, user in enumerate(users):
        places[0, look], places[1, look] = store.start[user], store.length[user]
        longest = max(longest, store.length[user])
    while longest:
        for look in range(len(users)):
            low, size = places[0, look], places[1, look]
            middle = np.uint64(pick(size > 0, low + (size >> 1), 0))
            is_early = (events.time[middle] < times[look] + later) & (size > 0)
            places[0, look] = pick(is_early, low + (size >> 1) + 1, low)
            places[1, look] = pick(is_early, size - 1, size) >> 1
        longest >>= 1
    for look in range(len(users)):
        for near in range(places[0, look] - reach, places[0, look] + reach + 1, 8):
            prefetch(events.time, near)
            prefetch(events.item, near)
            prefetch(events.weight, near)


@inlined
def _tied_end(times: Array, low: int, end: int) -> int:
    """Return where the times that equal times[low] stop, or `end`."""
    high = low + 1
    while high < end and times[np.uint64(high)] == times[np.uint64(low)]:
        high += 1
    return high


@inlined
def _around(
    store: Store,
    user: int,
    source: int,
    own_low: int,
    before: int,
    near: np.float32,
    after: np.float32,
    sums: Sums,
) -> None:
    """Score the items that `user` had around `source`, whose moment's events start at `own_low`."""
    times, items, first = store.events.time, store.events.item, store.start[user]
    end = first_from(times, own_low, min(first + store.length[user], own_low + _REACH + 1), before)
    own_high = _tied_end(times, own_low, min(end, own_low + _REACH))
    low, stop = max(first, own_high - _REACH), min(end, own_low + _REACH)
    while first < low < stop and times[low - 1] == times[low]:
        low += 1
    while low < stop:
        high = _tied_end(times, low, end)
        span = max(high, own_high) - min(low, own_low)
        for at in range(np.uint64(low), np.uint64(high if span <= _REACH else low)):
            if items[at] != source and store.events.weight[at] > 0:
                row = touch(sums, items[at])
                sums.scores[row, NEAR] += near * _INVERSE[span]
                sums.scores[row, SOON_AFTER] += after * _INVERSE[span - 1] ** 2 * np.float32(low >= own_high)
        low = high

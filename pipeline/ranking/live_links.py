"""The live half of the item network: what those who last had the user's last items went on to have."""

from typing import Any

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.simd import pick, prefetch
from pipeline.kernels.threads import inlined, kernel
from pipeline.ranking.counts import Counts
from pipeline.ranking.history import (
    LAST,
    NEAR_LIVE,
    NEXT_LIVE,
    RECENT,
    RIGHT_AFTER,
    Scratch,
    Timeline,
    touch,
)
from pipeline.ranking.timelines import Store, first_from

_SOURCES, _MOST_SOURCES = 10, 32  # of the user's last items, and of those with all that tie
_LOOKS, _MOST_LOOKS = 256, 64  # at other users: in all, and for one source
_REACH = 12  # events from a source to a target
_LOOKS_AT_LAST, _MOST_TIED = 400, 3
_INVERSE = 1 / np.arange(_REACH + 1, dtype=np.float32).clip(1)


@kernel
def follow_users(
    scratch: Scratch, counts: Counts, store: Store, user: int, own: Timeline, shares: Array, before: int
) -> None:
    first, sources = len(own.item), 0
    while first and sources < _SOURCES:
        low = first_from(own.time, 0, first, own.time[first - 1])
        more = int(np.count_nonzero(shares[low:first, LAST]))
        if sources + more > _MOST_SOURCES:
            break
        first, sources = low, sources + more
    looks = min(_MOST_LOOKS, _LOOKS // max(sources, 1))
    users, times, recency = np.empty(looks + 1, np.int32), np.empty(looks + 1, np.int64), np.empty(looks + 1)
    places = np.empty((2, looks + 1), np.int64)
    for at in range(first, len(own.item)):
        if not shares[at, LAST]:
            continue
        count = _last_users(counts, own.item[at], users, times)
        _find(store, users[:count], times, 0, _REACH, places)
        total = 2.0
        for look in range(count):
            recency[look] = recency[look - 1] if look and times[look] == times[look - 1] else 8 / (8 + look)
            total += recency[look]
        for look in range(count):
            repeats = int(users[look] == user)
            for earlier in range(np.uint64(look)):
                repeats += users[earlier] == users[look]
            if not repeats:
                share = recency[look] / total
                weights = np.float32(shares[at, LAST] * share), np.float32(shares[at, RECENT] * share)
                _around(scratch, store, users[look], own.item[at], places[0, look], before, weights)


@kernel
def follow_last(
    scratch: Scratch, counts: Counts, store: Store, user: int, own: Timeline, shares: Array, before: int
) -> None:
    """What came right after the user's very last item. That is quick to see, so many more users are asked."""
    end = len(own.item)
    first = first_from(own.time, 0, end, own.time[-1]) if end else 0
    if not 0 < end - first <= _MOST_TIED:
        return
    looks = _LOOKS_AT_LAST // (end - first) + 1
    users, times = np.empty(looks, np.int32), np.empty(looks, np.int64)
    places = np.empty((2, looks), np.int64)
    targets, weights = np.empty(looks * _MOST_TIED, np.int32), np.empty(looks * _MOST_TIED, np.float32)
    for source in own.item[first:][shares[first:, LAST] > 0]:
        # A user counts once. A collision in this table can only let one count again.
        asked, found, later, total = np.full(1024, UNKNOWN, np.int32), 0, 0, 2.0
        count = _last_users(counts, source, users, times)
        _find(store, users[:count], times, 1, 0, places)
        for look in range(count):
            other, later = users[look], later if times[look] == times[later] else look
            if other == user or asked[other % len(asked)] == other:
                continue
            asked[other % len(asked)], stop = other, store.start[other] + store.length[other]
            low = places[0, look]
            if low == stop or store.time[low] >= before:
                continue
            high, recency = _tied_end(store.time, low, min(stop, low + _MOST_TIED + 1)), 32 / (32 + later)
            if high - low <= _MOST_TIED:
                total += recency
                for at in range(low, high):
                    if store.item[at] != source and store.weight[at] > 0:
                        targets[found], weights[found] = store.item[at], recency / (high - low)
                        found += 1
        for at in range(found):
            scratch.sums[touch(scratch, targets[at]), RIGHT_AFTER] += weights[at] / total / (end - first)


@inlined
def _last_users(counts: Counts, item: int, users: Array, times: Array) -> int:
    """Fill in who last had `item` and when, and return how many. Ties are all in or all out."""
    count, arrival = 0, counts.last_arrival[item]
    while arrival != UNKNOWN and count < len(users):
        users[count], times[count] = counts.arrival_user[arrival], counts.arrival_time[arrival]
        arrival = counts.arrival_before[arrival - len(counts.fitted)]
        count += 1
    if item < len(counts.fitted_start) - 1:
        first, end = counts.fitted_start[item], counts.fitted_start[item + 1]
        for at in range(end - 1, max(first, end - len(users) + count) - 1, -1):
            earlier = np.uint32(counts.fitted[np.uint64(at)])
            users[count], times[count] = counts.arrival_user[earlier], counts.arrival_time[earlier]
            count += 1
    if count == len(users):
        while count and times[count - 1] == times[-1]:
            count -= 1
    return count


@inlined
def _find(store: Store, users: Array, times: Array, later: int, reach: int, places: Array) -> None:
    """places[0] gets each user's first event from `later` after their time, and those in `reach` are fetched.

    The searches take each step together, so that they wait for memory at once and not in turn.
    """
    longest = 0
    for look, user in enumerate(users):
        places[0, look], places[1, look] = store.start[user], store.length[user]
        longest = max(longest, store.length[user])
    while longest:
        for look in range(len(users)):
            low, size = places[0, look], places[1, look]
            middle = np.uint64(pick(size > 0, low + (size >> 1), 0))
            is_early = (store.time[middle] < times[look] + later) & (size > 0)
            places[0, look] = pick(is_early, low + (size >> 1) + 1, low)
            places[1, look] = pick(is_early, size - 1, size) >> 1
        longest >>= 1
    for look in range(len(users)):
        for near in range(places[0, look] - reach, places[0, look] + reach + 1, 8):
            prefetch(store.time, near)
            prefetch(store.item, near)
            prefetch(store.weight, near)


@inlined
def _tied_end(times: Array, low: int, end: int) -> int:
    """Where the times that equal times[low] stop, or `end`."""
    high = low + 1
    while high < end and times[np.uint64(high)] == times[np.uint64(low)]:
        high += 1
    return high


@inlined
def _around(
    scratch: Scratch, store: Store, user: int, source: int, own_low: int, before: int, weights: Any
) -> None:
    """What `user` had near `source`. The events of that moment start at `own_low`."""
    sums = scratch.sums
    times, first = store.time, store.start[user]
    end = first_from(times, own_low, min(first + store.length[user], own_low + _REACH + 1), before)
    own_high = _tied_end(times, own_low, min(end, own_low + _REACH))
    low, stop = max(first, own_high - _REACH), min(end, own_low + _REACH)
    while first < low < stop and times[low - 1] == times[low]:
        low += 1
    while low < stop:
        high = _tied_end(times, low, end)
        span = max(high, own_high) - min(low, own_low)
        for at in range(np.uint64(low), np.uint64(high if span <= _REACH else low)):
            if store.item[at] != source and store.weight[at] > 0:
                slot = touch(scratch, store.item[at])
                sums[slot, NEAR_LIVE] += weights[1] * _INVERSE[span]
                sums[slot, NEXT_LIVE] += weights[0] * _INVERSE[span - 1] ** 2 * np.float32(low >= own_high)
        low = high

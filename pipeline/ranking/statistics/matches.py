"""Matches: the items that a query's history leads to, each with a few scores.

They are sparse and short-lived.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.simd import LANES, count_below, load
from pipeline.kernels.threads import inlined, kernel, subroutine
from pipeline.ranking.queries import ItemSets, Queries

MOST_SCORES = 3
_LEVELS, _LOWEST = 320, (127 - 16) * 16  # sixteen to a doubling from 2^-16 up: a float's leading bits
# The least score of each level. No score reaches the one past the last.
_BOUNDS = np.append(
    ((np.arange(_LEVELS, dtype=np.int32) + _LOWEST) << 19).view(np.float32), np.float32("inf")
)
_local = threading.local()


class Matches(NamedTuple):
    """Query q's items are item[start[q]:start[q + 1]]."""

    start: Array
    item: Array
    scores: Array  # items × kinds of score

    def best(self, queries: Queries, quotas: Array) -> Array:
        """Return queries × items: for each kind of score, up to its quota of the best that are not barred.

        Items whose scores are within a few percent of each other are all in or all out, which needs no sort.
        """
        if not len(self.item):
            return np.zeros((len(queries), 0), np.int32)
        return _best(self, quotas, queries.barred, queries.slots)

    def look_up(self, queries: Queries, items: Array, out: Array, first: int = 0) -> None:
        """Write the scores of `items` (queries × items) into `out`, from the `first` kind on.

        Others keep theirs.
        """
        if len(self.item):
            _look_up(self, first, items, queries.slots, out)


NO_MATCHES = Matches(np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros((0, 0), np.float32))


class Sums(NamedTuple):
    """The scores of the query in hand. A kernel adds to them, and then calls `collect`."""

    scores: Array  # items × (MOST_SCORES + 1). The last column marks the items that are in `touched`.
    touched: Array
    size: Array  # one number

    @classmethod
    def for_items(cls, items: int) -> "Sums":
        """Return this thread's sums, which are all 0."""
        sums: Sums | None = getattr(_local, "sums", None)
        if sums is None or len(sums.scores) < items:
            room = items + items // 4
            scores = np.zeros((room, MOST_SCORES + 1), np.float32)
            sums = _local.sums = cls(scores, np.empty(room + 1, np.int32), np.zeros(1, np.int64))
        return sums


@inlined
def touch(sums: Sums, item: int) -> Any:
    """Note that the item has a score, and return its row.

    It has no branch, which would be hard to predict.
    """
    row = np.uint64(item)
    sums.touched[np.uint64(sums.size[0])] = item
    sums.size[0] += sums.scores[row, MOST_SCORES] == 0
    sums.scores[row, MOST_SCORES] = 1
    return row


@subroutine
def no_matches(queries: int, kinds: int) -> Matches:
    room = 1024 * queries
    return Matches(
        np.zeros(queries + 1, np.int64), np.empty(room, np.int32), np.empty((room, kinds), np.float32)
    )


@subroutine
def collect(sums: Sums, matches: Matches, query: int) -> Matches:
    """Return `matches` with the sums as this query's, and clear the sums."""
    start, item, scores = matches
    first, count, kinds = start[query], sums.size[0], scores.shape[1]
    if first + count > len(item):
        item = np.concatenate((item, np.empty(first + count, np.int32)))
        scores = np.concatenate((scores, np.empty((first + count, kinds), np.float32)))
    for at in range(np.uint64(count)):
        row, to = np.uint64(sums.touched[at]), np.uint64(first) + at
        item[to] = row
        for kind in range(kinds):
            scores[to, kind] = sums.scores[row, kind]
        for kind in range(MOST_SCORES + 1):
            sums.scores[row, kind] = 0
    start[query + 1], sums.size[0] = first + count, 0
    return Matches(start, item, scores)


@inlined
def mark(slots: Array, sets: ItemSets, query: int, value: int) -> None:
    """Set the slots of one query's items to `value`."""
    for at in range(np.uint64(sets.start[query]), np.uint64(sets.start[query + 1])):
        slots[np.uint32(sets.item[at])] = value


@kernel
def _best(matches: Matches, quotas: Array, barred: ItemSets, slots: Array) -> Array:
    kinds, start = len(quotas), matches.start
    room = (np.diff(start).max() // LANES + 1) * LANES
    offers = np.full((len(start) - 1, quotas.sum()), UNKNOWN, np.int32)
    # The matches that are not barred, with a row of scores for each kind.
    item, scores = np.empty(room, np.int32), np.empty((kinds, room), np.float32)
    source, is_best = np.empty(room, np.uint32), np.empty(room, np.uint8)
    for query in range(len(offers)):
        if start[query] == start[query + 1]:
            continue
        mark(slots, barred, query, 0)
        size = np.uint64(0)
        for at in range(np.uint64(start[query]), np.uint64(start[query + 1])):
            item[size], source[size] = matches.item[at], at
            size += np.uint64(slots[np.uint32(matches.item[at])] == UNKNOWN)
        mark(slots, barred, query, UNKNOWN)
        is_best[:size], end = 0, (np.int64(size) + LANES - 1) // LANES * LANES
        for kind in range(kinds):
            own = scores[kind]
            for at in range(size):
                own[at] = matches.scores[source[at], kind]
            own[size:end] = 0
            least = _least_within(own, end, quotas[kind])
            for at in range(size):
                is_best[at] |= own[at] >= least
        count = np.uint64(0)
        for at in range(size):
            item[count] = item[at]
            count += np.uint64(is_best[at])
        for at in range(count):
            offers[query, at] = item[at]
    return offers


@inlined
def _least_within(scores: Array, end: np.int64, quota: int) -> np.float32:
    """Return the lowest of the levels' bounds that no more than `quota` of the scores before `end` reach."""
    low, high = 1, _LEVELS
    while low < high:
        middle, below = (low + high) >> 1, 0
        for at in range(0, end, LANES):
            below += count_below(load(scores, at), _BOUNDS[middle])
        low, high = (low, middle) if end - below <= quota else (middle + 1, high)
    return np.float32(_BOUNDS[low])


@kernel
def _look_up(matches: Matches, first: int, items: Array, slots: Array, out: Array) -> None:
    # Matches far outnumber `items`, so it is those that are marked, and the matches are passed over once.
    found = np.empty(items.shape[1] + 1, np.int64)
    for query in range(len(items)):
        own = range(np.uint64(matches.start[query]), np.uint64(matches.start[query + 1]))
        if not len(own):
            continue
        wanted = items[query]
        for place, item in enumerate(wanted):
            if item != UNKNOWN:
                slots[item] = place
        found[:] = UNKNOWN
        for at in own:
            found[np.uint32(slots[np.uint32(matches.item[at])] + 1)] = at
        for place, item in enumerate(wanted):
            match = UNKNOWN if item == UNKNOWN else found[slots[item] + 1]
            if match != UNKNOWN:
                for kind in range(len(out)):
                    out[kind, query, place] = matches.scores[match, first + kind]
        for item in wanted:
            if item != UNKNOWN:
                slots[item] = UNKNOWN

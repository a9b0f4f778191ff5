"""Matches: the items that a query's history leads to, each with a few scores.

They are sparse and short-lived.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.threads import inlined, kernel, subroutine
from pipeline.ranking.queries import ItemSets, Queries

MOST_SCORES = 3
_LEVELS, _LOWEST = 320, (127 - 16) * 16  # sixteen to a doubling from 2^-16 up: a float's leading bits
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


@inlined
def _level(bits: int) -> Any:
    return np.uint32(min(max((bits >> 19) - _LOWEST, 0), _LEVELS - 1))


@kernel
def _best(matches: Matches, quotas: Array, barred: ItemSets, slots: Array) -> Array:
    bits, kinds = matches.scores.view(np.int32), len(quotas)
    offers = np.full((len(matches.start) - 1, quotas.sum()), UNKNOWN, np.int32)
    at_level, least = np.empty((kinds, _LEVELS), np.int32), np.empty(kinds, np.int32)
    for query in range(len(offers)):
        own = range(np.uint64(matches.start[query]), np.uint64(matches.start[query + 1]))
        if not len(own):
            continue
        mark(slots, barred, query, 0)
        at_level[:] = 0
        for at in own:
            is_open = slots[np.uint32(matches.item[at])] == UNKNOWN
            for kind in range(kinds):
                at_level[kind, _level(bits[at, kind])] += is_open
        for kind in range(kinds):
            level, above = _LEVELS, 0
            while level > 1 and above + at_level[kind, level - 1] <= quotas[kind]:
                level -= 1
                above += at_level[kind, level]
            least[kind] = (level + _LOWEST) << 19 if level < _LEVELS else np.iinfo(np.int32).max
        count = 0
        for at in own:
            is_among_best = False
            for kind in range(kinds):
                is_among_best |= bits[at, kind] >= least[kind]
            if is_among_best and slots[matches.item[at]] == UNKNOWN:
                offers[query, count], count = matches.item[at], count + 1
        mark(slots, barred, query, UNKNOWN)
    return offers


@kernel
def _look_up(matches: Matches, first: int, items: Array, slots: Array, out: Array) -> None:
    for query in range(len(items)):
        own = range(np.uint64(matches.start[query]), np.uint64(matches.start[query + 1]))
        if not len(own):
            continue
        for at in own:
            slots[np.uint32(matches.item[at])] = at
        for place, item in enumerate(items[query]):
            if item != UNKNOWN and slots[item] != UNKNOWN:
                for kind in range(len(out)):
                    out[kind, query, place] = matches.scores[slots[item], first + kind]
        for at in own:
            slots[np.uint32(matches.item[at])] = UNKNOWN

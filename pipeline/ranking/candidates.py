"""The few hundred items that are worth scoring for one question."""

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.simd import LANES, add, any_above, load
from pipeline.kernels.threads import inlined, subroutine
from pipeline.ranking.counts import TRENDS, USERS, Counts
from pipeline.ranking.history import SEEN, Scratch, touch

# How many each source offers: the trends from the shortest half-life up, then the scratch's first columns.
_FROM_TRENDS = np.array([16, 32, 40, 40, 48, 64, 48, 16])
_FROM_SUMS = np.array([48, 24, 24, 32, 32, 24, 24, 24, 96, 20])
_COLUMNS = len(_FROM_SUMS)
_FEWEST = 160  # so a small catalogue is scored whole
MOST = 384
_LEVELS, _LOWEST = 320, (127 - 16) * 16  # sixteen to a doubling from 2^-16 up: a float's leading bits


@subroutine
def choose(scratch: Scratch, counts: Counts, exclude_seen: bool, chosen: Array) -> int:
    """Fill `chosen` with the state's own candidates, and return how many there are."""
    # Levels, and not a sort, find each column's best. They are quicker, and ties are all in or all out.
    sums, bits = scratch.sums, scratch.sums.view(np.int32)
    at_level, minus_bound = np.zeros((_COLUMNS, _LEVELS), np.int32), np.full(LANES, -np.inf, np.float32)
    for slot in range(np.uint64(scratch.used[0])):
        is_open = not (exclude_seen and sums[slot, SEEN])
        for column in range(_COLUMNS):
            level = min(max((bits[slot, column] >> 19) - _LOWEST, 0), _LEVELS - 1)
            at_level[column, np.uint32(level)] += is_open
    for column in range(_COLUMNS):
        level, above = _LEVELS, 0
        while level > 1 and above + at_level[column, level - 1] <= _FROM_SUMS[column]:
            level -= 1
            above += at_level[column, level]
        minus_bound[column] = -np.int32(((level + _LOWEST) << 19) - 1).view(np.float32)  # just under it
    count = 0
    for slot in range(np.uint64(scratch.used[0])):
        if any_above(add(load(sums, np.int64(slot) * sums.shape[1]), load(minus_bound, 0)), 0):
            count = offer(scratch, counts, scratch.item[slot], exclude_seen, chosen, count)
    for trend in range(TRENDS):
        offered = 0
        for item in counts.leaders[trend]:
            enough = offered >= _FROM_TRENDS[trend] and (trend < TRENDS - 1 or count >= _FEWEST)
            if item == UNKNOWN or enough or count == MOST:
                break
            count = offer(scratch, counts, item, exclude_seen, chosen, count)
            offered += scratch.place[scratch.slot[item]] != UNKNOWN
    return count


@inlined
def offer(scratch: Scratch, counts: Counts, item: int, exclude_seen: bool, chosen: Array, count: int) -> int:
    """Make `item` a candidate if it may be listed and is none yet. Returns the new count."""
    sums, place, slot = scratch.sums, scratch.place, touch(scratch, item)
    if place[slot] != UNKNOWN or (exclude_seen and sums[slot, SEEN]) or not counts.totals[USERS, item]:
        return count
    chosen[count], place[slot] = item, count
    return count + 1

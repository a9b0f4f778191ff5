"""What one user's timeline says: of the items that they had, and of those that their items lead to."""

from typing import Any, NamedTuple

import numpy as np

from pipeline.data.log import SECOND, UNKNOWN, Array
from pipeline.kernels.threads import inlined, kernel, subroutine
from pipeline.ranking.counts import Counts
from pipeline.ranking.links import Links
from pipeline.ranking.timelines import first_from

# The columns of `Scratch.sums`. The first LINKS of them come from other users.
TOGETHER, TOGETHER_LAST, TOGETHER_LIKED, FOLLOWING, FOLLOWING_LAST, NEXT_LIVE, NEAR_LIVE, RIGHT_AFTER = range(
    8
)
LINKS, _COLUMNS = 8, 18
FREQUENCY, WORDS, VISITS, LATELY, LAST_HAD, FIRST_HAD, LAST_VISIT, WEIGHT, AGAINST, SEEN = range(
    LINKS, _COLUMNS
)
# The columns of `shares`: how much each event of the timeline speaks for the user.
LAST, RECENT, LASTING, LIKED = range(4)
SHARES = 4

VISIT_GAP = 30 * 60 * SECOND
_SOURCES = 256  # the last events whose links are followed


class Scratch(NamedTuple):
    """Sums for the items that one question touches. Between questions all is 0 or UNKNOWN."""

    slot: Array  # per item
    item: Array  # per slot
    sums: Array
    place: Array  # per slot: its place among the candidates, or UNKNOWN
    used: Array  # one number
    profile: Array  # the catalogue's terms × 2

    @classmethod
    def of(cls, items: int, terms: int = 0) -> "Scratch":
        slot, item, place = (np.full(items, UNKNOWN, np.int32) for _ in range(3))
        sums, profile = np.zeros((items, _COLUMNS), np.float32), np.zeros((terms, 2), np.float32)
        return cls(slot, item, sums, place, np.zeros(1, np.int64), profile)


class Timeline(NamedTuple):
    item: Array
    time: Array
    rating: Array
    weight: Array
    seen: Array


@kernel
def part(events: Timeline, at: slice) -> Timeline:
    return Timeline(events.item[at], events.time[at], events.rating[at], events.weight[at], events.seen[at])


@inlined
def touch(scratch: Scratch, item: int) -> Any:
    """The item's slot, which it is given if it has none. Without a branch, which would be hard to foresee."""
    slot, used = scratch.slot[np.uint64(item)], scratch.used[0]
    own = np.uint64(used if slot < 0 else slot)
    scratch.slot[np.uint64(item)], scratch.item[own], scratch.used[0] = own, item, used + (slot < 0)
    return own


@inlined
def clear(scratch: Scratch) -> None:
    for slot in range(np.uint64(scratch.used[0])):
        scratch.slot[np.uint64(scratch.item[slot])] = scratch.place[slot] = UNKNOWN
        for column in range(_COLUMNS):
            scratch.sums[slot, column] = 0
    scratch.used[0] = 0


@subroutine
def read_own(
    scratch: Scratch, counts: Counts, own: Timeline, now: int, rating_spread: float, shares: Array
) -> tuple[int, int]:
    """Fill in the user's own columns and `shares`. Returns their visits, and the last one's events."""
    slots, sums = scratch.slot, scratch.sums
    end, ticks, half_life = len(own.item), counts.ticks[0], counts.half_life[-1] / 2
    best = -np.inf
    for at in range(max(0, end - _SOURCES), end):
        best = max(best, own.rating[at]) if own.rating[at] > best else best
    visit = sitting = later = 0
    high, total = end, np.zeros(SHARES)
    while high:
        # Events that tie are taken together, so that their order cannot matter.
        time = own.time[high - 1]
        low = first_from(own.time, 0, high, time)
        visit += high < end and own.time[high] - time > VISIT_GAP
        sitting += (high - low) * (visit == 0)
        age = np.float32(max(now - time, 0) / SECOND)
        lately = np.exp2((first_from(counts.clock, 0, ticks, time) - ticks) / half_life)
        frequency, behind = 0.85**visit, later + (high - low - 1) / 2
        for at in range(low, high):
            slot, weight = touch(scratch, own.item[at]), own.weight[at]
            sums[slot, SEEN] += own.seen[at]
            sums[slot, AGAINST] += weight < 0
            if weight <= 0:
                continue
            is_latest = not sums[slot, VISITS]
            if is_latest:
                sums[slot, LAST_HAD] = age
            if is_latest or sums[slot, LAST_VISIT] != visit:
                sums[slot, VISITS] += 1
                sums[slot, FREQUENCY] += frequency
                sums[slot, LATELY] += lately
            sums[slot, FIRST_HAD], sums[slot, LAST_VISIT] = age, visit
            sums[slot, WEIGHT] = max(sums[slot, WEIGHT], weight)
            if is_latest and later < _SOURCES:
                shares[at, LAST] = 1
        first_later = later
        for at in range(low, high):
            if shares[at, LAST]:
                slot, later = slots[own.item[at]], later + 1
                if sums[slot, AGAINST]:
                    shares[at, LAST] = 0
                    continue
                rating, size = own.rating[at], np.sqrt(sums[slot, WEIGHT])
                liking = 0.5 if np.isnan(rating) else np.exp(-min(max(best - rating, 0) / rating_spread, 5))
                shares[at, LAST] = size * (1 + first_later) ** -1.0 * (1 + behind) ** -1.5
                shares[at, RECENT] = size * (2 + behind) ** -1.25
                shares[at, LASTING] = size * np.sqrt(liking) / (10 + behind)
                shares[at, LIKED] = size * liking
                for column in range(SHARES):
                    total[column] += shares[at, column]
        high = low
    for at in range(end if total[LAST] else 0):
        for column in range(SHARES):
            shares[at, column] /= total[column]
    return visit + (end > 0), sitting


@kernel
def lasting_shares(scratch: Scratch, counts: Counts, start: Array, events: Timeline, spread: float) -> Array:
    """That column of the shares, for rows of events. It does not depend on the counts."""
    shares = np.zeros((len(events.item), SHARES), np.float32)
    for row in range(len(start) - 1):
        at = slice(start[row], start[row + 1])
        read_own(scratch, counts, part(events, at), 0, spread, shares[at])
        clear(scratch)
    return shares[:, LASTING]


@inlined
def follow_links(scratch: Scratch, together: Links, following: Links, item: Array, shares: Array) -> None:
    sums = scratch.sums
    for at in range(len(item)):
        source = item[at]
        if not shares[at, LAST] or source >= len(together.start) - 1:
            continue
        last, recent, lasting, liked = (
            shares[at, LAST],
            shares[at, RECENT],
            shares[at, LASTING],
            shares[at, LIKED],
        )
        for link in range(np.uint64(together.start[source]), np.uint64(together.start[source + 1])):
            slot = touch(scratch, together.target[link])
            sums[slot, TOGETHER] += lasting * together.weight[link]
            sums[slot, TOGETHER_LAST] += last * together.weight[link]
            sums[slot, TOGETHER_LIKED] += liked * together.weight[link]
        for link in range(np.uint64(following.start[source]), np.uint64(following.start[source + 1])):
            slot = touch(scratch, following.target[link])
            sums[slot, FOLLOWING] += recent * following.weight[link]
            sums[slot, FOLLOWING_LAST] += last * following.weight[link]

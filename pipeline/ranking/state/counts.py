"""Each item's decayed counts of users, kept current an event at a time.

Ages are measured in interactions and not in days: an event's *index* is the number of interactions before it.
So the same half-lives suit a week of clicks and a decade of reviews, a stray timestamp ages nothing, and
neither do one user's repeats. A user's later repeat renews their share of a count, and never adds a second.
"""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import DAY, SECOND, UNKNOWN, Array
from pipeline.kernels.arrays import first_from, grown
from pipeline.kernels.threads import inlined, kernel
from pipeline.models.ndcg import ndcg
from pipeline.ranking.state.interactions import Interactions, append_interaction, is_interaction
from pipeline.ranking.state.timelines import NEVER, Events, Precedents

# The rows of `Counts.table`. First come the decayed counts, as log2 Σ weight × 2^(index / half-life): weights
# grow with the index, so decay costs nothing. They are of all users at TRENDS rising half-lives, and of
# returning users and of light users at two half-lives each. The totals follow.
TRENDS = 8
RETURNING, LIGHT, DECAYED = TRENDS, TRENDS + 2, TRENDS + 4
FIRST_INDEX, LAST_INDEX, USERS, RETURNED, DEPTH = range(DECAYED, DECAYED + 5)
ROWS = DEPTH + 1

_SHORTEST_HALF_LIFE = 8.0
_LEADERS = np.array([48, 64, 128, 256, 512, 1024, 1024, 1024])  # for each trend: enough for a heavy user
_DISCOUNTS = ndcg(np.eye(10), np.ones(10, dtype=int))
# A late event counts as of its own time, but must not make newer ones look old. With more than so many
# interactions after it, it moves no index. If it is an hour older still, the live statistics pass it over.
_LATE_INTERACTIONS, _LATE_TIME = 32, 3600 * SECOND
# Up to so many events that are dated far ahead of the others do not make those late.
_MOST_STRAYS, _STRAY_TIME = 1024, 2 * DAY
_WITHOUT_LEADERS = 0.75  # of a log. The rest is four half-lives of the gains.


class Counts(NamedTuple):
    half_life: Array  # per decayed count, in interactions
    table: Array  # ROWS × items
    leaders: Array  # trends × places: the items with the highest counts, best first, then UNKNOWN
    place: Array  # trends × items: the place among the trend's leaders, or UNKNOWN
    gains: Array  # per trend: how well its top ten foresaw each next event, the later weighing more
    event_index: Array  # one number: the index that the next event gets
    clock: Array  # the time of each index

    @classmethod
    def of(cls, half_life: Array, table: Array, leaders: Array, gains: Array, clock: Array) -> "Counts":
        """Return counts that start from copies of these arrays."""
        place, (trend, at) = (
            np.full((TRENDS, table.shape[1]), UNKNOWN, np.int16),
            np.nonzero(leaders != UNKNOWN),
        )
        place[trend, leaders[trend, at]] = at
        half_life, table, leaders, gains, clock = map(np.array, (half_life, table, leaders, gains, clock))
        return cls(half_life, table, leaders, place, gains, np.array([len(clock)]), clock)

    def with_room(self, items: int, more_events: int) -> "Counts":
        if items <= self.table.shape[1] and self.event_index[0] + more_events <= len(self.clock):
            return self
        table = grown(self.table, items)
        table[:DECAYED, self.table.shape[1] :] = -np.inf
        clock = grown(self.clock, self.event_index[0] + more_events)
        return self._replace(table=table, place=grown(self.place, items, UNKNOWN), clock=clock)


class Batch(NamedTuple):
    """Events to be counted, with what their users' timelines held when they came."""

    user: Array
    events: Events
    precedents: Precedents


def count_log(batch: Batch, items: int) -> Counts:
    """Count a whole log, at half-lives that suit its length."""
    size, time = int(np.count_nonzero(is_interaction(batch.events, batch.precedents))), batch.events.time
    span = max(size, 512)
    trends = np.geomspace(_SHORTEST_HALF_LIFE, span / 4, TRENDS - 1)
    half_life = np.r_[trends, 4 * span, span / 64, span / 4, span / 64, span / 4]
    leaders = np.full((TRENDS, _LEADERS.max()), UNKNOWN, np.int32)
    counts = Counts.of(half_life, np.zeros((ROWS, 0)), leaders, np.zeros(TRENDS), time[:0]).with_room(
        items, size
    )
    log = Interactions.of(batch.user[:0], batch.user[:0], time[:0], 0).with_room(items, size)

    # Keeping the leaders in order is most of the work. Only late gains count, so it starts late.
    late = int(np.searchsorted(time, time[int(len(time) * _WITHOUT_LEADERS)]))
    count(counts, log, batch, 0, late, False)
    for trend, most in enumerate(_LEADERS):
        best = np.argsort(-counts.table[trend], kind="stable")[:most]
        best = best[np.isfinite(counts.table[trend, best])]
        counts.leaders[trend, : len(best)], counts.place[trend, best] = best, np.arange(len(best))
    count(counts, log, batch, late, len(time), True)
    return counts


@kernel
def count(counts: Counts, log: Interactions, batch: Batch, first: int, last: int, with_leaders: bool) -> None:
    """Take in the batch's events from `first` up to `last`. How events are cut into calls changes nothing."""
    half_life, table, leaders, place, gains = counts[:5]
    clock, events, precedents = counts.clock, batch.events, batch.precedents
    fading = np.exp2(-4 / half_life[TRENDS - 2])
    for event in range(first, last):
        item, time, weight = events.item[event], events.time[event], np.float64(events.weight[event])
        if not precedents.is_new[event]:
            continue
        size, last_time, before = (
            counts.event_index[0],
            precedents.last_time[event],
            precedents.top_weight[event],
        )
        is_first, is_repeat = last_time == NEVER, time - last_time < DAY
        if weight <= 0 or (is_repeat and weight <= before):
            continue
        index = first_from(clock, 0, size, time)
        lapse = 0 if is_first or is_repeat else index - first_from(clock, 0, size, last_time)
        for trend in range(TRENDS):
            if with_leaders:
                at = place[trend, item]
                gains[trend] = gains[trend] * fading + (_DISCOUNTS[at] if is_first and 0 <= at < 10 else 0)
            more = weight - before * np.exp2(-lapse / half_life[trend]) if before else weight
            if more <= 0:
                continue
            value = index / half_life[trend] + (np.log2(more) if more != 1 else 0)
            table[trend, item] = _log_sum(table[trend, item], value)
            if with_leaders:
                _promote(leaders, place, table, trend, item)
        if is_repeat:
            continue

        lateness = _lateness(clock, size, time)
        if lateness <= _LATE_TIME:
            append_interaction(log, batch.user[event], item, time)
        if lateness <= 0:
            _insert_sorted(clock, size, time)
            counts.event_index[0] += 1
        table[FIRST_INDEX, item] = min(table[FIRST_INDEX, item], index) if table[USERS, item] else index
        table[LAST_INDEX, item] = max(table[LAST_INDEX, item], index)
        if not is_first:
            table[RETURNED, item] += not precedents.has_returned[event]
            continue
        depth = np.log2(precedents.depth[event] + 1)
        table[USERS, item] += 1
        table[DEPTH, item] += depth
        for row in range(2):
            value = index / half_life[LIGHT + row]
            table[LIGHT + row, item] = _log_sum(table[LIGHT + row, item], value - depth / 2)
            if precedents.is_returning[event]:
                table[RETURNING + row, item] = _log_sum(table[RETURNING + row, item], value)


@inlined
def _lateness(clock: Array, size: int, time: int) -> int:
    """Return by how much an event precedes the latest interactions.

    It is 0 or less if the event is on time.
    """
    end = first_from(clock, max(size - _MOST_STRAYS, 0), size, time + _STRAY_TIME)
    return int(clock[end - _LATE_INTERACTIONS - 1] - time) if end > _LATE_INTERACTIONS else 0


@inlined
def _log_sum(first: float, second: float) -> float:
    """Return log2(2^first + 2^second)."""
    high, gap = max(first, second), abs(first - second)
    return high if gap > 24 else high + np.log2(1 + np.exp2(-gap))


@inlined
def _promote(leaders: Array, place: Array, table: Array, trend: int, item: int) -> None:
    """Move an item whose count has risen up among the leaders. The others keep their order as they fade."""
    value, start = table[trend, item], np.int64(place[trend, item])
    if start == UNKNOWN:
        start = _LEADERS[trend] - 1
        weakest = leaders[trend, start]
        if weakest != UNKNOWN:
            if table[trend, weakest] >= value:
                return
            place[trend, weakest] = UNKNOWN
    end = 0
    for at in range(start, 0, -1):
        ahead = leaders[trend, at - 1]
        if ahead != UNKNOWN:
            if table[trend, ahead] >= value:
                end = at
                break
            leaders[trend, at], place[trend, ahead] = ahead, at
    leaders[trend, end], place[trend, item] = item, end


@inlined
def _insert_sorted(values: Array, size: int, value: int) -> None:
    place = first_from(values, 0, size, value + 1)
    for at in range(size, place, -1):
        values[at] = values[at - 1]
    values[place] = value

"""What is known of each item, kept current an event at a time.

Ages are on the log's own clock, which ticks when a user has an item that they did not have in the last day.
So the same half-lives suit a week of clicks and a decade of reviews, a stray timestamp is one tick, and one
user's repeats age nothing. A user's later repeat renews their share of a count, and never adds a second.
"""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import DAY, UNKNOWN, Array
from pipeline.kernels.threads import inlined, kernel
from pipeline.models.ndcg import ndcg
from pipeline.ranking.timelines import NEVER, Events, Precedents, first_from, grown

# The rows of `Counts.log_count`: everyone at rising half-lives, then returning users and light users at two.
TRENDS = 8
RETURNING, LIGHT = TRENDS, TRENDS + 2
# The rows of `Counts.totals`.
FIRST_TICK, LAST_TICK, USERS, RETURNED, DEPTH = range(5)
_SHORTEST_HALF_LIFE = 8.0
_LEADERS = np.array([48, 64, 128, 256, 512, 1024, 1024, 1024])  # for each trend: enough for a heavy user
_DISCOUNTS = ndcg(np.eye(10), np.ones(10, dtype=int))
# A late event counts, but must not age the others. It adds no tick if it is older than the event that came
# so many before it, or if so many ticks lie after it.
_LATE_ARRIVALS, _LATE_TICKS = 256, 1 << 15
_WITHOUT_LEADERS = 0.75  # of a log. The rest is four half-lives of the gains.


class Counts(NamedTuple):
    half_life: Array  # in ticks
    # Counts × items: log2 Σ weight × 2^(tick / half-life). Weights grow with time, so decay costs nothing.
    log_count: Array
    totals: Array  # totals × items
    last_arrival: Array  # per item: its latest arrival since the fit, or UNKNOWN
    place: Array  # trends × items: the place among the trend's leaders, or UNKNOWN
    leaders: Array  # trends × places: the items with the highest counts, best first, then UNKNOWN
    gains: Array  # per trend: how well its top ten foresaw each next event, the later weighing more
    ticks: Array  # one number
    clock: Array  # the ticks' times, rising
    arrivals: Array  # one number: the ticks, and the events that came too late to be one
    arrival_user: Array
    arrival_item: Array
    arrival_time: Array
    arrival_before: Array  # for those since the fit: the same item's previous one of them, or UNKNOWN
    # Item i's up to the fit are fitted[fitted_start[i]:fitted_start[i + 1]], as a chain is slow to walk.
    fitted_start: Array
    fitted: Array

    @classmethod
    def empty(cls, ticks: int) -> "Counts":
        """With half-lives that suit a log of so many `ticks`."""
        size = max(ticks, 512)
        trends = np.geomspace(_SHORTEST_HALF_LIFE, size / 4, TRENDS - 1)
        half_life = np.r_[trends, 4 * size, size / 64, size / 4, size / 64, size / 4]
        return cls(
            half_life,
            np.zeros((len(half_life), 0)),
            np.zeros((DEPTH + 1, 0)),
            np.zeros(0, np.int32),
            np.zeros((TRENDS, 0), np.int16),
            np.full((TRENDS, _LEADERS.max()), UNKNOWN, np.int32),
            np.zeros(TRENDS),
            np.zeros(1, np.int64),
            np.zeros(0, np.int64),
            np.zeros(1, np.int64),
            *(np.zeros(0, kind) for kind in (np.int32, np.int32, np.int64, np.int32, np.int64, np.int32)),
        )

    def with_room(self, items: int, more_ticks: int) -> "Counts":
        ticks = self.arrivals[0] + more_ticks
        return self._replace(
            log_count=grown(self.log_count, items, -np.inf),
            totals=grown(self.totals, items),
            last_arrival=grown(self.last_arrival, items, UNKNOWN),
            place=grown(self.place, items, UNKNOWN),
            clock=grown(self.clock, ticks),
            arrival_user=grown(self.arrival_user, ticks),
            arrival_item=grown(self.arrival_item, ticks),
            arrival_time=grown(self.arrival_time, ticks),
            arrival_before=grown(self.arrival_before, ticks - len(self.fitted)),
        )


def count_log(events: Events, precedents: Precedents, items: int) -> Counts:
    """Keeping the leaders in order is most of the work. Only late gains count, so it starts late."""
    ticks = int(np.count_nonzero(is_tick(events, precedents)))
    counts = Counts.empty(ticks).with_room(items, ticks)
    late = int(np.searchsorted(events.time, events.time[int(len(events.time) * _WITHOUT_LEADERS)]))
    count(counts, events, precedents, 0, late, False)
    for trend, size in enumerate(_LEADERS):
        best = np.argsort(-counts.log_count[trend], kind="stable")[:size]
        best = best[np.isfinite(counts.log_count[trend, best])]
        counts.leaders[trend, : len(best)], counts.place[trend, best] = best, np.arange(len(best))
    count(counts, events, precedents, late, len(events.time), True)
    return counts


def is_tick(events: Events, precedents: Precedents) -> Array:
    return np.asarray(precedents.is_new & (events.weight > 0) & (events.time - precedents.last_time >= DAY))


@inlined
def _log_sum(first: float, second: float) -> float:
    """log2(2^first + 2^second)"""
    high, gap = max(first, second), abs(first - second)
    return high if gap > 24 else high + np.log2(1 + np.exp2(-gap))


@inlined
def _promote(leaders: Array, place: Array, log_count: Array, trend: int, item: int) -> None:
    """Move an item whose count has risen up among the leaders. The others' keep their order as they fade."""
    value, start = log_count[trend, item], np.int64(place[trend, item])
    if start == UNKNOWN:
        start = _LEADERS[trend] - 1
        weakest = leaders[trend, start]
        if weakest != UNKNOWN:
            if log_count[trend, weakest] >= value:
                return
            place[trend, weakest] = UNKNOWN
    end = 0
    for at in range(start, 0, -1):
        ahead = leaders[trend, at - 1]
        if ahead != UNKNOWN:
            if log_count[trend, ahead] >= value:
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


@kernel
def count(
    counts: Counts, events: Events, precedents: Precedents, first: int, last: int, leading: bool
) -> None:
    """Take in events[first:last], and if `leading` keep the leaders. How they are cut changes nothing."""
    half_life, log_count, totals, clock = counts.half_life, counts.log_count, counts.totals, counts.clock
    place, leaders, gains = counts.place, counts.leaders, counts.gains
    fading = np.exp2(-4 / half_life[TRENDS - 2])
    for event in range(first, last):
        item, time, weight = events.item[event], events.time[event], np.float64(events.weight[event])
        if not precedents.is_new[event]:
            continue
        ticks, last_time, before = counts.ticks[0], precedents.last_time[event], precedents.top_weight[event]
        is_first, is_repeat = last_time == NEVER, time - last_time < DAY
        if weight <= 0 or (is_repeat and weight <= before):
            continue
        tick = first_from(clock, 0, ticks, time)
        lapse = 0 if is_first or is_repeat else tick - first_from(clock, 0, ticks, last_time)
        for trend in range(TRENDS):
            if leading:
                at = place[trend, item]
                gains[trend] = gains[trend] * fading + (_DISCOUNTS[at] if is_first and 0 <= at < 10 else 0)
            more = weight - before * np.exp2(-lapse / half_life[trend]) if before else weight
            if more <= 0:
                continue
            value = tick / half_life[trend] + (np.log2(more) if more != 1 else 0)
            log_count[trend, item] = _log_sum(log_count[trend, item], value)
            if leading:
                _promote(leaders, place, log_count, trend, item)
        if is_repeat:
            continue

        arrival = counts.arrivals[0]
        counts.arrival_user[arrival], counts.arrival_time[arrival] = events.user[event], time
        counts.arrival_item[arrival] = item
        counts.arrival_before[arrival - len(counts.fitted)] = counts.last_arrival[item]
        counts.last_arrival[item] = arrival
        counts.arrivals[0] += 1
        is_late = time < counts.arrival_time[max(arrival - _LATE_ARRIVALS, 0)]
        if not is_late and ticks - first_from(clock, tick, ticks, time + 1) <= _LATE_TICKS:
            _insert_sorted(clock, ticks, time)
            counts.ticks[0] += 1
        totals[FIRST_TICK, item] = min(totals[FIRST_TICK, item], tick) if totals[USERS, item] else tick
        totals[LAST_TICK, item] = max(totals[LAST_TICK, item], tick)
        if not is_first:
            totals[RETURNED, item] += not precedents.has_returned[event]
            continue
        depth = np.log2(precedents.depth[event] + 1)
        totals[USERS, item] += 1
        totals[DEPTH, item] += depth
        for row in range(2):
            value = tick / half_life[LIGHT + row]
            log_count[LIGHT + row, item] = _log_sum(log_count[LIGHT + row, item], value - depth / 2)
            if precedents.is_returning[event]:
                log_count[RETURNING + row, item] = _log_sum(log_count[RETURNING + row, item], value)

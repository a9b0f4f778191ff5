"""A summary of each query's timeline, which most candidate sources and features start from."""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import SECOND, UNKNOWN, Array
from pipeline.kernels.arrays import first_from
from pipeline.kernels.threads import inlined, kernel
from pipeline.ranking.state.moments import Moments
from pipeline.ranking.state.state import State
from pipeline.ranking.state.timelines import Events, Timelines

SESSION_GAP = 30 * 60 * SECOND
SESSION_DECAY = 0.85
_MOST_WEIGHTED = 256  # of a user's last items


class HistoryWeights(NamedTuple):
    """How much each event of a timeline speaks for its user, in four ways that each sum to 1 for a query.

    Only the latest event on an item has a weight, and none if the user has since spoken against the item.
    """

    last: Array  # nearly all on the very last items
    recent: Array
    lasting: Array  # fades slowly, and favours items that were rated well
    liked: Array  # by the rating alone


class OwnItems(NamedTuple):
    """Each user's distinct items, latest first. Query q's are at start[q]:start[q + 1]."""

    start: Array
    item: Array
    sessions: Array  # those in which the user showed interest in it
    frequency: Array  # the same, each counting SESSION_DECAY times as much as the session after it
    recency: Array  # the same, halving with every eighth of the fitted log
    last_age: Array  # seconds since the latest of those events
    first_age: Array
    weight: Array  # the highest of those events'
    negatives: Array  # the events that speak against it


class History(NamedTuple):
    weights: HistoryWeights
    own: OwnItems
    sessions: Array  # per query
    session_length: Array  # per query: the events of the last session


def read_history(state: State, timelines: Timelines, now: Array, moments: Moments) -> History:
    rows, events = len(timelines), len(timelines.item)
    weights, sums = HistoryWeights(*np.zeros((4, events), np.float32)), np.zeros((7, events), np.float32)
    own = OwnItems(np.zeros(rows + 1, np.int64), np.empty(events, np.int32), *sums)
    history = History(weights, own, *np.zeros((2, rows), np.int64))
    clock = state.counts.clock, moments.event_index, state.counts.half_life[-1] / 2
    _read(
        timelines.start, timelines.events_as_tuple, now, *clock, state.rating_spread, state.slots(), history
    )
    size = own.start[-1]
    return history._replace(own=OwnItems(own.start, own.item[:size], *sums[:, :size]))


@kernel
def _read(
    start: Array,
    events: Events,
    now: Array,
    clock: Array,
    index: Array,
    half_life: float,
    rating_spread: float,
    slots: Array,
    history: History,
) -> None:
    weights, own, size = history.weights, history.own, 0
    last_session = np.empty(len(events.item), np.int64)  # per own item
    for row in range(len(now)):
        first, end = start[row], start[row + 1]
        best = -np.inf
        for at in range(max(first, end - _MOST_WEIGHTED), end):
            best = events.rating[at] if events.rating[at] > best else best
        session = weighted = 0
        high, later_index, frequency = end, index[row], 1.0
        while high > first:
            # Events that tie are taken together, so that their order cannot matter.
            time = events.time[high - 1]
            low = _first_back_from(events.time, first, high - 1, time)
            if high < end and events.time[high] - time > SESSION_GAP:
                session, frequency = session + 1, frequency * SESSION_DECAY
            history.session_length[row] += (high - low) * (session == 0)
            age = np.float32(max(now[row] - time, 0) / SECOND)
            later_index = _first_back_from(clock, 0, later_index, time)
            recency = np.exp2((later_index - index[row]) / half_life)
            for at in range(low, high):
                item, weight = events.item[at], events.weight[at]
                if slots[item] == UNKNOWN:
                    slots[item], own.item[size], size = size, item, size + 1
                slot = slots[item]
                own.negatives[slot] += weight < 0
                if weight <= 0:
                    continue
                is_latest = not own.sessions[slot]
                if is_latest:
                    own.last_age[slot], weights.last[at] = age, weighted < _MOST_WEIGHTED
                if is_latest or last_session[slot] != session:
                    own.sessions[slot] += 1
                    own.frequency[slot] += frequency
                    own.recency[slot] += recency
                own.first_age[slot], last_session[slot] = age, session
                own.weight[slot] = max(own.weight[slot], weight)
            weighted += _weigh(events, low, high, weighted, best, rating_spread, slots, history)
            high = low
        _normalise(weights.last, first, end)
        _normalise(weights.recent, first, end)
        _normalise(weights.lasting, first, end)
        _normalise(weights.liked, first, end)
        history.sessions[row], own.start[row + 1] = session + (end > first), size
        for slot in range(own.start[row], size):
            slots[own.item[slot]] = UNKNOWN


@inlined
def _first_back_from(values: Array, low: int, high: int, value: int) -> int:
    """Do what `first_from` does, in fewer steps where the place is near `high`."""
    step = 1
    while high - step >= low and values[high - step] >= value:
        high, step = high - step, 4 * step
    return first_from(values, max(low, high - step + 1), high, value)


@inlined
def _weigh(
    events: Events,
    low: int,
    high: int,
    later: int,
    best: float,
    spread: float,
    slots: Array,
    history: History,
) -> int:
    """Weigh those tied events that `weights.last` marks, and return their number.

    `later` items follow them.
    """
    weights, own = history.weights, history.own
    count, behind = 0, later + (high - low - 1) / 2
    # These are the powers 1.5 and 1.25, which roots give several times as fast.
    steep, gentle = (1 + behind) * np.sqrt(1 + behind), (2 + behind) * np.sqrt(np.sqrt(2 + behind))
    for at in range(low, high):
        if not weights.last[at]:
            continue
        slot, count = slots[events.item[at]], count + 1
        if own.negatives[slot]:
            weights.last[at] = 0
            continue
        rating, size = events.rating[at], np.sqrt(own.weight[slot])
        liking = 0.5 if np.isnan(rating) else np.exp(-min(max(best - rating, 0) / spread, 5))
        weights.last[at] = size / ((1 + later) * steep)
        weights.recent[at] = size / gentle
        weights.lasting[at] = size * np.sqrt(liking) / (10 + behind)
        weights.liked[at] = size * liking
    return count


@inlined
def _normalise(weights: Array, first: int, end: int) -> None:
    total = 0.0
    for at in range(np.uint64(first), np.uint64(end)):
        total += weights[at]
    for at in range(np.uint64(first), np.uint64(end if total else first)):
        weights[at] /= total

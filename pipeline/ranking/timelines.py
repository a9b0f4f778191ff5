"""Each user's events in order of time, in a store that takes more of them in any order."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from pipeline.data.log import DAY, UNKNOWN, Array
from pipeline.kernels.threads import inlined, kernel
from pipeline.models.histories import Histories

NEVER = np.iinfo(np.int64).min // 2
FOREVER = np.iinfo(np.int64).max // 2
# How far back a repeat is noticed. It keeps the work for a bot's event bounded.
_REPEAT_REACH = 1024


@dataclass(frozen=True, eq=False)
class Timelines(Histories):
    """Histories in the state's codes, with the events that speak against an item, whose weight is below 0."""

    seen: Array  # bool: `exclude_seen` bars the event's item

    columns: ClassVar[tuple[str, ...]] = (*Histories.columns, "seen")


class Events(NamedTuple):
    """In the state's codes, in order of arrival."""

    user: Array
    item: Array
    time: Array
    rating: Array
    weight: Array
    seen: Array

    def take(self, rows: Array | slice) -> "Events":
        return Events(*(column[rows] for column in self))


class Precedents(NamedTuple):
    """For each event, what its user's timeline held when it arrived."""

    is_new: Array  # False for an exact repeat, which is not stored
    last_time: Array  # of the user's interest in the same item, or NEVER
    top_weight: Array  # of the same
    has_returned: Array  # whether that interest already spans a day
    depth: Array  # the user's earlier events
    is_returning: Array  # whether the first of them is a day old


class Store(NamedTuple):
    """User u's events are start[u]:start[u] + length[u], with room for capacity[u]."""

    start: Array
    length: Array
    capacity: Array
    item: Array
    time: Array
    rating: Array
    weight: Array
    serial: Array  # 0 for the log's events, and rising from 1 for later ones as they come
    seen: Array


def grown(array: Array, size: int, fill: float = 0) -> Array:
    """With a last axis of at least `size`, and some to spare so that growing stays rare."""
    had = array.shape[-1]
    if size <= had:
        return array
    larger = np.full((*array.shape[:-1], max(size, had + had // 4 + 64)), fill, dtype=array.dtype)
    larger[..., :had] = array
    return larger


def _tally(codes: Array) -> tuple[Array, Array]:
    """As `np.unique` with counts, which is slow for a whole log."""
    if codes.max(initial=0) >= len(codes):
        return np.unique(codes, return_counts=True)
    counts = np.bincount(codes)
    return np.flatnonzero(counts), counts[counts > 0]


class TimelineStore:
    def __init__(self) -> None:
        types = np.int64, np.int64, np.int64, np.int32, np.int64, np.float64, np.float32, np.int32, bool
        self.arrays = Store(*(np.zeros(0, dtype=kind) for kind in types))
        self._used = self._later = 0

    @classmethod
    def of(cls, events: Events) -> "TimelineStore":
        """A log's events, which are in order of time. It is quicker than `add`, as it finds no precedents."""
        made = cls()
        made._make_room(events.user, spare=False)
        _append(made.arrays, events)
        return made

    def add(self, events: Events, fresh: bool) -> Precedents:
        self._make_room(events.user, spare=fresh)
        types = bool, np.int64, np.float32, bool, np.int32, bool
        found = Precedents(*(np.empty(len(events.user), kind) for kind in types))
        _insert(self.arrays, events, self._later + 1 if fresh else 0, found)
        self._later += int(found.is_new.sum()) * fresh
        return found

    def _make_room(self, user: Array, spare: bool) -> None:
        store = self.arrays
        start, length, capacity = (grown(a, int(user.max(initial=0)) + 1) for a in store[:3])
        users, more = _tally(user)
        needed = length[users] + more
        users, needed = users[needed > capacity[users]], needed[needed > capacity[users]]
        room = needed + needed // 2 * spare
        if room.sum() > self._used // 4:  # Moving so many to the end would leave much empty behind them.
            capacity[users] = needed + needed // 8 * spare
            users, room, self._used = np.arange(len(capacity)), capacity.copy(), 0
            columns = [np.zeros(room.sum(), column.dtype) for column in store[3:]]
        else:
            columns = [grown(column, self._used + room.sum()) for column in store[3:]]
        self.arrays = Store(start, length, capacity, *columns)
        _relocate(store, self.arrays, users.astype(np.int64), self._used + np.cumsum(room) - room, room)
        self._used += int(room.sum())

    def timelines(self, user: Array, before: Array) -> Timelines:
        """For each row, the user's events strictly before that row's time. UNKNOWN has none."""
        start, at = _spans(self.arrays, user, before)
        *columns, serial, seen = (column[at] for column in self.arrays[3:])
        return Timelines(user, start, *columns, serial > 0, seen)  # type: ignore[call-arg]


@inlined
def _move(old: Store, source: int, new: Store, target: int, count: int) -> None:
    """From the last to the first, so that the target may overlap the source's end."""
    for at in range(count - 1, -1, -1):
        was, to = np.uint64(source + at), np.uint64(target + at)
        new.item[to], new.time[to], new.rating[to] = old.item[was], old.time[was], old.rating[was]
        new.weight[to], new.serial[to], new.seen[to] = old.weight[was], old.serial[was], old.seen[was]


@kernel
def _relocate(old: Store, store: Store, users: Array, start: Array, capacity: Array) -> None:
    for at, user in enumerate(users):
        if store.length[user]:
            _move(old, store.start[user], store, start[at], store.length[user])
        store.start[user], store.capacity[user] = start[at], capacity[at]


@kernel
def _append(store: Store, events: Events) -> None:
    for event, user in enumerate(events.user):
        at = store.start[user] + store.length[user]
        store.item[at], store.time[at] = events.item[event], events.time[event]
        store.rating[at], store.weight[at] = events.rating[event], events.weight[event]
        store.seen[at] = events.seen[event]
        store.length[user] += 1


@inlined
def first_from(time: Array, low: int, high: int, moment: int) -> int:
    """The first place in time[low:high], which rises, that is at or after `moment`."""
    if low == high or time[high - 1] < moment:
        return high
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if time[middle] < moment else (low, middle)
    return low


@kernel
def _insert(store: Store, events: Events, serial: int, found: Precedents) -> None:
    """`serial` is the first event's."""
    items, times, ratings, weights = store.item, store.time, store.rating, store.weight
    for event in range(len(events.user)):
        user, item, time = events.user[event], events.item[event], events.time[event]
        rating, weight = events.rating[event], events.weight[event]
        first = store.start[user]
        end = first + store.length[user]
        low, place = first_from(times, first, end, time), first_from(times, first, end, time + 1)
        is_new = True
        for at in range(low, place if serial else low):  # A log has no exact repeats.
            if items[at] == item and weights[at] == weight and (ratings[at] == rating or np.isnan(rating)):
                is_new = False
        found.is_new[event] = is_new
        if not is_new:
            continue

        near = range(np.uint64(max(first, place - _REPEAT_REACH)), np.uint64(min(end, place + _REPEAT_REACH)))
        matches, since, last_time, top_weight = 0, FOREVER, NEVER, np.float32(0)
        for at in near:  # This loop vectorises, and mostly spares the next.
            matches += items[at] == item
        if matches:
            for at in near:
                if items[at] == item and weights[at] > 0:
                    last_time, top_weight = times[at], max(top_weight, weights[at])
                    since = min(since, last_time)
        if place < end:
            _move(store, place, store, place + 1, end - place)
        items[place], times[place], ratings[place], weights[place] = item, time, rating, weight
        store.serial[place], store.seen[place] = serial, events.seen[event]
        serial += serial > 0
        store.length[user] += 1
        found.last_time[event], found.top_weight[event] = last_time, top_weight
        found.has_returned[event] = last_time >= since + DAY
        found.depth[event], found.is_returning[event] = low - first, time - times[first] >= DAY


@kernel
def _spans(store: Store, user: Array, before: Array) -> tuple[Array, Array]:
    start = np.zeros(len(user) + 1, np.int64)
    for row in range(len(user)):
        start[row + 1] = start[row]
        if user[row] != UNKNOWN and user[row] < len(store.start):
            first = store.start[user[row]]
            start[row + 1] += (
                first_from(store.time, first, first + store.length[user[row]], before[row]) - first
            )
    at = np.empty(start[-1], np.int64)
    for row in range(len(user)):
        for place in range(start[row], start[row + 1]):
            at[place] = store.start[user[row]] + place - start[row]
    return start, at

"""Each user's events in order of time, in a store that takes more of them in any order."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pipeline.data.log import DAY, UNKNOWN, Array
from pipeline.kernels.arrays import first_from, grown
from pipeline.kernels.threads import inlined, kernel
from pipeline.lazy import lazy
from pipeline.models.histories import Histories

NEVER = np.iinfo(np.int64).min // 2
FOREVER = np.iinfo(np.int64).max // 2
# How far back a repeat is noticed. It keeps the work for a bot's event bounded.
_REPEAT_REACH = 1024


class Events(NamedTuple):
    """The columns that ranking keeps of each event, in the state's codes."""

    item: Array  # int32
    time: Array  # int64
    rating: Array  # float64, or NaN
    weight: Array  # float32: how much interest it shows. Below 0 it speaks against the item.
    seen: Array  # bool: `exclude_seen` bars the item, as this is a target or a negative event
    meaning: Array  # int8: the `Meaning` of its type
    details: Array  # uint32: a hash of its optional fields, which tells a duplicate from another event

    def take(self, rows: Array | slice) -> "Events":
        return Events(*[column[rows] for column in self])


_EVENT_COLUMNS = attrgetter(*Events._fields)


@dataclass(frozen=True, eq=False)
class Timelines(Histories):
    """Histories in the state's codes, with every column of `Events`. They include negative events."""

    seen: Array
    meaning: Array
    details: Array

    columns: ClassVar[tuple[str, ...]] = (*Histories.columns, "seen", "meaning", "details")
    identity: ClassVar[tuple[str, ...]] = (*Histories.identity, "details")

    @classmethod
    def of_events(cls, user: Array, start: Array, events: Events, fresh: Array) -> "Timelines":
        item, time, rating, weight, *others = events
        return cls(user, start, item, time, rating, weight, fresh, *others)

    @lazy
    def shows_interest(self) -> Array:
        """Per row: whether any of its events has a positive weight."""
        return _shows_interest(self.start, self.weight)

    @lazy
    def events_as_tuple(self) -> Events:
        """The columns in a form that a kernel can take."""
        return Events(*_EVENT_COLUMNS(self))


class Precedents(NamedTuple):
    """For each event, what its user's timeline held when it came."""

    is_new: Array  # False for a duplicate, which is not stored
    last_time: Array  # of the user's interest in the same item, or NEVER
    top_weight: Array  # of that interest
    has_returned: Array  # whether that interest already spans a day
    depth: Array  # the number of the user's earlier events
    is_returning: Array  # whether the first of them is a day old


class Store(NamedTuple):
    """User u's events are start[u]:start[u] + length[u], with room for capacity[u]."""

    start: Array
    length: Array
    capacity: Array
    serial: Array  # per event: 0 for the log's, and rising from 1 for live ones as they come
    events: Events


class TimelineStore:
    def __init__(self, like: Events) -> None:
        """Make an empty store, whose columns have the types of those of `like`."""
        start, length, capacity = np.zeros((3, 0), np.int64)
        self.arrays = Store(start, length, capacity, np.zeros(0, np.int32), like.take(np.zeros(0, int)))
        self._used = self._live = 0

    def append(self, user: Array, events: Events) -> None:
        """Take a log's events, which are in order of time.

        It is quicker than `add`, as it finds no precedents.
        """
        self._make_room(user, spare=False)
        _append(self.arrays, user, events)

    def add(self, user: Array, events: Events, live: bool) -> Precedents:
        """Take events in any order. If they are `live`, duplicates are left out."""
        self._make_room(user, spare=live)
        types = bool, np.int64, np.float32, bool, np.int32, bool
        found = Precedents(*(np.empty(len(user), kind) for kind in types))
        _insert(self.arrays, user, events, self._live + 1 if live else 0, found)
        self._live += int(found.is_new.sum()) * live
        return found

    def timelines(self, user: Array, before: Array) -> Timelines:
        """Return for each row the user's events strictly before that row's time. UNKNOWN has none."""
        start, at = _spans(self.arrays, user, before)
        return Timelines.of_events(user, start, self.arrays.events.take(at), self.arrays.serial[at] > 0)

    def _make_room(self, user: Array, spare: bool) -> None:
        store = self.arrays
        users, needed = _tally(user)
        if not len(users):
            return
        start, length, capacity = (grown(array, int(users[-1]) + 1) for array in store[:3])
        needed += length[users]
        if not len(short := (needed > capacity[users]).nonzero()[0]):
            return
        users, needed = users[short], needed[short]
        room, columns = needed + needed // 2 * spare, [store.serial, *store.events]
        # Moving so many to the end would leave much empty behind them.
        if (more := int(room.sum())) > self._used // 4:
            capacity[users] = needed + needed // 8 * spare
            users, room, self._used, more = np.arange(len(capacity)), capacity.copy(), 0, int(capacity.sum())
            columns = [np.zeros(more, column.dtype) for column in columns]
        elif self._used + more > len(store.serial):
            columns = [grown(column, self._used + more) for column in columns]
        self.arrays = Store(start, length, capacity, columns[0], Events(*columns[1:]))
        _relocate(store, self.arrays, users, self._used, room)
        self._used += more


def _tally(codes: Array) -> tuple[Array, Array]:
    """Return what `np.unique` with counts does, which is slow both for one event and for a whole log."""
    if len(codes) == 1:
        return codes.astype(np.int64), np.ones(1, np.int64)
    if codes.max(initial=0) >= len(codes):
        return np.unique(codes.astype(np.int64), return_counts=True)
    counts = np.bincount(codes)
    return np.flatnonzero(counts), counts[counts > 0]


@inlined
def _copy(source: Events, at: Any, target: Events, to: Any) -> None:
    target.item[to], target.time[to] = source.item[at], source.time[at]
    target.rating[to], target.weight[to] = source.rating[at], source.weight[at]
    target.seen[to], target.meaning[to] = source.seen[at], source.meaning[at]
    target.details[to] = source.details[at]


@inlined
def _move(old: Store, source: int, new: Store, target: int, count: int) -> None:
    """Copy events from the last to the first, so that the target may overlap the source's end."""
    for offset in range(count - 1, -1, -1):
        at, to = np.uint64(source + offset), np.uint64(target + offset)
        _copy(old.events, at, new.events, to)
        new.serial[to] = old.serial[at]


@kernel
def _relocate(old: Store, store: Store, users: Array, start: int, capacity: Array) -> None:
    for at, user in enumerate(users):
        if store.length[user]:
            _move(old, store.start[user], store, start, store.length[user])
        store.start[user], store.capacity[user] = start, capacity[at]
        start += capacity[at]


@kernel
def _append(store: Store, users: Array, events: Events) -> None:
    for event, user in enumerate(users):
        _copy(events, event, store.events, store.start[user] + store.length[user])
        store.length[user] += 1


@kernel
def _insert(store: Store, users: Array, events: Events, serial: int, found: Precedents) -> None:
    """Insert each event at its time. `serial` is that of the first."""
    items, times, weights = store.events.item, store.events.time, store.events.weight
    for event, user in enumerate(users):
        item, time = events.item[event], events.time[event]
        first = store.start[user]
        end = first + store.length[user]
        low, place = first_from(times, first, end, time), first_from(times, first, end, time + 1)
        is_new = True
        for at in range(low, place if serial else low):  # A log has no duplicates.
            if items[at] == item and store.events.details[at] == events.details[event]:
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
        _copy(events, event, store.events, place)
        store.serial[place] = serial
        serial += serial > 0
        store.length[user] += 1
        found.last_time[event], found.top_weight[event] = last_time, top_weight
        found.has_returned[event] = last_time >= since + DAY
        found.depth[event], found.is_returning[event] = low - first, time - times[first] >= DAY


@kernel
def _shows_interest(start: Array, weight: Array) -> Array:
    found = np.zeros(len(start) - 1, np.bool_)
    for row in range(len(found)):
        for at in range(start[row], start[row + 1]):
            if weight[at] > 0:
                found[row] = True
                break
    return found


@kernel
def _spans(store: Store, user: Array, before: Array) -> tuple[Array, Array]:
    start = np.zeros(len(user) + 1, np.int64)
    for row in range(len(user)):
        start[row + 1] = start[row]
        if user[row] != UNKNOWN and user[row] < len(store.start):
            first = store.start[user[row]]
            end = first_from(store.events.time, first, first + store.length[user[row]], before[row])
            start[row + 1] += end - first
    at = np.empty(start[-1], np.int64)
    for row in range(len(user)):
        for place in range(start[row], start[row + 1]):
            at[place] = store.start[user[row]] + place - start[row]
    return start, at

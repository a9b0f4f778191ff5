"""All that is known at a moment, built by one pass over the events in order of time."""

import threading
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.data.log import DAY, UNKNOWN, Array, EventLog, Vocabulary
from pipeline.kernels.order import grouped
from pipeline.ranking.counts import TRENDS, Counts, count, count_log, is_tick
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.timelines import FOREVER, Events, Precedents, Timelines, TimelineStore, grown

_ARRIVALS_FOR_NOW = 64


class Ids(Vocabulary):
    """A log's vocabulary, and after it the ids that came later. A code never changes."""

    def __init__(self, known: Vocabulary) -> None:
        self._known, self._room = known, known.ids
        self.ids = known.ids

    @cached_property
    def _positions(self) -> dict[str, int]:
        return self._known._positions

    @cached_property
    def _floats(self) -> dict[str, str]:
        return self._known._floats

    def encode_rows(self, ids: Array, rows: Array) -> Array:
        """The codes of ids[rows]. New ids are numbered as they come, however rows are cut into calls."""
        codes = self.lookup(ids)
        new = dict.fromkeys(rows[codes[rows] == UNKNOWN].tolist())
        if new and self._positions is self._known._positions:
            self._positions = dict(self._positions)
        self._room = grown(self._room, len(self) + len(new))
        for code, at in enumerate(new, len(self)):
            self._room[code], self._positions[ids[at]], codes[at] = ids[at], code, code
        self.ids = self._room[: len(self) + len(new)]
        return np.asarray(codes[rows])


class Counted(NamedTuple):
    """The counts of a log, less the columns that repeat it. A state that starts from them needs no pass."""

    is_tick: Array  # per event
    counts: Counts

    @classmethod
    def of(cls, is_tick: Array, counts: Counts) -> "Counted":
        names = "clock", "last_arrival", "arrival_user", "arrival_item", "arrival_time", "arrival_before"
        repeats = {name: getattr(counts, name)[:0] for name in names}
        return cls(is_tick, Counts(*map(np.array, counts._replace(**repeats))))

    def restored(self, log: EventLog) -> Counts:
        """A copy, which later events may change."""
        user, item = (codes[self.is_tick].astype(np.int32, copy=False) for codes in (log.user, log.item))
        counts, time = Counts(*map(np.array, self.counts)), log.time[self.is_tick]
        start, fitted = grouped(item, np.arange(len(item), dtype=np.int32), len(log.items))
        counts = counts._replace(fitted_start=start, fitted=fitted, clock=time.copy())
        return counts._replace(arrival_user=user, arrival_item=item, arrival_time=time)


class State:
    """Timelines and counts. It is not safe to read while events are being added."""

    def __init__(self, log: EventLog, feedback: Feedback, counted: Counted | None = None) -> None:
        """`counted` is that of an earlier state with this log and feedback."""
        self.log, self.feedback = log, feedback
        self.users, self.items = Ids(log.users), Ids(log.items)
        self.catalogue = log.catalogue or EMPTY
        self.items.encode_rows(self.catalogue.ids.ids, np.arange(len(self.catalogue)))
        self.fitted_items, self.later_events = len(self.items), 0
        self._fitted_now, self._counting = (
            _newest(log.time[-max(_ARRIVALS_FOR_NOW, len(log) // 250) :]),
            threading.RLock(),
        )
        events = self._events(log, log.user, log.item)
        self._counts: Counts | None = None
        self._start: Counted | tuple[Events, Precedents]
        if counted:
            self.store, self._start, ticks = TimelineStore.of(events), counted, counted.is_tick
        else:
            self.store = TimelineStore()
            self._start = events, self.store.add(events, fresh=False)
            ticks = is_tick(*self._start)
        self.fitted_ticks = int(np.count_nonzero(ticks))

    @property
    def counted(self) -> Counted:
        """As of the fit. Counted on first use, as ratings and most baselines need none."""
        with self._counting:
            if not isinstance(self._start, Counted):
                counts = count_log(*self._start, len(self.log.items))
                self._start = Counted.of(is_tick(*self._start), counts)
            return self._start

    @property
    def counts(self) -> Counts:
        with self._counting:
            if self._counts is None:
                self._counts = self.counted.restored(self.log).with_room(len(self.items), 0)
            return self._counts

    @cached_property
    def best_trend(self) -> int:
        """The trend whose top ten best foresaw each next event, as of the fit. The longest among equals."""
        return TRENDS - 1 - int(self.counts.gains[::-1].argmax())

    def encode(self, log: EventLog) -> Events:
        """Its unknown users and items join."""
        user, item = (
            self.users.encode_rows(log.users.ids, log.user),
            self.items.encode_rows(log.items.ids, log.item),
        )
        return self._events(log, user, item)

    def record(self, events: Events) -> Precedents:
        """The first half of `add`. Timelines are read as of a moment, so they may run ahead of the counts."""
        self.best_trend  # noqa: B018  It is settled before any later event counts.
        self._counts = self.counts.with_room(len(self.items), len(events.user))
        precedents = self.store.add(events, fresh=True)
        self.later_events += int(precedents.is_new.sum())
        return precedents

    def add(self, events: Events) -> Array:
        """Events may come in any order. Returns which were new: an exact repeat counts once."""
        precedents = self.record(events)
        count(self.counts, events, precedents, 0, len(events.user), True)
        return precedents.is_new

    def add_items(self, changes: Catalogue) -> Array:
        """Lay `changes` over the catalogue, which becomes a new object, and return their items' codes."""
        codes = self.items.encode_rows(changes.ids.ids, np.arange(len(changes)))
        self.catalogue = self.catalogue.changed(replace(changes, ids=Vocabulary(self.items.ids[codes])))
        self._counts = self.counts.with_room(len(self.items), 0)
        return codes

    def timelines(self, user: Array, before: Array | None = None) -> Timelines:
        return self.store.timelines(user, np.full(len(user), FOREVER) if before is None else before)

    def own_events(self, log: EventLog) -> Timelines:
        """A row for each user of `log`, to be `joined` to theirs. Items that the state lacks are left out."""
        events = self._events(log, log.user, self.items.lookup(log.items.ids)[log.item])
        rows = np.flatnonzero((events.item != UNKNOWN) & (events.weight != 0))
        start, rows = grouped(log.user[rows], rows, len(log.users))
        _, *columns, seen = events.take(rows)
        user = np.arange(len(log.users), dtype=np.int32)
        return Timelines(user, start, *columns, np.ones(len(rows), bool), seen)  # type: ignore[call-arg]

    @property
    def now(self) -> int:
        """The newest event's time, unless it lies far beyond the others that came last."""
        if not self.later_events:
            return self._fitted_now
        last = self.counts.arrival_time[: self.counts.arrivals[0]][-_ARRIVALS_FOR_NOW:]
        return max(self._fitted_now, _newest(np.sort(last)))

    def popularity(self) -> Array:
        """Each item's log2 count at the half-life that best foresaw next events. Minus infinity for none."""
        counts, trend = self.counts, self.best_trend
        faded = counts.log_count[trend, : len(self.items)] - counts.ticks[0] / counts.half_life[trend]
        return np.asarray(faded, dtype=np.float32)

    def _events(self, log: EventLog, user: Array, item: Array) -> Events:
        rating = np.full(len(log), np.nan) if log.rating is None else np.require(log.rating, np.float64, "W")
        if self.log.scale and (log is not self.log or log.declared_scale):
            rating = rating.clip(*self.log.scale)
        time = np.require(log.time, np.int64, "W")
        user, item = (np.require(codes, np.int32, "W") for codes in (user, item))
        return Events(user, item, time, rating, self.feedback.weight(log), self.feedback.is_seen(log))


def _newest(times: Array) -> int:
    """The last of these rising times, strays aside."""
    low, high = int(times[len(times) // 4]), int(times[len(times) * 3 // 4])
    return int(times[times <= high + max(DAY, 20 * (high - low))][-1])

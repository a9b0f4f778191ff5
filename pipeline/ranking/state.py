"""All that is known at a moment, built by one pass over the events in order of time."""

import threading
from dataclasses import replace
from functools import cached_property

import numpy as np

from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.data.log import DAY, UNKNOWN, Array, EventLog, Vocabulary
from pipeline.ranking.counts import TRENDS, Counts, count, is_tick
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


class State:
    """Timelines and counts. It is not safe to read while events are being added."""

    def __init__(self, log: EventLog, feedback: Feedback) -> None:
        self.log, self.feedback = log, feedback
        self.users, self.items = Ids(log.users), Ids(log.items)
        self.catalogue = log.catalogue or EMPTY
        self.items.encode_rows(self.catalogue.ids.ids, np.arange(len(self.catalogue)))
        self.store, self.later_events = TimelineStore(), 0
        self._fitted_now, self._counting = (
            _newest(log.time[-max(_ARRIVALS_FOR_NOW, len(log) // 250) :]),
            threading.Lock(),
        )
        events = self._events(log, log.user, log.item)
        self._uncounted: tuple[Events, Precedents] | None = events, self.store.add(events, fresh=False)
        self.fitted_ticks = int(is_tick(*self._uncounted).sum())
        self._counts = Counts.empty(self.fitted_ticks)

    @property
    def counts(self) -> Counts:
        """Counted on first use, as ratings and most baselines need none."""
        with self._counting:
            if self._uncounted:
                self._counts = self._counts.with_room(len(self.items), self.fitted_ticks)
                count(self._counts, *self._uncounted, 0, len(self.log))
                self._uncounted = None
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
        count(self.counts, events, precedents, 0, len(events.user))
        return precedents.is_new

    def add_items(self, changes: Catalogue) -> None:
        """Lay `changes` over the catalogue, which becomes a new object. Unknown items join."""
        codes = self.items.encode_rows(changes.ids.ids, np.arange(len(changes)))
        self.catalogue = self.catalogue.changed(replace(changes, ids=Vocabulary(self.items.ids[codes])))
        self._counts = self.counts.with_room(len(self.items), 0)

    def timelines(self, user: Array, before: Array | None = None) -> Timelines:
        return self.store.timelines(user, np.full(len(user), FOREVER) if before is None else before)

    def own_events(self, log: EventLog) -> Timelines:
        """A row for each user of `log`, for one question. Items that the state lacks are left out."""
        events = self._events(log, log.user, self.items.lookup(log.items.ids)[log.item])
        events = events.take(np.flatnonzero((events.item != UNKNOWN) & (events.weight != 0)))
        store = TimelineStore()
        store.add(events, fresh=True)
        return store.timelines(np.arange(len(log.users), dtype=np.int32), np.full(len(log.users), FOREVER))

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
        rating = np.full(len(log), np.nan) if log.rating is None else log.rating
        if self.log.scale:
            rating = rating.clip(*self.log.scale)
        time = np.require(log.time, np.int64, "W")
        user, item = (np.require(codes, np.int32, "W") for codes in (user, item))
        return Events(user, item, time, rating, self.feedback.weight(log), self.feedback.is_seen(log))


def _newest(times: Array) -> int:
    """The last of these rising times, strays aside."""
    low, high = int(times[len(times) // 4]), int(times[len(times) * 3 // 4])
    return int(times[times <= high + max(DAY, 20 * (high - low))][-1])

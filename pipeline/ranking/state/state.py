"""The state: all that is known of users and items at a moment, built by one pass over the events."""

import threading
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.data.item_columns import numbers_in
from pipeline.data.log import DAY, UNKNOWN, Array, EventLog, Vocabulary
from pipeline.kernels.arrays import writable
from pipeline.kernels.order import grouped
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.state.admission import Admission, Quotas
from pipeline.ranking.state.counts import TRENDS, Batch, Counts, count, count_log
from pipeline.ranking.state.ids import Ids
from pipeline.ranking.state.impressions import Impressions, is_impression
from pipeline.ranking.state.interactions import Interactions, is_interaction
from pipeline.ranking.state.moments import Moments
from pipeline.ranking.state.timelines import FOREVER, Events, Timelines, TimelineStore

_EVENTS_FOR_NOW, _EVENTS_FOR_QUOTAS = 64, 20_000


class FittedCounts(NamedTuple):
    """What a model stores of its log's counts, so that loading it needs no pass over the events."""

    is_interaction: Array  # per event of the log
    half_life: Array
    table: Array
    leaders: Array
    gains: Array


class State:
    """Users' timelines, items' counts and the catalogue. It is not safe to read while events are being added.

    Users and items are known by their codes: their positions in `users` and `items`, which start with the
    log's.
    """

    def __init__(self, log: EventLog, feedback: Feedback, fitted: FittedCounts | None = None) -> None:
        """`fitted` comes from an earlier state with this log and feedback."""
        self.log, self.feedback, self.catalogue = log, feedback, log.catalogue or EMPTY
        self.users, self.items = Ids(log.users), Ids(log.items)
        self.items.encode_rows(self.catalogue.ids.ids, np.arange(len(self.catalogue)))
        self.fitted_items, self.live_events = len(self.items), 0
        self._fitted_now = _newest(log.time[-max(_EVENTS_FOR_NOW, len(log) // 250) :])
        self._counting, self._local = threading.RLock(), threading.local()
        self._numbers: dict[str, Array] = {}

        user, events = writable(log.user, np.int32), self._events(log, log.item)
        is_shown = is_impression(events)
        shown = user[is_shown], events.take(is_shown)
        if not (is_kept := events.weight != 0).all():  # An impression is in no timeline.
            user, events = user[is_kept], events.take(is_kept)
        self.store = TimelineStore(events)
        self._fitted: FittedCounts | Batch
        if fitted:
            self.store.append(user, events)
            self._fitted, self._is_interaction = fitted, fitted.is_interaction
        else:
            self._fitted = Batch(user, events, self.store.add(user, events, live=False))
            self._is_interaction = np.zeros(len(log), bool)
            self._is_interaction[is_kept] = is_interaction(events, self._fitted.precedents)
        self.fitted_interactions = int(np.count_nonzero(self._is_interaction))
        self._live: tuple[Counts, Interactions] | None = None
        self.impressions = Impressions(*shown, self.store.arrays, len(self.items))

    @property
    def fitted(self) -> FittedCounts:
        """The counts as of the fit.

        They are counted on first use, as ratings and most baselines need none.
        """
        with self._counting:
            if isinstance(self._fitted, Batch):
                counts = count_log(self._fitted, len(self.log.items))
                parts = counts.half_life, counts.table, counts.leaders, counts.gains
                self._fitted = FittedCounts(self._is_interaction, *parts)
            return self._fitted

    @property
    def counts(self) -> Counts:
        return (self._live or self._make_room(0))[0]

    @property
    def interactions(self) -> Interactions:
        return (self._live or self._make_room(0))[1]

    @cached_property
    def best_trend(self) -> int:
        """The trend whose top ten best foresaw each next event, as of the fit. The longest among equals."""
        return TRENDS - 1 - int(self.fitted.gains[::-1].argmax())

    @cached_property
    def log_spans(self) -> Array:
        """For each decayed count, the log2 of the number of interactions that it rests on."""
        return np.log2(np.minimum(self.fitted.half_life, max(self.fitted_interactions, 1)), dtype=np.float32)

    @cached_property
    def rating_spread(self) -> float:
        """The standard deviation of the log's ratings, or 1 if they have none."""
        return (self.log.rating is not None and float(np.nanstd(self.log.rating))) or 1.0

    @property
    def is_as_fitted(self) -> bool:
        """Whether it has taken no live event and no change to the catalogue."""
        is_unused = not (self.live_events or self.impressions.live)
        return is_unused and self.catalogue is (self.log.catalogue or EMPTY)

    @property
    def now(self) -> int:
        """The newest event's time, unless it lies far beyond the others that came last."""
        if not self.live_events:
            return self._fitted_now
        last = self.counts.clock[: self.counts.event_index[0]][-_EVENTS_FOR_NOW:]
        return max(self._fitted_now, _newest(last))

    def timelines(self, user: Array, before: Array | None = None) -> Timelines:
        """Return these users' events, or for each row those strictly `before` a time."""
        return self.store.timelines(user, np.full(len(user), FOREVER) if before is None else before)

    def timelines_of(self, log: EventLog) -> Timelines:
        """Return a row for each user of `log`, to be `joined` to theirs. Unknown items are left out."""
        item = log.item if log.items is self.items else self.items.lookup(log.items.ids)[log.item]
        events = self._events(log, item)
        rows = np.flatnonzero((events.item != UNKNOWN) & (events.weight != 0))
        start, rows = grouped(log.user[rows], rows, len(log.users))
        user = np.arange(len(log.users), dtype=np.int32)
        return Timelines.of_events(user, start, events.take(rows), np.ones(len(rows), bool))

    def present(self, queries: int) -> Moments:
        """Return the moments of so many queries that know every event so far."""
        return Moments.present(self.counts, self.interactions, queries)

    def numbers(self, column: str) -> Array:
        """Return each item's number in a column of the catalogue, such as its price, or NaN if it
        has none.
        """
        known = self._numbers.get(column)
        if known is None:
            rows = self.catalogue.ids.lookup(self.items.ids)
            known = self._numbers[column] = numbers_in(self.catalogue, column)[rows]
        elif len(known) < len(self.items):  # An item that came by an event has no row.
            known = self._numbers[column] = np.append(known, np.full(len(self.items) - len(known), np.nan))
        return known

    def slots(self) -> Array:
        """Return this thread's working array, with UNKNOWN for every item. A kernel must leave it so."""
        slots: Array | None = getattr(self._local, "slots", None)
        if slots is None or len(slots) < len(self.items):
            slots = self._local.slots = np.full(len(self.items) + len(self.items) // 4, UNKNOWN, np.int32)
        return slots

    def encode(self, log: EventLog) -> tuple[Array, Events]:
        """Return the users and events of `log` in the state's codes, less the ignored. New ids join."""
        if not (weight := self.feedback.weight(log)).all():
            is_kept = (weight != 0) | self.feedback.is_impression(log) | self.feedback.is_look(log)
            log = log if is_kept.all() else log.take(is_kept)
        user = self.users.encode_rows(log.users.ids, log.user)
        return user, self._events(log, self.items.encode_rows(log.items.ids, log.item))

    def record(self, user: Array, events: Events) -> tuple[Batch, Array]:
        """Take live events. Return those with a weight as they are to be counted, and which were new.

        Timelines are read as of a moment, so a replay lets them run ahead of the counts.
        """
        is_other, serial = events.weight != 0, self.live_events
        if not self.impressions.size and is_other.all():
            batch = self._record_others(user, events)
            return batch, batch.precedents.is_new
        batch = self._record_others(user[is_other], events.take(is_other))
        return batch, self.impressions.record(user, events, batch, self.store.arrays, serial)

    def _record_others(self, user: Array, events: Events) -> Batch:
        admission = self._admission  # Its quotas must come from the timelines as of the fit.
        self._make_room(len(user))
        precedents = self.store.add(user, events, live=True)
        self.live_events += int(precedents.is_new.sum())
        return Batch(user, events._replace(weight=admission.weights(user, events, precedents)), precedents)

    def add(self, user: Array, events: Events) -> Array:
        """Take live events in any order, and return which were new. A duplicate counts once."""
        batch, is_new = self.record(user, events)
        count(self.counts, self.interactions, batch, 0, len(batch.user), True)
        self.impressions.count()
        return is_new

    def add_items(self, changes: Catalogue, whole: Catalogue | None = None) -> Array:
        """Lay `changes` over the catalogue, which becomes a new object, and return their items' codes.

        whole: the catalogue after the changes, if they also drop cells or columns.
        """
        codes = self.items.encode_rows(changes.ids.ids, np.arange(len(changes)))
        if whole is None:
            whole = self.catalogue.changed(replace(changes, ids=Vocabulary(self.items.ids[codes])))
        self.catalogue = whole
        self._numbers = {}
        self._make_room(0)
        self._admission.confirm(codes)
        return codes

    def _make_room(self, more_events: int) -> tuple[Counts, Interactions]:
        with self._counting:
            if self._live is None:
                log, (rows, *arrays) = self.log, self.fitted
                time = log.time[rows]
                interactions = Interactions.of(log.user[rows], log.item[rows], time, len(log.items))
                counts = Counts.of(*arrays, time)  # type: ignore[call-arg]
            else:
                counts, interactions = self._live
            sizes = len(self.items), more_events
            self.impressions.make_room(len(self.items))
            self._live = counts.with_room(*sizes), interactions.with_room(*sizes)
            return self._live

    @cached_property
    def _admission(self) -> Admission:
        """Its quotas come from the end of the log, as at its start every user is new."""
        store, size = self.store.arrays, self.fitted_interactions
        user, time = (
            column[size - size // 4 - 1 : size][-_EVENTS_FOR_QUOTAS:]
            for column in (self.interactions.user, self.interactions.time)
        )
        quotas = Quotas.of(user, time - store.events.time[store.start[user]] < DAY)
        return Admission(quotas, len(self.log.users), self.fitted_items)

    def _events(self, log: EventLog, item: Array) -> Events:
        rating = np.full(len(log), np.nan) if log.rating is None else writable(log.rating, np.float64)
        if self.log.scale and (log is not self.log or log.declared_scale):
            rating = rating.clip(*self.log.scale)
        item, time = writable(item, np.int32), writable(log.time, np.int64)
        weight = self.feedback.weight(log)
        seen = self.feedback.is_seen(log, weight)
        if not weight.all():
            position = log.numbers("position")
            rating = np.where(weight == 0, np.nan if position is None else position, rating)
        return Events(item, time, rating, weight, seen, self.feedback.meanings(log), log.details_hash)


def _newest(times: Array) -> int:
    """Return the last of these rising times, leaving out any that lie far beyond the others."""
    low, high = int(times[len(times) // 4]), int(times[len(times) * 3 // 4])
    return int(times[times <= high + max(DAY, 20 * (high - low))][-1])

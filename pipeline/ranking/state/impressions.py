"""What was shown to whom, and what became of it. An *impression* is one item that one user was shown.

Each user's impressions are kept like their events. Each item has decayed counts of its *showings* and of its
*clicks*. A showing is an impression with no other of that user and item in the half hour before it, so a
reload counts once. A click is an event that shows interest within half an hour of an impression, unless
its user showed interest in the item in the day before. So no account can lift an item by clicking on and on.

A *look* is a live click or view that the model ignores, as its log had no such type. It teaches the model
nothing, but it is a click here, or every shown item would seem to be ignored.

Impressions come in bursts that follow the site's layout, so these counts decay with the clock, and not with
the number of events.
"""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import DAY, SECOND, UNKNOWN, Array
from pipeline.kernels.arrays import first_from, grown
from pipeline.kernels.threads import inlined, kernel
from pipeline.ranking.feedback.event_types import Meaning
from pipeline.ranking.state.counts import Batch
from pipeline.ranking.state.timelines import FOREVER, Events, Store, TimelineStore

CLICK_WINDOW = 30 * 60 * SECOND
HALF_LIVES = np.r_[240 * 6.0 ** np.arange(6), np.inf]  # in seconds: from 4 minutes to 22 days, and none
# An item's row of the tally. Showings count by how often their position is clicked. Times are in seconds.
SHOWN, CLICKED = 0, len(HALF_LIVES)
FIRST_SHOWN, LAST_SHOWN, _AS_OF, COLUMNS = range(2 * len(HALF_LIVES), 2 * len(HALF_LIVES) + 4)
_POSITION_EDGES = np.array([1, 2, 3, 4, 6, 9, 14, 22, 35, 60]) + 0.5
_POSITION_SHRINKAGE = 20  # clicks at the overall rate, which each range of positions starts with


def is_impression(events: Events) -> Array:
    """Tell which events are impressions. Those have no rating, and hold their position in its place."""
    return np.asarray((events.weight == 0) & (events.meaning == Meaning.IMPRESSION))


class _Marks(NamedTuple):
    """Showings and clicks, to be added to the tally."""

    item: Array
    time: Array
    shown: Array
    clicked: Array


class Impressions:
    """The impressions of a log and those that came since. How they are cut into batches changes nothing."""

    def __init__(self, user: Array, shown: Events, timelines: Store, items: int) -> None:
        """Take a log's impressions. `timelines` must hold the log's other events, and no live one."""
        self.store, self.looks = TimelineStore(shown), TimelineStore(shown)
        # The same impressions with the roles swapped: each item's timeline of users.
        self.by_item = TimelineStore(shown)
        self.size, self.live, self._live_shown = len(user), 0, 0  # `live` counts the looks too.
        self._tally, self._items, self._counted = np.zeros(items * COLUMNS), items, 0
        self._position_weights, self.click_rate = np.ones(len(_POSITION_EDGES) + 2), 0.05
        self._waiting = _Marks(shown.item[:0], shown.time[:0], *np.zeros((2, 0)))
        if not len(user):
            return
        precedents = self.store.add(user, _as_interest(shown), live=False)
        self.by_item.append(shown.item, shown._replace(item=user))
        showings = shown.take(shown.time - precedents.last_time >= CLICK_WINDOW)
        clicks, position = _fitted_clicks(timelines, self.store.arrays)
        self._learn_positions(showings.rating, position)
        weight = self._position_weights[_range_of(showings.rating)]
        for marks in (
            _Marks(showings.item, showings.time, weight, 0 * weight),
            _Marks(timelines.events.item[clicks], timelines.events.time[clicks], *_only_clicks(len(clicks))),
        ):
            _add(self.tally, marks)

    @property
    def tally(self) -> Array:
        """Items × COLUMNS. Each row's counts are as of its latest showing or click."""
        return self._tally[: self._items * COLUMNS].reshape(-1, COLUMNS)

    def make_room(self, items: int) -> None:
        self._tally, self._items = grown(self._tally, items * COLUMNS), items

    def record(self, user: Array, events: Events, others: Batch, timelines: Store, serial: int) -> Array:
        """Take a batch of live events, and return which were new. Showings and clicks wait for `count`.

        `others` are those of its events that have a weight. `timelines` has taken them, and held `serial`
        live events before.
        """
        is_shown, is_other = is_impression(events), events.weight != 0
        is_look = ~is_shown & ~is_other
        is_new, is_first = np.zeros((2, len(user)), bool)
        for rows, store in ((is_shown, self.store), (is_look, self.looks), (is_other, None)):
            if rows.any():
                own = events.take(rows)
                found = store.add(user[rows], _as_interest(own), live=True) if store else others.precedents
                is_new[rows] = found.is_new
                pause = CLICK_WINDOW if store is self.store else DAY
                is_first[rows] = found.is_new & (own.time - found.last_time >= pause)
        if (is_added := is_new & is_shown).any():
            self.by_item.add(events.item[is_added], events._replace(item=user).take(is_added), live=True)
        # Whichever of a showing and its click came later completes the pair.
        serials = np.cumsum(is_new & np.array([is_shown, is_look, is_other]), axis=1)
        serials += np.array([[self._live_shown], [self.live - self._live_shown], [serial]])
        rows = np.flatnonzero(is_first & (events.weight >= 0))
        first, is_showing = events.take(rows), is_shown[rows]
        stores = self.store.arrays, self.looks.arrays, timelines
        clicked = _pairs(*stores, user[rows], first, is_showing, np.ascontiguousarray(serials[:, rows]))
        weight = self._position_weights[_range_of(first.rating)] * is_showing
        marks = first.item, first.time, weight, clicked
        waiting = (column[self._counted :] for column in self._waiting)
        self._waiting, self._counted = _Marks(*map(np.concatenate, zip(waiting, marks, strict=True))), 0
        shown, looks = int((is_new & is_shown).sum()), int((is_new & is_look).sum())
        self.size, self._live_shown, self.live = (
            self.size + shown,
            self._live_shown + shown,
            self.live + shown + looks,
        )
        return is_new

    def count(self, before: int = FOREVER) -> None:
        """Add the waiting showings and clicks to the tally. A replay, whose times rise, gives a time."""
        end = len(self._waiting.time) if before == FOREVER else np.searchsorted(self._waiting.time, before)
        if end > self._counted:
            _add(self.tally, _Marks(*(column[self._counted : end] for column in self._waiting)))
            self._counted = int(end)

    def read(self, items: Array, now: Array, before: Array, slots: Array) -> Array:
        """Return COLUMNS × `items` (queries × items), with counts decayed to each query's time `now`.

        A query knows the waiting showings and clicks that came `before` its moment.
        """
        waiting = _Marks(*(column[self._counted :] for column in self._waiting))
        return _read(self.tally, waiting, items, now, before, slots)

    def totals(self, items: Array) -> tuple[Array, Array]:
        """Return the showings and the clicks that have been counted for each of `items`, without decay."""
        return self.tally[items, CLICKED - 1], self.tally[items, FIRST_SHOWN - 1]

    def _learn_positions(self, shown: Array, clicked: Array) -> None:
        """Find each range of positions' click rate as a multiple of the overall rate."""
        self.click_rate = (len(clicked) + 1) / (len(shown) + 20)
        showings, clicks = (
            np.bincount(_range_of(positions), minlength=len(self._position_weights))
            for positions in (shown, clicked)
        )
        expected = showings * self.click_rate
        self._position_weights = (clicks + _POSITION_SHRINKAGE) / (expected + _POSITION_SHRINKAGE)


def _range_of(position: Array) -> Array:
    """Return the range that each position is in. The last one stands for an unknown position."""
    return np.where(np.isnan(position), len(_POSITION_EDGES) + 1, np.searchsorted(_POSITION_EDGES, position))


def _as_interest(shown: Events) -> Events:
    """Give impressions or looks a weight, as a timeline only notices repeats of events that have one."""
    return shown._replace(weight=np.ones_like(shown.weight))


def _only_clicks(count: int) -> tuple[Array, Array]:
    return np.zeros(count), np.ones(count)


@inlined
def last_interest(store: Store, user: int, item: int, since: int, until: int, serial: int) -> int:
    """Return the place of the user's last interest in the item from `since` to `until`, or UNKNOWN.

    Live events count up to this `serial`.
    """
    if user < len(store.start):
        events, first = store.events, store.start[user]
        end = first_from(events.time, first, first + store.length[user], until + 1)
        for at in range(end - 1, first_from(events.time, first, end, since) - 1, -1):
            if events.item[at] == item and events.weight[at] > 0 and store.serial[at] <= serial:
                return at
    return UNKNOWN


@kernel
def _fitted_clicks(timelines: Store, shown: Store) -> tuple[Array, Array]:
    """Return the places in `timelines` of a log's clicks, and the position at which each was shown."""
    events, count = timelines.events, 0
    clicks, position = np.empty(len(events.item), np.int64), np.empty(len(events.item))
    for user in range(min(len(timelines.start), len(shown.start))):
        first = timelines.start[user]
        for at in range(first, first + timelines.length[user] * (shown.length[user] > 0)):
            item, time, since = events.item[at], events.time[at], events.time[at] - CLICK_WINDOW + 1
            source = last_interest(shown, user, item, since, time, 0)
            if source == UNKNOWN or events.weight[at] <= 0:
                continue
            is_first = True
            for earlier in range(first_from(events.time, first, at, time - DAY + 1), at):
                is_first &= events.item[earlier] != item or events.weight[earlier] <= 0
            if is_first:
                clicks[count], position[count], count = at, shown.events.rating[source], count + 1
    return clicks[:count], position[:count]


@inlined
def _is_clicked(store: Store, user: int, item: int, time: int, serial: int) -> bool:
    """Tell whether the store holds a click that follows a showing at this time."""
    is_first = last_interest(store, user, item, time - DAY + 1, time - 1, serial) == UNKNOWN
    return is_first and last_interest(store, user, item, time, time + CLICK_WINDOW - 1, serial) != UNKNOWN


@kernel
def _pairs(
    shown: Store,
    looks: Store,
    timelines: Store,
    user: Array,
    events: Events,
    is_showing: Array,
    serials: Array,
) -> Array:
    """Return 1 for each showing whose click came before it, and for each click whose impression did.

    `serials` holds for each of the stores how many live events it had when each of `events` came.
    """
    is_paired = np.zeros(len(user))
    for at, time in enumerate(events.time):
        item, since = events.item[at], time - CLICK_WINDOW + 1
        if is_showing[at]:
            is_paired[at] = _is_clicked(looks, user[at], item, time, serials[1, at]) or _is_clicked(
                timelines, user[at], item, time, serials[2, at]
            )
        else:
            is_paired[at] = last_interest(shown, user[at], item, since, time, serials[0, at]) != UNKNOWN
    return is_paired


@inlined
def _decay(row: Array, seconds: float) -> None:
    """Move a row of the tally on to this time, unless it is past it."""
    if row[CLICKED - 1] + row[FIRST_SHOWN - 1] == 0:
        row[_AS_OF] = seconds
    elif seconds > row[_AS_OF]:
        for at in range(len(HALF_LIVES) - 1):
            factor = np.exp2(max((row[_AS_OF] - seconds) / HALF_LIVES[at], -100))
            row[SHOWN + at] *= factor
            row[CLICKED + at] *= factor
        row[_AS_OF] = seconds


@inlined
def _add_mark(row: Array, marks: _Marks, mark: int) -> None:
    seconds = marks.time[mark] / SECOND
    if marks.shown[mark]:
        is_first = row[CLICKED - 1] == 0
        row[FIRST_SHOWN] = seconds if is_first else min(row[FIRST_SHOWN], seconds)
        row[LAST_SHOWN] = seconds if is_first else max(row[LAST_SHOWN], seconds)
    elif not marks.clicked[mark]:
        return
    _decay(row, seconds)
    for at in range(len(HALF_LIVES)):
        factor = 1.0 if seconds == row[_AS_OF] else np.exp2((seconds - row[_AS_OF]) / HALF_LIVES[at])
        row[SHOWN + at] += factor * marks.shown[mark]
        row[CLICKED + at] += factor * marks.clicked[mark]


@kernel
def _add(tally: Array, marks: _Marks) -> None:
    for mark, item in enumerate(marks.item):
        _add_mark(tally[item], marks, mark)


@kernel
def _read(tally: Array, waiting: _Marks, items: Array, now: Array, before: Array, slots: Array) -> Array:
    rows = np.zeros((items.shape[0], items.shape[1], COLUMNS))
    for query in range(len(items)):
        for place, item in enumerate(items[query]):
            if item != UNKNOWN:
                slots[item] = place
                for column in range(COLUMNS):
                    rows[query, place, column] = tally[item, column]
        for mark in range(first_from(waiting.time, 0, len(waiting.time), before[query])):
            if slots[waiting.item[mark]] != UNKNOWN:
                _add_mark(rows[query, slots[waiting.item[mark]]], waiting, mark)
        for place, item in enumerate(items[query]):
            if item != UNKNOWN:
                slots[item] = UNKNOWN
                _decay(rows[query, place], now[query] / SECOND)
    return rows.transpose(2, 0, 1)

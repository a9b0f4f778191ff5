"""Events grouped by user: what a model is given when it is asked about someone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.data.log import UNKNOWN, Array, EventLog, Vocabulary


def offsets(lengths: Array) -> Array:
    """Where each run of these lengths starts, and where the last one ends."""
    start = np.zeros(len(lengths) + 1, dtype=np.int64)
    np.cumsum(lengths, out=start[1:])
    return start


def spans(first: Array, lengths: Array) -> Array:
    """The ranges first[k] .. first[k] + lengths[k], one after the other."""
    start = offsets(lengths)
    positions: Array = np.repeat(first - start[:-1], lengths) + np.arange(start[-1])
    return positions


@dataclass(frozen=True, eq=False)
class Histories:
    """Row r is one user, whose events are start[r]:start[r + 1], in order of time.

    Every item is one that the model knows. The order within one timestamp means nothing.
    """

    user: Array  # per row, int32: the position in the training log, or UNKNOWN
    start: Array  # int64
    item: Array  # per event, int32
    time: Array  # int64
    rating: Array  # float64; NaN where an event has none
    fresh: Array  # bool: the event came with the question, and was not trained on

    @classmethod
    def of(cls, log: EventLog) -> "Histories":
        """Every user of the log, in the order of its vocabulary."""
        order = np.argsort(log.user, kind="stable")
        return cls(
            user=np.arange(len(log.users), dtype=np.int32),
            start=offsets(np.bincount(log.user, minlength=len(log.users))),
            item=log.item[order],
            time=log.time[order],
            rating=np.full(len(log), np.nan) if log.rating is None else log.rating[order],
            fresh=np.zeros(len(log), dtype=bool),
        )

    def __len__(self) -> int:
        return len(self.user)

    @cached_property
    def lengths(self) -> Array:
        return self.start[1:] - self.start[:-1]

    @cached_property
    def row(self) -> Array:
        """Each event's row."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    @cached_property
    def changed(self) -> Array:
        """Per row: whether it holds fresh events, so that what was stored for the user is out of date."""
        changed = np.zeros(len(self), dtype=bool)
        if self.fresh.any():
            changed[self.row[self.fresh]] = True
        return changed

    def events(self, row: int) -> slice:
        return slice(self.start[row], self.start[row + 1])

    def take(self, rows: Array) -> "Histories":
        """These rows. UNKNOWN gives an empty one."""
        known = rows != UNKNOWN
        lengths = np.where(known, self.lengths[rows], 0)
        at = spans(self.start[rows], lengths)
        user = np.where(known, self.user[rows], UNKNOWN).astype(np.int32)
        return Histories(
            user, offsets(lengths), self.item[at], self.time[at], self.rating[at], self.fresh[at]
        )

    def joined(self, later: "Histories") -> "Histories":
        """Each row with the events of the same row of `later`, except those that it already holds."""
        row, item, time, rating, fresh = (
            np.concatenate([getattr(self, name), getattr(later, name)])
            for name in ("row", "item", "time", "rating", "fresh")
        )
        order = np.lexsort((fresh, rating, item, time, row))
        this, before = order[1:], order[:-1]
        repeat = (row[this] == row[before]) & (time[this] == time[before]) & (item[this] == item[before])
        repeat &= (rating[this] == rating[before]) | np.isnan(rating[this])
        at = np.concatenate([order[:1], this[~repeat]])
        start = offsets(np.bincount(row[at], minlength=len(self)))
        return Histories(self.user, start, item[at], time[at], rating[at], fresh[at])

    def latest(self) -> "Histories":
        """One rated event per row and item: the last. Ratings that tie for last are averaged."""
        rated = np.flatnonzero(~np.isnan(self.rating))
        pairs, pair = np.unique(
            self.row[rated].astype(np.int64) << 32 | self.item[rated], return_inverse=True
        )
        last = np.zeros(len(pairs), dtype=np.int64)
        np.maximum.at(last, pair, rated)
        tied = self.time[rated] == self.time[last][pair]
        rating = np.bincount(pair[tied], self.rating[rated][tied]) / np.bincount(pair[tied])
        order = np.argsort(last)
        at = last[order]
        start = offsets(np.bincount(self.row[at], minlength=len(self)))
        return Histories(self.user, start, self.item[at], self.time[at], rating[order], self.fresh[at])


@dataclass(frozen=True, eq=False)
class FreshEvents:
    """Events that came with a question, with their items renumbered to a model's."""

    users: Vocabulary
    histories: Histories

    @classmethod
    def of(cls, events: EventLog, trained_on: EventLog) -> "FreshEvents":
        """Items that the model has never seen can tell it nothing, and are left out."""
        own = Histories.of(events)
        item = trained_on.items.lookup(events.items.ids)[own.item]
        known = item != UNKNOWN
        rating = own.rating[known]
        if trained_on.scale:
            rating = rating.clip(*trained_on.scale)
        start = offsets(np.bincount(own.row[known], minlength=len(own)))
        fresh = np.ones(len(rating), dtype=bool)
        return cls(events.users, Histories(own.user, start, item[known], own.time[known], rating, fresh))

    def added_to(self, histories: Histories, users: list[str]) -> Histories:
        later = self.histories.take(self.users.lookup(users))
        return histories.joined(later) if len(later.item) else histories

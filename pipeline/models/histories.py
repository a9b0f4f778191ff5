"""Events grouped by user: what a model is given when it scores for someone."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.kernels.order import grouped, most_equal, offsets
from pipeline.lazy import lazy


def spans(first: Array, lengths: Array) -> Array:
    """Return the ranges first[k] .. first[k] + lengths[k], one after the other."""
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
    weight: Array  # float32: how much interest the event shows
    fresh: Array  # bool: the event was not trained on, and came live or with the request

    columns: ClassVar[tuple[str, ...]] = ("item", "time", "rating", "weight", "fresh")
    identity: ClassVar[tuple[str, ...]] = (
        "time",
        "item",
    )  # A row's events that agree in these are one event.

    @classmethod
    def of(cls, log: EventLog, kept: Array | None = None) -> "Histories":
        """Return a row for every user of the log, in order of code, with all events or those `kept`."""
        rows = slice(None) if kept is None else kept
        start, order = grouped(log.user[rows], np.arange(len(log), dtype=np.int32)[rows], len(log.users))
        return cls(
            user=np.arange(len(log.users), dtype=np.int32),
            start=start,
            item=log.item.take(order),
            time=log.time.take(order),
            rating=np.full(len(order), np.nan) if log.rating is None else log.rating.take(order),
            weight=np.ones(len(order), dtype=np.float32) if log.weight is None else log.weight.take(order),
            fresh=np.zeros(len(order), dtype=bool),
        )

    def __len__(self) -> int:
        return len(self.user)

    @lazy
    def lengths(self) -> Array:
        return self.start[1:] - self.start[:-1]

    @lazy
    def row(self) -> Array:
        """Each event's row."""
        return np.arange(len(self), dtype=np.int32).repeat(self.lengths)

    @lazy
    def changed(self) -> Array:
        """Per row: whether it holds fresh events, so that what was stored for the user is out of date."""
        changed = np.zeros(len(self), dtype=bool)
        if np.count_nonzero(self.fresh):
            changed[self.row[self.fresh]] = True
        return changed

    @lazy
    def tied_runs(self) -> tuple[Array, Array]:
        """For each event, where the run of its row's events with the same timestamp starts and ends."""
        opens = np.ones(len(self.time) + 1, dtype=bool)
        opens[1:-1] = self.time[1:] != self.time[:-1]
        opens[self.start] = True
        bounds = np.flatnonzero(opens).astype(np.int32)
        lengths = np.diff(bounds)
        return np.repeat(bounds[:-1], lengths), np.repeat(bounds[1:], lengths)

    def only(self, at: Array) -> Self:
        """Keep only these events, given as a mask or as rising positions. Every row stays."""
        start = offsets(np.bincount(self.row[at], minlength=len(self)))
        return type(self)(self.user, start, *(getattr(self, name)[at] for name in self.columns))

    def events(self, row: int) -> slice:
        return slice(self.start[row], self.start[row + 1])

    def take(self, rows: Array) -> Self:
        """Return these rows. UNKNOWN gives an empty one."""
        known = rows != UNKNOWN
        lengths = np.where(known, self.lengths[rows], 0)
        at = spans(self.start[rows], lengths)
        user = np.where(known, self.user[rows], UNKNOWN).astype(np.int32)
        return type(self)(user, offsets(lengths), *(getattr(self, name)[at] for name in self.columns))

    def joined(self, later: Self) -> Self:
        """Return each row with the events of the same row of `later`, except those that it already holds."""
        names = "row", *self.columns
        both = {name: np.concatenate([getattr(self, name), getattr(later, name)]) for name in names}
        keys = [both[name] for name in ("row", *self.identity)]
        order = np.lexsort([both["fresh"], *keys[::-1]])
        is_repeat = np.logical_and.reduce([key[order[1:]] == key[order[:-1]] for key in keys])
        kept = np.concatenate([order[:1], order[1:][~is_repeat]])
        start = offsets(np.bincount(both["row"][kept], minlength=len(self)))
        return type(self)(self.user, start, *(both[name][kept] for name in self.columns))

    def latest(self) -> "Histories":
        """Keep the last rated event of each row and item. Ratings that tie for last are averaged."""
        is_rated = ~np.isnan(self.rating)
        if is_rated.all() and most_equal(self.row, self.item) <= 1:
            return self
        rated = np.flatnonzero(is_rated)
        pairs, pair = np.unique(
            self.row[rated].astype(np.int64) << 32 | self.item[rated], return_inverse=True
        )
        last = np.zeros(len(pairs), dtype=np.int64)
        np.maximum.at(last, pair, rated)
        tied = self.time[rated] == self.time[last][pair]
        rating = np.bincount(pair[tied], self.rating[rated][tied]) / np.bincount(pair[tied])
        order = np.argsort(last)
        return replace(self.only(last[order]), rating=rating[order])

"""Queries: the users that lists are made for, each at a moment. They are answered in blocks."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pipeline.data.log import Array
from pipeline.data.logins import Span
from pipeline.kernels.arrays import writable
from pipeline.kernels.order import offsets, pairs_among
from pipeline.kernels.threads import kernel
from pipeline.lazy import lazy
from pipeline.ranking.joined_impressions import joined_impressions
from pipeline.ranking.scorer import FoldedIn, Scorer
from pipeline.ranking.state import counts
from pipeline.ranking.state.exposure import IGNORED, Exposure, read_exposure
from pipeline.ranking.state.history import History, read_history
from pipeline.ranking.state.moments import Moments
from pipeline.ranking.state.state import State
from pipeline.ranking.state.timelines import FOREVER, Timelines

QUERIES_PER_BLOCK = 64
_ALL_COUNTS, _LEAST_LOG_COUNT = np.arange(counts.ROWS), np.float32(-3)
Value = TypeVar("Value")


class ItemSets(NamedTuple):
    """Query q's items are item[start[q]:start[q + 1]]."""

    start: Array
    item: Array

    @property
    def row(self) -> Array:
        """Each item's query."""
        return np.repeat(np.arange(len(self.start) - 1), np.diff(self.start))

    def holds(self, items: Array) -> Array:
        """Tell for each of `items` (queries × items) whether it is in its query's set."""
        rows = np.repeat(np.arange(len(items)), items.shape[1])
        return pairs_among(rows, items.reshape(-1), self.row, self.item).reshape(items.shape)


class ItemCounts(NamedTuple):
    """Items' counts as of their query's moment. The last two axes are queries × items."""

    # The log2 of each decayed count, as a share of all events, so that a longer log's counts mean the same.
    log_share: Array
    age: Array  # the interactions since its first
    idle: Array  # and since its last
    users: Array
    returned: Array  # the users who came back to it on a later day
    depth: Array  # the sum over its users of the log2 of their earlier events


@dataclass(eq=False)
class Queries:
    """A block of queries. Every array has a row for each."""

    state: State
    timelines: Timelines  # each user's events up to the query's moment
    is_next: Array  # whether the list is for the next item, and not for later
    now: Array  # the time of the query
    before: Array  # other users' events from this time on are unknown to it
    exclude_seen: Array  # whether the items that the user has seen are barred
    moments: Moments
    scorer: Scorer = field(init=False, default=None)  # type: ignore[assignment]  # only after `for_model`
    # For a row whose user has no history, what to multiply each item's popularity by. `take` drops it.
    lift: Callable[["Queries", int], Array | None] | None = field(init=False, default=None)
    max_impressions: int = field(init=False, default=0)  # Items ignored so often are barred, unless it is 0.
    # Per query: the ids whose impressions are its user's. If it is empty, each has its timeline's alone.
    spans: Sequence[Sequence[Span]] = field(init=False, default=())
    _results: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @classmethod
    def at_present(
        cls,
        state: State,
        timelines: Timelines,
        is_next: Array | bool = False,
        now: Array | int | None = None,
        exclude_seen: bool | None = None,
    ) -> "Queries":
        """Make queries that know all of the state's counts. What is not given is as the state has it."""
        rows = len(timelines)
        exclude_seen = state.feedback.exclude_seen if exclude_seen is None else exclude_seen
        flags, times = np.empty((2, rows), bool), np.empty((2, rows), np.int64)
        flags[0], flags[1] = is_next, exclude_seen
        times[0], times[1] = state.now if now is None else now, FOREVER
        return cls(state, timelines, flags[0], times[0], times[1], flags[1], state.present(rows))

    def __len__(self) -> int:
        return len(self.now)

    def take(self, rows: Array) -> "Queries":
        """Return the queries in these rising `rows`."""
        columns = self.is_next[rows], self.now[rows], self.before[rows], self.exclude_seen[rows]
        taken = Queries(self.state, self.timelines.take(rows), *columns, self.moments.take(rows))
        taken.scorer, taken.max_impressions = self.scorer, self.max_impressions
        taken.spans = self.spans and [self.spans[row] for row in rows]
        return taken

    def for_model(self, scorer: Scorer) -> "Queries":
        """Return the same queries, with a `scorer`."""
        queries = object.__new__(Queries)  # As `copy` would, at a fifth of the cost.
        vars(queries).update(vars(self), scorer=scorer, _results=dict(self._results))
        return queries

    @lazy
    def folded_in(self) -> FoldedIn:
        """The model's view of the users."""
        return self.scorer.fold_in(self.timelines)

    def once(self, compute: Callable[["Queries"], Value]) -> Value:
        """Return `compute(self)`, which is worked out only once, however many parts of ranking ask for it."""
        if compute not in self._results:
            self._results[compute] = compute(self)
        result: Value = self._results[compute]
        return result

    def counts(self, items: Array) -> ItemCounts:
        """Return the counts of `items` (queries × item codes), as of each query's moment."""
        sets = in_rows(writable(items, np.int32))
        table = self.read_counts(_ALL_COUNTS, sets).reshape(counts.ROWS, *items.shape)
        log_share = table[: counts.DECAYED]
        np.maximum(log_share, _LEAST_LOG_COUNT, out=log_share)
        log_share -= self.state.log_spans[:, None, None]
        ages = -table[counts.FIRST_INDEX], -table[counts.LAST_INDEX]
        return ItemCounts(log_share, *ages, table[counts.USERS], table[counts.RETURNED], table[counts.DEPTH])

    def read_counts(self, rows: Array, items: ItemSets) -> Array:
        """Return these `rows` of the counts' table for `items`, as of each query's moment."""
        return self.moments.read(self.state.counts, rows, items.start, items.item, self.slots)

    def popularity(self, row: int, items: Array | None = None) -> Array:
        """Return the log2 counts of `items`, or of all, as of one query.

        They are at the half-life that best foresaw next events.
        """
        state = self.state
        return self.moments.read_all(state.counts, state.best_trend, row, len(state.items), items)

    @lazy
    def slots(self) -> Array:
        """The working array of the thread that answers these queries. See `State.slots`."""
        return self.state.slots()

    @lazy
    def history(self) -> History:
        return read_history(self.state, self.timelines, self.now, self.moments)

    @lazy
    def exposure(self) -> Exposure:
        """The items that each user was shown. A request about the past knows none that came after it."""
        before = np.where(self.now < self.state.now, np.minimum(self.now + 1, self.before), self.before)
        impressions, events = self.state.impressions, self.timelines
        shown, looks, user = impressions.store.arrays, impressions.looks.arrays, events.user
        if self.spans:
            shown, looks, user = joined_impressions(self.state, self.spans)
        return read_exposure(
            shown, looks, user, self.now, before, events.start, events.events_as_tuple, self.slots
        )

    @lazy
    def is_known(self) -> Array:
        """Per query: whether the user has shown interest in anything."""
        return self.timelines.shows_interest

    @lazy
    def barred(self) -> ItemSets:
        """The items that `exclude_seen` or `max_impressions` keeps out of each query's list.

        An item may stand several times.
        """
        seen = self._items_of(self.timelines.seen, self.exclude_seen)
        if not (self.max_impressions and self.state.impressions.size):
            return seen
        start, item, values = self.exposure
        is_capped = values[:, IGNORED] >= self.max_impressions
        capped = ItemSets(offsets(is_capped)[start], item[is_capped])
        order = np.argsort(np.append(seen.row, capped.row), kind="stable")
        return ItemSets(seen.start + capped.start, np.append(seen.item, capped.item)[order])

    @lazy
    def repeatable(self) -> ItemSets:
        """The items on which each user has had a target event. A mere view or a refund is none."""
        return self._items_of(self.timelines.seen & (self.timelines.weight > 0), np.ones(len(self), bool))

    def _items_of(self, is_chosen: Array, has_any: Array) -> ItemSets:
        """Return the items of the chosen events, for the queries that `has_any` marks."""
        timelines = self.timelines
        start, item = np.zeros(len(self) + 1, np.int64), np.empty(len(is_chosen), np.int32)
        _choose(timelines.start, timelines.item, is_chosen, has_any, start, item)
        return ItemSets(start, item[: start[-1]])


@kernel
def _choose(
    bounds: Array, items: Array, is_chosen: Array, has_any: Array, start: Array, chosen: Array
) -> None:
    size = 0
    for row in range(len(has_any)):
        for at in range(bounds[row], bounds[row + 1] if has_any[row] else 0):
            chosen[size] = items[at]
            size += is_chosen[at]
        start[row + 1] = size


def in_rows(items: Array) -> ItemSets:
    """Return the rows of a queries × items array as sets. They keep any UNKNOWN."""
    return ItemSets(np.arange(len(items) + 1) * items.shape[1], items.reshape(-1))

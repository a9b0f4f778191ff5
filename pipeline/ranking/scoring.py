"""A model's part in ranking: its candidates and its features, in the state's codes."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.kernels.simd import aligned_zeros, padded
from pipeline.kernels.threads import kernel, serial_blas
from pipeline.models.base import Model
from pipeline.models.histories import Histories
from pipeline.models.popularity import ages
from pipeline.models.top_n import top_n
from pipeline.ranking.features import MODEL_AT, Described, cosines
from pipeline.ranking.history import LAST, LIKED, RECENT
from pipeline.ranking.timelines import Timelines

OFFERED = 48
# A model retrieves among so many popular items, so a list's cost does not grow with the catalogue.
_POOL = 2048


class FoldedIn(NamedTuple):
    rows: Array  # those of which the model knows an item
    users: Any


class Scorer:
    def __init__(self, model: Model[Any, Any], log: EventLog) -> None:
        """`log` gives the state's first codes. The model's own log may lack some of its users and items."""
        self.model = model
        self._names: Array | None = None
        same = len(model.log.users) == len(log.users)
        user = np.arange(len(log.users)) if same else model.log.users.lookup(log.users.ids)
        # The spare end is where UNKNOWN and every later code look.
        self._user = np.append(user, UNKNOWN).astype(np.int32)
        self._item = np.append(model.log.items.lookup(log.items.ids), UNKNOWN).astype(np.int32)
        self._state_item = np.append(np.flatnonzero(self._item != UNKNOWN), UNKNOWN).astype(np.int32)

    @property
    def items(self) -> Array:
        """The state's code for each of the model's items."""
        return self._state_item[:-1]

    def to_model(self, item: Array) -> Array:
        return np.asarray(self._item[np.minimum(item, len(self._item) - 1)])

    def to_state(self, item: Array) -> Array:
        return np.asarray(self._state_item[item])

    def names(self, name: Callable[[int], str]) -> Array:
        """What to call each of the model's items, given what to call the state's. Made once."""
        if self._names is None:
            self._names = np.array([name(item) for item in self.items.tolist()], dtype=object)
        return self._names

    def forget_names(self) -> None:
        self._names = None

    def histories(self, timelines: Timelines, wanted: Array | None = None) -> Histories:
        """The events on items that the model knows: the `wanted`, or else those that show interest."""
        item, user = (
            self.to_model(timelines.item),
            self._user[np.minimum(timelines.user, len(self._user) - 1)],
        )
        columns = timelines.time, timelines.rating, timelines.weight, timelines.fresh
        histories = Histories(user, timelines.start, item, *columns)
        kept = (timelines.weight > 0 if wanted is None else wanted) & (item != UNKNOWN)
        return histories if kept.all() else histories.only(kept)

    def fold_in(self, timelines: Timelines) -> FoldedIn:
        histories = self.histories(timelines)
        rows = np.flatnonzero(histories.lengths)
        if len(rows) < len(histories):
            histories = histories.take(rows)
        return FoldedIn(rows, self.model.fold_in(histories) if len(rows) else None)

    def retrieve(self, timelines: Timelines, folded: FoldedIn, exclude_seen: bool) -> Array:
        """Rows × OFFERED items, or UNKNOWN."""
        offered = np.full((len(timelines), OFFERED), UNKNOWN, dtype=np.int32)
        if len(folded.rows) and self.model.settings.ranker.taste:
            pool, place = self._pool
            scores = np.require(self.model.retrieve(folded.users, pool[:-1]), np.float32, ["C", "W"])
            if exclude_seen:
                _strike(
                    scores, folded.rows, timelines.start, place[self.to_model(timelines.item)], timelines.seen
                )
            best = top_n(scores, OFFERED).item
            offered[folded.rows, : best.shape[1]] = self.to_state(pool[best])
        return offered

    def describe(self, timelines: Timelines, folded: FoldedIn, found: Described) -> None:
        """Fill in the model's columns of the table."""
        asked, place = _asked(found.item, folded.rows, self._item)
        scores = self.model.score(folded.users, asked) if len(asked) else np.zeros((len(folded.rows), 0))
        scores = np.require(scores, np.float32, ["C", "W"])
        _describe(found, place, folded.rows, scores, self.vectors, timelines.start, timelines.item)

    @cached_property
    def vectors(self) -> Array:
        """The model's directions for the log's items, or 0."""
        with serial_blas():
            own = self.model.item_directions()
        if own is None:
            return np.zeros((0, 0), np.float32)
        vectors = aligned_zeros(len(self._item) - 1, padded(own.shape[1]))
        vectors[self.items, : own.shape[1]] = own
        return vectors

    @property
    def popular(self) -> Array:
        """The model's items that were the most popular lately."""
        return self._pool[0][:-1]

    @cached_property
    def _pool(self) -> tuple[Array, Array]:
        """Its items and then UNKNOWN, and each item's place in it."""
        log = self.model.log
        lately = np.bincount(log.item, np.exp2(-8 * ages(log.time)))
        pool = np.sort(np.argsort(-lately, kind="stable")[:_POOL])
        place = np.full(len(log.items) + 1, UNKNOWN, dtype=np.int32)
        place[pool] = np.arange(len(pool))
        return np.append(pool, UNKNOWN), place


@kernel
def _strike(scores: Array, rows: Array, start: Array, place: Array, seen: Array) -> None:
    for at, row in enumerate(rows):
        for event in range(start[row], start[row + 1]):
            if seen[event] and place[event] != UNKNOWN:
                scores[at, place[event]] = -np.inf


@kernel
def _asked(item: Array, rows: Array, to_model: Array) -> tuple[Array, Array]:
    """The model's distinct items among these rows' candidates, and each candidate's place among them."""
    asked, place, count = np.empty(item.size, np.int32), np.empty_like(item), 0
    size = 64  # of a hash table, as one with a cell for every item would take longer to clear
    while size < 2 * min(item.size, len(to_model)):
        size *= 2
    cells = np.full(size, UNKNOWN, np.int32)
    for row in rows:
        for at in range(item.shape[1]):
            own = to_model[min(item[row, at], len(to_model) - 1)]
            cell = own * 40_503 & size - 1
            while cells[cell] != UNKNOWN and asked[cells[cell]] != own:
                cell = cell + 1 & size - 1
            if own != UNKNOWN and cells[cell] == UNKNOWN:
                cells[cell], asked[count], count = count, own, count + 1
            place[row, at] = cells[cell]
    return asked[:count], place


@kernel
def _describe(
    found: Described,
    place: Array,
    rows: Array,
    scores: Array,
    vectors: Array,
    start: Array,
    had: Array,
) -> None:
    found.table[:, MODEL_AT:] = 0
    for scored, row in enumerate(rows):
        table, own = found.table[row, MODEL_AT:], place[row]
        count = total = squares = 0.0
        for at in range(len(own)):
            if own[at] != UNKNOWN:
                score = table[0, at] = scores[scored, own[at]]
                if at < found.own[row]:
                    count, total, squares = count + 1, total + score, squares + np.float64(score) ** 2
        # The same score in units of its spread, which means the same for any model and any user.
        mean = total / max(count, 1)
        spread = np.sqrt(max(squares / max(count, 1) - mean**2, 0)) + 1e-6 * abs(mean) + 1e-30
        for at in range(len(own)):
            if own[at] != UNKNOWN:
                table[1, at] = min(max((table[0, at] - mean) / spread, -8), 8)
        events = slice(start[row], start[row + 1])
        for at, column in enumerate((LAST, RECENT, LIKED)):
            cosines(vectors, had[events], found.shares[events, column], found.item[row], table[2 + at])

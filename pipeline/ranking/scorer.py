"""A model as ranking sees it: in the state's codes for users and items, which differ from its own."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.kernels.simd import aligned_zeros, padded
from pipeline.kernels.threads import serial_blas
from pipeline.models.base import Model
from pipeline.models.histories import Histories
from pipeline.models.popularity import recency_weights
from pipeline.ranking.state.timelines import Timelines

_POPULAR, _POPULAR_HALF_LIFE = 2048, 0.125


class FoldedIn(NamedTuple):
    """A model's view of some users."""

    rows: Array  # those of the users of whom the model knows an item
    users: Any  # what the model's `fold_in` made of them


class Scorer:
    def __init__(self, model: Model[Any, Any], log: EventLog) -> None:
        """`log` gives the state's first codes. The model's own log may lack some of its users and items."""
        self.model = model
        self._first = log.time[0] if log.earlier else None  # The model was not fitted on events before it.
        self._names: Array | None = None
        same = len(model.log.users) == len(log.users)
        user = np.arange(len(log.users)) if same else model.log.users.lookup(log.users.ids)
        # The last entry is where UNKNOWN and every later code look.
        self._user = np.append(user, UNKNOWN).astype(np.int32)
        self._item = np.append(model.log.items.lookup(log.items.ids), UNKNOWN).astype(np.int32)
        self.items = np.flatnonzero(self._item != UNKNOWN).astype(
            np.int32
        )  # the state's code for each of its own

    def to_model(self, item: Array) -> Array:
        """Return the model's codes for the state's, or UNKNOWN."""
        return np.asarray(self._item[np.minimum(item, len(self._item) - 1)])

    def names(self, name: Callable[[int], str]) -> Array:
        """Return what to call each of the model's items, given what to call the state's. It is made once."""
        if self._names is None:
            self._names = np.array([name(item) for item in self.items.tolist()], dtype=object)
        return self._names

    def forget_names(self) -> None:
        self._names = None

    def histories(self, timelines: Timelines) -> Histories:
        """Return the events that show interest in items that the model knows."""
        item, user = (
            self.to_model(timelines.item),
            self._user[np.minimum(timelines.user, len(self._user) - 1)],
        )
        fresh = timelines.fresh if self._first is None else timelines.fresh | (timelines.time < self._first)
        columns = timelines.time, timelines.rating, timelines.weight, fresh
        histories = Histories(user, timelines.start, item, *columns)
        kept = (timelines.weight > 0) & (item != UNKNOWN)
        return histories if np.count_nonzero(kept) == len(kept) else histories.only(kept)

    def fold_in(self, timelines: Timelines) -> FoldedIn:
        histories = self.histories(timelines)
        rows = histories.lengths.nonzero()[0]
        if len(rows) < len(histories):
            histories = histories.take(rows)
        return FoldedIn(rows, self.model.fold_in(histories) if len(rows) else None)

    @cached_property
    def vectors(self) -> Array:
        """The model's unit vector for each of the log's items, or 0."""
        with serial_blas():
            own = self.model.item_directions()
        if own is None:
            return np.zeros((0, 0), np.float32)
        vectors = aligned_zeros(len(self._item) - 1, padded(own.shape[1]))
        vectors[self.items, : own.shape[1]] = own
        return vectors

    @cached_property
    def popular(self) -> Array:
        """The model's codes of the items that were the most popular lately."""
        log = self.model.log
        lately = np.bincount(log.item, recency_weights(log.time, _POPULAR_HALF_LIFE))
        return np.sort(np.argsort(-lately, kind="stable")[:_POPULAR])

    def place_among_popular(self, item: Array) -> Array:
        """Return the place in `popular` of each of the state's codes, or UNKNOWN."""
        return np.asarray(self._places[self.to_model(item)])

    @cached_property
    def _places(self) -> Array:
        place = np.full(len(self.items) + 1, UNKNOWN, dtype=np.int32)
        place[self.popular] = np.arange(len(self.popular))
        return place

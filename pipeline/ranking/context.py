"""The context of ranking: the state, and the components that are fitted on its log and follow its events."""

import threading
from collections.abc import Iterable
from typing import Any

from pipeline.data.catalogue import Catalogue
from pipeline.data.log import Array, EventLog
from pipeline.errors import InputError
from pipeline.kernels.threads import serial_blas
from pipeline.models.learned import Arrays, from_arrays, to_arrays
from pipeline.ranking.component import Component, Kind
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.state.state import FittedCounts, State
from pipeline.ranking.state.timelines import Events

_EVENTS_IN_COPIES = 4_000_000
_COUNTS = "counts"


class Context:
    """Any number of models can share one.

    A component is fitted when it is first asked for, and never if not.
    """

    def __init__(self, state: State, threads: int = 1, fitted: Arrays | None = None) -> None:
        """`fitted` holds what components have learned, and gains what further ones learn."""
        self.state, self._threads, self._fitted = state, threads, {} if fitted is None else fitted
        self._components: dict[type, Any] = {}
        self._lock = threading.RLock()

    @classmethod
    def of(
        cls, log: EventLog, feedback: Feedback, threads: int = 1, stored: Arrays | None = None
    ) -> "Context":
        """Make the context of a log, from the `stored` result of `to_arrays` if there is one."""
        counts = from_arrays(FittedCounts, stored, _COUNTS) if stored and _has(stored, _COUNTS) else None
        return cls(State(log, feedback, counts), threads, dict(stored or {}))

    def get(self, kind: type[Kind]) -> Kind:
        """Return this context's one component of a kind."""
        if kind not in self._components:
            with self._lock:
                if kind not in self._components:
                    self._components[kind] = self._made(kind)
        component: Kind = self._components[kind]
        return component

    @property
    def kinds(self) -> list[type[Component]]:
        """The components that have been asked for so far."""
        return list(self._components)

    def fit(self, kinds: Iterable[type[Component]]) -> None:
        """Count the log and fit these components now, so that restarted contexts share the result."""
        self.state.fitted  # noqa: B018  Counting first frees much memory.
        for kind in kinds:
            self.get(kind)

    def to_arrays(self, kinds: Iterable[type[Component]]) -> Arrays:
        """Return the counts as of the fit, and the `learned_arrays` of these components."""
        return to_arrays(self.state.fitted, _COUNTS) | self.learned_arrays(kinds)

    def learned_arrays(self, kinds: Iterable[type[Component]]) -> Arrays:
        """Return what these components and the statistics behind them learned."""
        arrays: Arrays = {}
        waiting = list(kinds)
        while waiting:
            kind = waiting.pop()
            arrays |= to_arrays(self.get(kind).learned, _key(kind))
            waiting += kind.needs
        return arrays

    def restarted(self) -> "Context":
        """Return another context, which is as this one was before any live event or posted item."""
        return self.with_state(State(self.state.log, self.state.feedback, self.state.fitted))

    def with_state(self, state: State) -> "Context":
        """Return a context for another state with the same fit. It shares what components have learned."""
        return Context(state, self._threads, self._fitted)

    @property
    def most_replays(self) -> int:
        """How many replays may run at once.

        Each has its own state, which for a large log costs much memory.
        """
        return 1 + _EVENTS_IN_COPIES // len(self.state.log)

    def add(self, user: Array, events: Events) -> Array:
        """Take live events, and return which were new."""
        is_new = self.state.add(user, events)
        for component in list(self._components.values()):  # Another thread may be adding one.
            component.follow_events()
        return is_new

    def add_items(self, changes: Catalogue, whole: Catalogue | None = None) -> None:
        """Lay `changes` over the catalogue, which becomes `whole` if that is given. Unknown items join."""
        items = self.state.add_items(changes, whole)
        for component in list(self._components.values()):
            component.follow_items(changes, items)

    def _made(self, kind: type[Component]) -> Component:
        state, key = self.state, _key(kind)
        component = kind(state, {need: self.get(need) for need in kind.needs}, self._threads)
        try:
            component.learned = from_arrays(kind.learned_type, self._fitted, key)
        except KeyError:  # It is not fitted yet, or it has come to learn more than a stored model holds.
            with serial_blas():
                component.learned = component.fit(state.log)
            arrays = to_arrays(component.learned, key)
            if odd := [name for name, array in arrays.items() if array.dtype == object]:
                raise InputError(
                    f"{odd[0]} cannot be stored. `fit` must give arrays, numbers or csr_array."
                ) from None
            self._fitted |= arrays
        if state.catalogue and state.catalogue is not state.log.catalogue:
            component.follow_items(state.catalogue, state.items.lookup(state.catalogue.ids.ids))
        return component


def _key(kind: type[Component]) -> str:
    return f"{kind.role}.{kind.name}"


def _has(arrays: dict[str, Any], key: str) -> bool:
    return any(name.startswith(f"{key}.") for name in list(arrays))

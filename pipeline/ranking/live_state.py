"""A state that has dropped live events or was read from a checkpoint, and the arrays of a checkpoint."""

import threading
from collections.abc import Sequence
from copy import copy
from typing import Any, TypeVar

import numpy as np

from pipeline.data.array_file import Contents, Growing
from pipeline.data.catalogue import EMPTY
from pipeline.data.log import Array, Vocabulary
from pipeline.kernels.order import offsets
from pipeline.models.histories import spans
from pipeline.models.learned import Arrays
from pipeline.ranking.dropped import Dropped
from pipeline.ranking.given.similar_lists import MOST_PER_ITEM
from pipeline.ranking.state.admission import Admission
from pipeline.ranking.state.ids import Ids
from pipeline.ranking.state.impressions import Impressions
from pipeline.ranking.state.state import State
from pipeline.ranking.state.timelines import Events, Store, Timelines, TimelineStore

Value = TypeVar("Value")
# What live events change in a state, besides its ids and counts. Every attribute of their classes is saved.
_CHANGING = "store", "impressions", "live_events", "_admission"


class LiveState(State):
    dropped: Dropped
    older_impressions: Array = np.zeros(0, np.int64)  # per item: those that `impressions.by_item` has let go

    @classmethod
    def after_dropping(cls, old: State, user: Array, events: Events) -> "LiveState":
        """Return a state as `old` was at its fit, which knows what these live events of it bar."""
        state = cls(old.log, old.feedback, old.fitted)
        state.dropped = dropped_by(old).plus(old, user, events)
        return state

    @classmethod
    def restored(cls, like: State, arrays: Arrays) -> "LiveState":
        """Return the state that was `saved` as these arrays, with the log's catalogue.

        `like` is any state with the same fit.
        """
        state = cls.__new__(cls)
        changed = {name: restored(getattr(like, name), arrays, name) for name in _CHANGING}
        vars(state).update(vars(like) | changed, _fitted=like.fitted, _numbers={})
        state.catalogue = like.log.catalogue or EMPTY
        state._counting, state._local = threading.RLock(), threading.local()
        state._live = restored(like.counts, arrays, "counts"), restored(like.interactions, arrays, "log")
        state.users = _LaterIds(like.log.users, arrays["users"])
        state.items = _LaterIds(like.log.items, arrays["items"])
        state.dropped = restored(dropped_by(like), arrays, "dropped")
        state.older_impressions = arrays["older_impressions"]
        return state


class _LaterIds(Ids):
    """Takes ids that are known to be new and distinct, without looking each up."""

    def __init__(self, known: Vocabulary, later: Array) -> None:
        super().__init__(known)
        if len(later):
            self.ids = self._room = np.concatenate([known.ids, later])
            self._positions = self._positions | dict(zip(later, range(len(known), len(self)), strict=True))


def saved(state: State) -> Contents:
    """Return copies of all that live events have changed in a state."""
    counts, log, impressions = state.counts, state.interactions, copy(state.impressions)
    impressions.by_item, older = _last_of_each(impressions.by_item, MOST_PER_ITEM)
    earlier = _older_impressions(state)
    older[: len(earlier)] += earlier
    size = log.size[0]
    columns = {name: Growing(getattr(log, name)[:size]) for name in ("user", "item", "time")}
    parts = (
        {name: getattr(state, name) for name in _CHANGING}
        | {
            "impressions": impressions,
            "counts": counts._replace(clock=Growing(counts.clock[: counts.event_index[0]])),  # type: ignore[arg-type]
            "log": log._replace(**columns, previous=Growing(log.previous[: size - len(log.fitted)])),  # type: ignore[arg-type]
            "older_impressions": older,
        }
    )
    unchanging = {
        "users": state.users.ids[len(state.log.users) :],
        "items": state.items.ids[len(state.log.items) :],
        "dropped": dropped_by(state),
    }
    return copied(flattened(parts)) | flattened(unchanging)


def dropped_by(state: State) -> Dropped:
    return state.dropped if isinstance(state, LiveState) else Dropped.empty(state.store.arrays.events)


def with_dropped(state: State, timelines: Timelines, users: Sequence[str]) -> Timelines:
    """Return these users' timelines with what remains of their dropped events."""
    if isinstance(state, LiveState) and len(state.dropped.user):
        return state.dropped.joined_to(timelines, users, state.items)
    return timelines


def impression_count(state: State, item: int) -> int:
    """Return how many impressions of an item the state holds."""
    counts = state.impressions.by_item.arrays.length, _older_impressions(state)
    return sum(int(count[item]) for count in counts if item < len(count))


def flattened(parts: dict[str, Any], prefix: str = "") -> Contents:
    """Return the arrays and numbers within these parts by name. Attribute `b` of part `a` is `a.b`."""
    contents: Contents = {}
    for name, part in parts.items():
        if isinstance(part, Growing):
            contents[prefix + name] = part
        elif (own := _attributes(_with_growing_columns(part))) is not None:
            contents |= flattened(own, f"{prefix}{name}.")
        else:
            contents[prefix + name] = np.asarray(part)
    return contents


def copied(contents: Contents) -> Contents:
    return {
        name: Growing(value.array.copy()) if isinstance(value, Growing) else value.copy()
        for name, value in contents.items()
    }


def restored(like: Value, arrays: Arrays, name: str) -> Value:
    """Return the part that `flattened` stored under this name. It has the form of `like`."""
    result: Any
    if (own := _attributes(like)) is None:
        result = arrays[name] if isinstance(like, np.ndarray) else arrays[name].item()
    else:
        own = {key: restored(value, arrays, f"{name}.{key}") for key, value in own.items()}
        if isinstance(like, tuple):
            result = type(like)(**own)
        else:
            vars(result := copy(like)).update(own)
    return result  # type: ignore[no-any-return]


def _attributes(part: Any) -> dict[str, Any] | None:
    if isinstance(part, TimelineStore | Impressions | Admission):
        return dict(vars(part))
    return part._asdict() if hasattr(part, "_asdict") else None


def _with_growing_columns(part: Any) -> Any:
    if not isinstance(part, TimelineStore):
        return part
    part, store = copy(part), part.arrays
    serial, *events = (Growing(column[: part._used]) for column in (store.serial, *store.events))
    part.arrays = store._replace(serial=serial, events=store.events._make(events))
    return part


def _older_impressions(state: State) -> Array:
    return state.older_impressions if isinstance(state, LiveState) else LiveState.older_impressions


def _last_of_each(whole: TimelineStore, most: int) -> tuple[TimelineStore, Array]:
    """Return a store with only the last events of each timeline, and how many each has lost."""
    store, part = whole.arrays, copy(whole)
    length = np.minimum(store.length, most)
    rows = spans(store.start + store.length - length, length)
    part.arrays = Store(offsets(length)[:-1], length, length, store.serial[rows], store.events.take(rows))
    part._used = len(rows)
    return part, store.length - length

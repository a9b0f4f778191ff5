"""What callers pass to a model, checked and put in the model's terms."""

import re
from collections.abc import Iterable, Sized
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pipeline.config.reading import DataSettings
from pipeline.data.events import FIELDS, as_events, as_times
from pipeline.data.ids import as_ids
from pipeline.data.log import Array, EventLog, Vocabulary
from pipeline.errors import InputError
from pipeline.ranking.ranker import Filter
from pipeline.ranking.state import State
from pipeline.ranking.timelines import Timelines


def distinct_ids(values: Any, known: Vocabulary | None = None) -> list[str]:
    """Each id once, in the order given and spelled as in `known`. A lone id stands for a list of one."""
    if isinstance(values, pd.DataFrame):
        raise InputError("Ids must be a list or one column, not a whole table.")
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [values]
    return list(dict.fromkeys(as_ids(values.tolist() if hasattr(values, "tolist") else values, known)))


def list_length(n: Any, items: int) -> int:
    if not isinstance(n, Integral) or int(n) < 1:
        raise InputError(f"n must be a whole number of 1 or more, not {n!r}.")
    return min(int(n), items)


class Filters:
    def __init__(self, allow: Iterable[Any] | None, deny: Iterable[Any] | None) -> None:
        self._ids = [None if ids is None else distinct_ids(ids) for ids in (allow, deny)]
        self._last: tuple[Vocabulary, int, Filter] | None = None

    def of(self, items: Vocabulary) -> Filter:
        """In the codes of `items`, which may have grown since the last call."""
        last = self._last
        if not last or last[:2] != (items, len(items)):
            allow, deny = (None if ids is None else items.lookup(ids) for ids in self._ids)
            last = self._last = items, len(items), Filter(allow) if deny is None else Filter(allow, deny)
        return last[2]


class OwnEvents:
    """Events that came with a question, and inform only their own users' answers."""

    def __init__(self, log: EventLog | None) -> None:
        self._log = log
        self._last: tuple[State, Timelines] | None = None

    def timelines(self, state: State, users: list[str]) -> Timelines:
        """All that is known of these users. An event that the state holds counts once."""
        timelines, last = state.timelines(state.users.lookup(users)), self._last
        if self._log is None:
            return timelines
        if not last or last[0] is not state:
            last = self._last = state, state.own_events(self._log)
        more = last[1].take(self._log.users.lookup(users))
        return timelines.joined(more) if len(more.item) else timelines


def event_log(events: Any, log: EventLog) -> EventLog | None:
    """The events that came with a question, if any. A table that is shaped like an export is read as one."""
    if events is None or (isinstance(events, Sized) and not len(events)):
        return None
    if isinstance(events, EventLog):
        return events
    if isinstance(events, list) or (isinstance(events, pd.DataFrame) and _is_typed(events)):
        return as_events(events, log)
    from pipeline.data.reading import read_events

    return read_events(events, DataSettings(), log)


def _is_typed(events: pd.DataFrame) -> bool:
    if not {"item", "timestamp"} <= set(events.columns) <= set(FIELDS) or any(events.index.names):
        return False
    first = events["timestamp"].iloc[0]
    return not isinstance(first, str) or bool(re.match(r"\d{4}-\d\d-\d\d|[\d.]{9,}$", first))


def pair_columns(pairs: pd.DataFrame, now: int) -> tuple[list[str], list[str], Array]:
    """Users, items and times. A pair without a time is asked about `now`."""
    if not isinstance(pairs, pd.DataFrame) or not {"user", "item"} <= set(pairs.columns):
        raise InputError("Pairs must be a table with the columns user and item, and perhaps timestamp.")
    time = as_times(pairs["timestamp"], now) if "timestamp" in pairs else np.full(len(pairs), now, np.int64)
    return as_ids(pairs["user"].tolist()), as_ids(pairs["item"].tolist()), time

"""What callers pass to a model, checked and put in the model's terms."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from pipeline.data.ids import as_ids, as_times
from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.errors import InputError
from pipeline.models.histories import FreshEvents


def distinct_ids(values: Any) -> list[str]:
    """Each id once, in the order given. A lone id stands for a list of one."""
    if isinstance(values, pd.DataFrame):
        raise InputError("Ids must be a list or one column, not a whole table.")
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [values]
    return list(dict.fromkeys(as_ids(values.tolist() if hasattr(values, "tolist") else values)))


def list_length(n: Any, log: EventLog) -> int:
    if not isinstance(n, Integral) or int(n) < 1:
        raise InputError(f"n must be a whole number of 1 or more, not {n!r}.")
    return min(int(n), len(log.items))


def barred(allow: Iterable[Any] | None, deny: Iterable[Any] | None, log: EventLog) -> Array | None:
    """The positions of the items that no list may hold."""
    if allow is None and deny is None:
        return None
    is_barred = np.full(len(log.items), allow is not None)
    for ids, verdict in ((allow, False), (deny, True)):
        if ids is not None:
            positions = log.items.lookup(distinct_ids(ids))
            is_barred[positions[positions != UNKNOWN]] = verdict
    return np.flatnonzero(is_barred)


def fresh_events(events: EventLog | pd.DataFrame | None, log: EventLog) -> FreshEvents | None:
    if events is None or not len(events):
        return None
    if not isinstance(events, EventLog):
        from pipeline.data.reading import read_log

        events = read_log(events)
    return FreshEvents.of(events, log)


def pair_columns(pairs: pd.DataFrame, now: int) -> tuple[list[str], list[str], Array]:
    """Users, items and times. A pair without a time is asked about `now`."""
    if not isinstance(pairs, pd.DataFrame) or not {"user", "item"} <= set(pairs.columns):
        raise InputError("Pairs must be a table with the columns user and item, and perhaps timestamp.")
    time = np.full(len(pairs), now, dtype=np.int64)
    if "timestamp" in pairs and (given := pairs["timestamp"].notna().to_numpy()).any():
        time[given] = as_times(pairs["timestamp"][given])
    return as_ids(pairs["user"].tolist()), as_ids(pairs["item"].tolist()), time

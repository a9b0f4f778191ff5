"""Ids, events, pairs and rules as callers pass them, checked and converted."""

import re
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
import pandas as pd

from pipeline.config.reading import DataSettings
from pipeline.config.rules import RuleSettings
from pipeline.data.events import FIELDS, as_events, as_times
from pipeline.data.ids import as_ids
from pipeline.data.log import Array, EventLog, Vocabulary
from pipeline.errors import InputError
from pipeline.recommender.options import as_list


def distinct_ids(values: Any, known: Vocabulary | None = None) -> list[str]:
    """Return each id once, in the order given and spelled as in `known`."""
    return list(dict.fromkeys(as_ids(as_list(values), known)))


def standing_rules(rules: RuleSettings | Mapping[str, Any], items: Vocabulary | None) -> RuleSettings:
    """Return the rules as settings. A dictionary's `deny` may name a file, which is read."""
    if isinstance(rules, RuleSettings):
        return rules
    from pipeline.data.lists import read_rules

    return read_rules(RuleSettings.parse(rules), DataSettings(), items)


def event_log(events: Any, log: EventLog) -> EventLog | None:
    """Return the events as a log, or None if there are none. A table like an export is read as one."""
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
    """Return the users, items and times. A pair without a time gets `now`."""
    if not isinstance(pairs, pd.DataFrame) or not {"user", "item"} <= set(pairs.columns):
        raise InputError("Pairs must be a table with the columns user and item, and perhaps timestamp.")
    time = as_times(pairs["timestamp"], now) if "timestamp" in pairs else np.full(len(pairs), now, np.int64)
    return as_ids(pairs["user"].tolist()), as_ids(pairs["item"].tolist()), time

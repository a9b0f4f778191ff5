"""What callers pass to a model, checked and put in the model's terms."""

import re
from collections.abc import Iterable, Mapping, Sized
from numbers import Integral
from typing import Any, TypedDict, get_args

import numpy as np
import pandas as pd

from pipeline.config.reading import DataSettings
from pipeline.config.rules import Repeats, RuleSettings
from pipeline.data.events import FIELDS, as_events, as_times
from pipeline.data.ids import as_ids
from pipeline.data.log import UNKNOWN, Array, EventLog, Vocabulary
from pipeline.errors import InputError
from pipeline.ranking.rules import Rulebook, Rules
from pipeline.ranking.state import State
from pipeline.ranking.timelines import Timelines

MAX_BASKET = 1_000
_NO_RULES = RuleSettings()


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


class OwnRules(TypedDict, total=False):
    """What a request adds to the standing rules."""

    allow: Iterable[Any] | None
    deny: Iterable[Any] | None
    where: str | None
    max_per: Mapping[str, int] | str | None


class ListOptions(OwnRules, total=False):
    """See `Recommender.recommend`."""

    events: Any
    basket: Iterable[Any] | None
    explain: bool
    at: Any
    repeats: Repeats | None
    variety: float | None


def check(options: Mapping[str, Any], kind: type) -> None:
    """`kind` is the TypedDict that says which options there are."""
    if odd := options.keys() - kind.__annotations__.keys():
        raise TypeError(f"There is no option {odd.pop()!r}. They are {', '.join(kind.__annotations__)}.")
    if options.get("repeats") not in (None, *get_args(Repeats)):
        raise InputError(f"repeats must be none, mixed or only, not {options['repeats']!r:.60}.")


def standing_rules(rules: RuleSettings | Mapping[str, Any], items: Vocabulary | None) -> RuleSettings:
    """A dictionary's `deny` may name a file."""
    if isinstance(rules, RuleSettings):
        return rules
    from pipeline.data.lists import read_rules

    return read_rules(RuleSettings.parse(rules), DataSettings(), items)


class RequestRules:
    """The standing rules, and one request's."""

    def __init__(self, rulebook: Rulebook, options: Mapping[str, Any]) -> None:
        given = {key: options[key] for key in ("where", "max_per", "variety") if options.get(key) is not None}
        allow, deny = options.get("allow"), options.get("deny")
        self._rulebook, self._own = rulebook, RuleSettings.parse(given) if given else _NO_RULES
        self._allow, self._sets_variety = None if allow is None else distinct_ids(allow), "variety" in given
        if deny is not None:
            self._own = self._own.model_copy(update={"deny": tuple(distinct_ids(deny))})
        self._last: tuple[Rules, Rules] | None = None

    def of(self, state: State) -> Rules:
        """The state's items and catalogue may have changed since the last call."""
        standing, last = self._rulebook.standing(state.items, state.catalogue), self._last
        if self._own is _NO_RULES and self._allow is None:
            return standing
        if not last or last[0] is not standing:
            rules = self._rulebook.with_own(state.items, state.catalogue, self._own, self._allow)
            rules = rules._replace(variety=self._own.variety) if self._sets_variety else rules
            last = self._last = standing, rules
        return last[1]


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
        is_all = users == self._log.users.ids[: len(users) + 1].tolist()
        more = last[1] if is_all else last[1].take(self._log.users.lookup(users))
        return timelines.joined(more) if len(more.item) else timelines


def basket_of(items: Any, known: Vocabulary | None = None) -> list[str]:
    basket = [] if items is None else distinct_ids(items, known)
    if len(basket) > MAX_BASKET:
        raise InputError(f"A basket may hold {MAX_BASKET:,} items, not {len(basket):,}.")
    return basket


def with_basket(timelines: Timelines, items: Array, now: int) -> Timelines:
    """Every row with a fresh event for each of the `items` that are known."""
    items, rows = items[items != UNKNOWN], len(timelines)
    count, start = rows * len(items), np.arange(rows + 1) * len(items)
    columns = np.tile(items, rows), np.full(count, now), np.full(count, np.nan), np.ones(count, np.float32)
    return timelines.joined(Timelines(timelines.user, start, *columns, *np.ones((2, count), bool)))


def together_questions(items: Any, kind: Any, basket: Any, known: Vocabulary) -> list[list[str]] | None:
    """The baskets that `similar_items` is asked about, or None if it is asked what is alike."""
    if kind not in (None, "alike", "together"):
        raise InputError(f"kind must be alike or together, not {kind!r:.60}.")
    if basket is None:
        return [[item] for item in distinct_ids(items, known)] if kind == "together" else None
    if kind == "alike" or distinct_ids(items):
        raise InputError("A basket stands in place of the items, and its kind is together.")
    return [basket_of(basket, known)]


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

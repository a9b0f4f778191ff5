"""Figures about the ids of the events that came since the last accepted snapshot.

A broken export spoils only the newest events, which would drown in figures about the whole log. Unknown ids
are no fault in themselves, as users join and items are launched. So each figure needs a second sign.
"""

import re
from typing import NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array, EventLog, Vocabulary
from pipeline.data.validation.continuity import steady_times

# With fewer users behind it, an oddity may be one customer's doing.
_FEWEST_USERS, _FEWEST_MISPLACED = 20, 10
_FEWEST_KNOWN_ITEMS = 30
# Users and items may share ids, as when both count from 1. A match must be less likely than this to count.
_MOST_CHANCE = 0.005
_MOST_IDS = 50_000  # that are looked at to learn a column's forms


class _Column(NamedTuple):
    """What the snapshot makes of each event's user, or of its item. Known ids are False in both."""

    is_foreign: Array  # No id of this column had its form.
    is_crossed: Array  # It is an id of the other column.
    chance: float  # of that, going by the snapshot's ids

    @classmethod
    def of(cls, ids: Vocabulary, codes: Array, own: Vocabulary, other: Vocabulary) -> "_Column":
        is_foreign, is_crossed = np.zeros((2, len(ids)), bool)
        unknown = np.flatnonzero(own.lookup(ids.ids) == UNKNOWN)
        sample = own.ids[:: 1 + len(own) // _MOST_IDS]
        # Numbers that count up gain a digit now and then.
        forms = {(kinds, length + more) for kinds, length in set(map(_form, sample)) for more in (0, 1)}
        is_foreign[unknown] = [_form(text) not in forms for text in ids.ids[unknown]]
        is_crossed[unknown] = other.lookup(ids.ids[unknown]) != UNKNOWN
        return cls(is_foreign[codes], is_crossed[codes], float(np.mean(other.lookup(sample) != UNKNOWN)))

    def is_misplaced(self, other: "_Column") -> Array:
        """Tell for each event whether its id is one of the `other` column, with a second sign of a fault."""
        second_sign = self.is_foreign | (other.is_foreign & (self.chance < _MOST_CHANCE))
        second_sign |= other.is_crossed & (self.chance * other.chance < _MOST_CHANCE)
        return np.asarray(self.is_crossed & second_sign)


def measure(log: EventLog, previous: EventLog) -> dict[str, float]:
    """Return the figures that `new_events.json` judges. One that too few events would rest on is left out."""
    first_new, (user, item) = _first_new(log, previous), _columns(log, previous)
    figures = _misplaced_share(log, previous, user, item)
    if len(np.unique(log.user[first_new:])) >= _FEWEST_USERS:
        figures["foreign_user_share"] = user.is_foreign[first_new:].mean()
        figures["foreign_item_share"] = item.is_foreign[first_new:].mean()
    if kept := _known_items_kept(log, previous, len(log) - first_new):
        figures["known_items_kept"] = min(kept)
    return {name: float(value) for name, value in figures.items()}


def measure_misplaced(log: EventLog, previous: EventLog) -> dict[str, float]:
    """Return only the figure for swapped or shifted columns, if there are such events."""
    return _misplaced_share(log, previous, *_columns(log, previous))


def misplaced_events(log: EventLog, previous: EventLog) -> Array:
    """Return for each event whether its columns look swapped or shifted, going by the ids of `previous`."""
    return _misplaced(log, *_columns(log, previous.without_guests()))


def _first_new(log: EventLog, previous: EventLog) -> int:
    return int(np.searchsorted(log.time, steady_times(previous.time)[-1], side="right"))


def _misplaced_share(log: EventLog, previous: EventLog, user: _Column, item: _Column) -> dict[str, float]:
    # At any time, as a backfill can be broken too.
    count = int(_misplaced(log, user, item).sum())
    new = max(count, len(log) - _first_new(log, previous), len(log) - len(previous))
    return {"misplaced_share": count / new} if count else {}


def _columns(log: EventLog, previous: EventLog) -> tuple[_Column, _Column]:
    user = _Column.of(log.users, log.user, previous.users, previous.items)
    return user, _Column.of(log.items, log.item, previous.items, previous.users)


def _misplaced(log: EventLog, user: _Column, item: _Column) -> Array:
    found = (user.is_misplaced(item) | item.is_misplaced(user)) & ~log.is_guest[log.user]
    return np.asarray(found & (len(np.unique(log.user[found])) >= _FEWEST_MISPLACED))


def _form(text: str) -> tuple[frozenset[str], int]:
    """Return the kinds of character in an id, and its length. All digits are one kind, as are all letters."""
    return frozenset(re.sub(r"[^\W\d_]", "a", re.sub(r"\d", "0", text))), len(text)


def _known_items_kept(log: EventLog, previous: EventLog, new_events: int) -> list[float]:
    """Return how many known items the new events name, as a share of the usual number.

    There is one share for all the new events, one for their later half, and so on, as a fault may begin at
    any time. A stretch that is taken up by a few items, as in a launch, gets none.
    """
    first_time = np.full(len(previous.items), np.iinfo(np.int64).max)
    np.minimum.at(first_time, previous.item, previous.time)
    is_known, end = previous.items.lookup(log.items.ids) != UNKNOWN, steady_times(previous.time)[-1]
    # Items go out of use, on news within a day. So the usual number counts only those that were as old.
    is_old = first_time <= end - (steady_times(log.time)[-1] - end)
    shares, count = [], new_events
    while count:
        items, usual = np.unique(log.item[-count:]), np.unique(previous.item[-count:])
        usual_known = int(is_old[usual].sum())
        is_broad = len(items) >= len(usual) / 2 and len(np.unique(log.user[-count:])) >= _FEWEST_USERS
        if is_broad and usual_known >= max(_FEWEST_KNOWN_ITEMS, len(usual) / 2):
            shares.append(int(is_known[items].sum()) / usual_known)
        count //= 2
    return shares

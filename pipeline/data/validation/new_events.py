"""Figures about the ids of the events that came since the last accepted snapshot.

A broken export spoils only the newest events, which would drown in figures about the whole log. Unknown ids
are no fault in themselves, as users join and items are launched. So each figure needs a second sign.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pipeline.data.id_set import IdSet, id_hashes
from pipeline.data.log import Array, EventLog, Vocabulary
from pipeline.data.spill import Spill
from pipeline.data.validation.outline import Outline

# With fewer users behind it, an oddity may be one customer's doing.
_FEWEST_USERS, _FEWEST_MISPLACED = 20, 10
_FEWEST_KNOWN_ITEMS = 30
# Users and items may share ids, as when both count from 1. A match must be less likely than this to count.
_MOST_CHANCE = 0.005
_MOST_IDS = 50_000  # that are looked at to learn a column's forms


class _Known(NamedTuple):
    """The snapshot's users, or its items."""

    own: IdSet
    other: IdSet  # the ids of the other column
    forms: set[tuple[frozenset[str], int]]
    chance: float  # that one of the ids is in the other column too

    @classmethod
    def of(cls, some: Vocabulary, own: IdSet, other: IdSet) -> "_Known":
        sample = some.ids[:: 1 + len(some) // _MOST_IDS]
        # Numbers that count up gain a digit now and then.
        forms = {(kinds, length + more) for kinds, length in set(map(_form, sample)) for more in (0, 1)}
        return cls(own, other, forms, float(np.mean(other.has(id_hashes(sample)))))


class _Column(NamedTuple):
    """What the snapshot makes of each event's user, or of its item. Known ids are False in both."""

    is_foreign: Array  # No id of this column had its form.
    is_crossed: Array  # It is an id of the other column.
    chance: float  # of that, going by the snapshot's ids

    @classmethod
    def of(cls, ids: Vocabulary, codes: Array, known: _Known) -> "_Column":
        is_foreign, is_crossed = np.zeros((2, len(ids)), bool)
        hashes = id_hashes(ids.ids)
        unknown = np.flatnonzero(~known.own.has(hashes))
        is_foreign[unknown] = [_form(text) not in known.forms for text in ids.ids[unknown]]
        is_crossed[unknown] = known.other.has(hashes[unknown])
        return cls(is_foreign[codes], is_crossed[codes], known.chance)

    def is_misplaced(self, other: "_Column") -> Array:
        """Tell for each event whether its id is one of the `other` column, with a second sign of a fault."""
        second_sign = self.is_foreign | (other.is_foreign & (self.chance < _MOST_CHANCE))
        second_sign |= other.is_crossed & (self.chance * other.chance < _MOST_CHANCE)
        return np.asarray(self.is_crossed & second_sign)


def measure(log: Outline, previous: Outline) -> dict[str, float]:
    """Return the figures that `new_events.json` judges. One that too few events would rest on is left out."""
    figures = _id_shares(log, previous)
    if kept := _known_items_kept(log, previous):
        figures["known_items_kept"] = min(kept)
    return figures


def misplaced_share(log: Outline, previous: Outline) -> float:
    """Return only the figure for swapped or shifted columns."""
    return _id_shares(log, previous).get("misplaced_share", 0)


def _id_shares(log: Outline, previous: Outline) -> dict[str, float]:
    """Return the shares of new events with misplaced ids and with foreign ones."""
    known, misplaced, foreign_users, foreign_items = _known(previous), 0, 0, 0
    new_users: set[str] = set()
    misplaced_users: set[str] = set()
    for part in log.parts_not_in(previous):
        events = part.load()
        (user, item), is_new = _columns(events, *known), events.time > previous.end
        # At any time, as a backfill can be broken too.
        is_misplaced = _is_misplaced(events, user, item)
        misplaced += int(is_misplaced.sum())
        misplaced_users |= _some_users(events, is_misplaced)
        foreign_users += int(user.is_foreign[is_new].sum())
        foreign_items += int(item.is_foreign[is_new].sum())
        new_users |= _some_users(events, is_new)
    figures, new = {}, _new_events(log, previous)
    if len(misplaced_users) >= _FEWEST_MISPLACED:
        figures["misplaced_share"] = misplaced / max(misplaced, new, len(log) - len(previous))
    if len(new_users) >= _FEWEST_USERS:
        figures |= {"foreign_user_share": foreign_users / new, "foreign_item_share": foreign_items / new}
    return figures


def misplaced_events(logs: Iterable[EventLog], previous: Outline) -> Spill[Array] | None:
    """Tell for each log's events whether their columns look swapped or shifted, unless too few users' do."""
    known, found, users = _known(previous), Spill[Array](), set[str]()
    for log in logs:
        is_misplaced = _is_misplaced(log, *_columns(log, *known))
        found.append(is_misplaced)
        users |= _some_users(log, is_misplaced)
    return found if len(users) >= _FEWEST_MISPLACED else None


def _new_events(log: Outline, previous: Outline) -> int:
    return log.log.events_between(previous.end, log.log.parts[-1].last)


def _some_users(log: EventLog, rows: Array) -> set[str]:
    """Return the users of these rows, or as many of them as any figure needs."""
    return set(log.users.ids[np.unique(log.user[rows])[:_FEWEST_USERS]])


def _known(previous: Outline) -> tuple[_Known, _Known]:
    users = _Known.of(previous.sample.users, previous.users, previous.items)
    return users, _Known.of(previous.sample.items, previous.items, previous.users)


def _columns(log: EventLog, users: _Known, items: _Known) -> tuple[_Column, _Column]:
    return _Column.of(log.users, log.user, users), _Column.of(log.items, log.item, items)


def _is_misplaced(log: EventLog, user: _Column, item: _Column) -> Array:
    return np.asarray((user.is_misplaced(item) | item.is_misplaced(user)) & ~log.is_guest[log.user])


def _form(text: str) -> tuple[frozenset[str], int]:
    """Return the kinds of character in an id, and its length. All digits are one kind, as are all letters."""
    return frozenset(re.sub(r"[^\W\d_]", "a", re.sub(r"\d", "0", text))), len(text)


def _known_items_kept(outline: Outline, earlier: Outline) -> list[float]:
    """Return how many known items the new events name, as a share of the usual number.

    There is one share for all the new events, one for their later half, and so on, as a fault may begin at
    any time. A stretch that is taken up by a few items, as in a launch, gets none.
    """
    log, previous, end = outline.newest, earlier.newest, earlier.end
    is_known = earlier.items.has(id_hashes(log.items.ids))
    # Items go out of use, on news within a day. So the usual number counts only those that were as old.
    is_old = earlier.items.time_of(id_hashes(previous.items.ids)) <= end - (outline.end - end)
    shares, count = [], min(_new_events(outline, earlier), len(log))
    while count:
        items, usual = np.unique(log.item[-count:]), np.unique(previous.item[-count:])
        usual_known = int(is_old[usual].sum())
        is_broad = len(items) >= len(usual) / 2 and len(np.unique(log.user[-count:])) >= _FEWEST_USERS
        if is_broad and usual_known >= max(_FEWEST_KNOWN_ITEMS, len(usual) / 2):
            shares.append(int(is_known[items].sum()) / usual_known)
        count //= 2
    return shares

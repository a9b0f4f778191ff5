"""Each item's audience, in the caller's own ids and with the events that came after the fit."""

import threading
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeline.config.rules import Repeats
from pipeline.data.log import GUEST, UNKNOWN, Array
from pipeline.data.logins import Logins
from pipeline.data.visitors import Visitors
from pipeline.errors import InputError
from pipeline.kernels.threads import serial_blas
from pipeline.ranking.live import LiveContext
from pipeline.ranking.live_state import dropped_by
from pipeline.ranking.related.audience import Habits, audiences_for
from pipeline.ranking.state.state import State
from pipeline.recommender import tables


class Targeting:
    """Answers requests for audiences, from a copy of the state that is renewed when the state changes."""

    def __init__(self, live: LiveContext) -> None:
        self._live, self._lock = live, threading.Lock()
        self._copy: _StateCopy | None = None

    def audience(self, items: list[str], n: int, repeats: Repeats | None, visitors: Visitors) -> pd.DataFrame:
        """Return the `n` likeliest users of each item: item, user, rank, score.

        A member stands in place of their anonymous ids, and has the best score of any of their ids.
        """
        feedback, forgotten, parts = self._live.context.state.feedback, visitors.forgotten, []
        repeats = repeats or ("none" if feedback.exclude_seen else "mixed")
        # A model that stored no regression fits one here, and must not hold up events meanwhile.
        audiences = self._live.context.get(audiences_for(feedback))
        with self._lock, serial_blas():
            copy = self._current(audiences.learned.window)
            people = _people(copy.user_ids, visitors.logins)
            for text, item in zip(items, copy.state.items.lookup(items).tolist(), strict=True):
                if item == UNKNOWN or item >= copy.item_count:
                    raise InputError(f"The item {text!r:.60} is neither in the log nor in the catalogue.")
                users = copy.eligible_users(item, repeats, people.codes)
                chance = audiences.chances(copy.habits, item, users)
                order = np.argsort(-chance, kind="stable")
                best = order[~pd.Index(people.codes[users[order]]).duplicated()]
                allowed = (at for at in best if people.ids[people.codes[users[at]]] not in forgotten)
                best = np.fromiter(islice(allowed, n), np.int64) if forgotten else best[:n]
                ids = people.ids[people.codes[users[best]]]
                parts.append((np.full(len(best), text, object), ids, chance[best]))
        empty = np.zeros(0, object), np.zeros(0, object), np.zeros(0)
        item_id, user_id, score = map(np.concatenate, zip(empty, *parts, strict=True))
        rank = np.concatenate([np.zeros(0, int), *(np.arange(len(part[0])) + 1 for part in parts)])
        return tables.frame({"item": item_id, "user": user_id, "rank": rank, "score": score})

    def _current(self, window: int) -> "_StateCopy":
        with self._live.reading() as context:
            if not (self._copy and self._copy.is_current(context.state)):
                self._copy = _StateCopy(context.state, window)
            return self._copy


class _People(NamedTuple):
    codes: Array  # for each user of the state
    ids: Array


def _people(users: Array, logins: Logins) -> _People:
    """Return who each of these ids is. That of a shared device stands for itself."""
    if not logins:
        return _People(np.arange(len(users)), users)
    return _People(*pd.factorize(np.array([logins.only_member(user) or user for user in users], object)))


class _StateCopy:
    """Every user's events at one moment. Only making the copy holds up new events."""

    def __init__(self, state: State, window: int) -> None:
        self.state, self.user_ids, self.item_count = state, state.users.ids, len(state.items)
        self._live_events, self._now, self._window = state.live_events, state.now, window
        self._events = state.timelines(np.arange(len(self.user_ids), dtype=np.int32))
        later = [user.startswith(GUEST) for user in self.user_ids[len(state.log.users) :]]
        self._is_guest = np.append(state.log.is_guest, np.array(later, bool))

    def is_current(self, state: State) -> bool:
        """Tell whether `state` is still as it was when it was copied."""
        is_unchanged = state.live_events == self._live_events and len(state.items) == self.item_count
        return state is self.state and is_unchanged

    @cached_property
    def habits(self) -> Habits:
        return Habits(self._events.only(self._events.weight > 0), self.item_count, self._now, self._window)

    def eligible_users(self, item: int, repeats: Repeats, person: Array) -> Array:
        """Return the users whose lists could hold the item. Those of one `person` share their history."""
        events, is_eligible = self._events, self.habits.is_known & ~self._is_guest
        if repeats != "mixed":
            rows = np.flatnonzero((events.item == item) & events.seen)
            rows = rows[events.weight[rows] > 0] if repeats == "only" else rows
            dropped = dropped_by(self.state).users_of(
                self.state.items.ids[item], self.user_ids, repeats == "only"
            )
            users = np.concatenate([events.row[rows], self._earlier_users(item, repeats), dropped])
            is_repeat = np.bincount(person[users], minlength=len(person))[person] > 0
            is_eligible &= is_repeat == (repeats == "only")
        return np.flatnonzero(is_eligible)

    def _earlier_users(self, item: int, repeats: Repeats) -> Array:
        """Return the users for whom the item is a repeat by their events from before the log."""
        if (earlier := self.state.log.earlier) is None:
            return np.zeros(0, np.int32)
        log, feedback = earlier.of_item(self.state.items.ids[item]), self.state.feedback
        is_repeat = feedback.is_target(log) if repeats == "only" else feedback.is_seen(log)
        users = self.state.users.lookup(log.users.ids[log.user[is_repeat]])
        return np.asarray(users[(users != UNKNOWN) & (users < len(self.user_ids))])

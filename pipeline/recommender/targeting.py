"""Each item's audience, in the caller's own ids and with the events that came after the fit."""

import threading

import numpy as np
import pandas as pd

from pipeline.config.rules import Repeats
from pipeline.data.log import GUEST, UNKNOWN, Array
from pipeline.errors import InputError
from pipeline.kernels.threads import serial_blas
from pipeline.ranking.live import LiveContext
from pipeline.ranking.related.audience import Audiences, Habits, Signs
from pipeline.ranking.state.state import State
from pipeline.recommender import tables


class Targeting:
    """It learns at the first question, so a model that is never asked pays nothing and stores nothing."""

    def __init__(self, live: LiveContext) -> None:
        self._live, self._lock = live, threading.Lock()
        self._audiences: dict[bool, Audiences] = {}
        self._known: _Known | None = None

    def audience(self, items: list[str], n: int, repeats: Repeats | None) -> pd.DataFrame:
        with self._lock, serial_blas():
            known, parts = self._now(), []
            state = known.state
            repeats = repeats or ("none" if state.feedback.exclude_seen else "mixed")
            for text, item in zip(items, state.items.lookup(items).tolist(), strict=True):
                if item == UNKNOWN or item >= known.shape[1]:
                    raise InputError(f"The item {text!r:.60} is neither in the log nor in the catalogue.")
                users = known.open_to(item, repeats)
                chance = self._learned(state).chances(known.habits, item, users)
                best = np.argsort(-chance, kind="stable")[:n]
                parts.append((np.full(len(best), text, object), known.ids[users[best]], chance[best]))
        empty = np.zeros(0, object), np.zeros(0, object), np.zeros(0)
        asked, user, score = map(np.concatenate, zip(empty, *parts, strict=True))
        rank = np.concatenate([np.zeros(0, int), *(np.arange(len(part[0])) + 1 for part in parts)])
        return tables.frame({"item": asked, "user": user, "rank": rank, "score": score})

    def _learned(self, state: State) -> Audiences:
        feedback = state.feedback
        if feedback.exclude_seen not in self._audiences:
            self._audiences[feedback.exclude_seen] = Audiences(state.log, feedback)
        return self._audiences[feedback.exclude_seen]

    def _now(self) -> "_Known":
        """Only the copy of the timelines holds up new events."""
        with self._live.reading() as context:
            state, known = context.state, self._known
            if known and known.state is state and known.progress == _progress(state):
                return known
            known = _Known(state)
        known.habits = self._learned(state).habits(known.signs, known.shape, known.now)
        self._known = known
        return known


class _Known:
    """The state at one moment."""

    habits: Habits

    def __init__(self, state: State) -> None:
        self.state, self.progress, self.now, self.ids = state, _progress(state), state.now, state.users.ids
        self.shape = len(self.ids), len(state.items)
        self._events = events = state.timelines(np.arange(len(self.ids), dtype=np.int32))
        self.signs = Signs(*(column[events.weight > 0] for column in (events.row, events.item, events.time)))
        later = [user.startswith(GUEST) for user in self.ids[len(state.log.users) :]]
        self._is_guest = np.append(state.log.is_guest, np.array(later, bool))

    def open_to(self, item: int, repeats: Repeats) -> Array:
        """The users whose lists could hold the item."""
        events, is_open = self._events, self.habits.is_known & ~self._is_guest
        if repeats != "mixed":
            rows = np.flatnonzero((events.item == item) & events.seen)
            rows = rows[events.weight[rows] > 0] if repeats == "only" else rows
            is_open &= (np.bincount(events.row[rows], minlength=len(is_open)) > 0) == (repeats == "only")
        return np.flatnonzero(is_open)


def _progress(state: State) -> tuple[int, int]:
    return state.live_events, len(state.items)

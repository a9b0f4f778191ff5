"""Adapts the popular items to a visitor who has no history, by their attributes and the request's context."""

import threading
import time
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from pipeline.data.attributes import Attributes
from pipeline.data.log import UNKNOWN, Array, Vocabulary
from pipeline.data.visitors import Visitors
from pipeline.ranking.interests import Interests, stated_interests
from pipeline.ranking.queries import Queries
from pipeline.ranking.scorer import Scorer
from pipeline.ranking.segments import NO_SEGMENTS, Segments, learn_segments
from pipeline.ranking.state.state import State

_REST = 20  # times as long as the last learning took, so that a stream of posts costs a server little
_GROWTH = 1.1  # in the number of changes, which ends that rest


class _Learned(NamedTuple):
    segments: Segments
    source: Hashable  # the state of the attributes that they were learned from
    changes: int = 0
    rests_until: float = 0


class _Words(NamedTuple):
    interests: Interests
    items: Vocabulary
    rows: Array  # in the catalogue, of as many of `items` as there were


class Newcomers:
    """It learns from one model's log and the current attributes, in memory, so no stored model holds any."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._lock = scorer, threading.Lock()
        self._learned = _Learned(NO_SEGMENTS, None)
        self._words: _Words | None = None
        self._is_kept_current = False

    def keep_current(self, visitors: Visitors) -> None:
        """Learn again if attributes have changed. After the first call no request waits for learning."""
        last = self._learned
        if time.monotonic() >= last.rests_until or visitors.changes > last.changes * _GROWTH:
            self._learn(visitors)
        self._is_kept_current = True

    def lift(self, visitors: Visitors, described: Attributes, queries: Queries, row: int) -> Array | None:
        """Return what to multiply each item's popularity by for one query, or None if it stays as it is."""
        if not described:
            return None
        if not self._is_kept_current:
            self._learn(visitors)
        segments, lift = self._learned.segments, None
        if interests := stated_interests(described):
            words = self._words_of(queries.state)
            lift = words.interests.lift(interests, words.rows, np.exp2(queries.popularity(row), dtype=float))
        if (learned := segments.lift(described)) is not None:
            lift = np.ones(len(queries.state.items)) if lift is None else lift
            lift[self._scorer.items[segments.items]] *= learned
        return lift

    def _learn(self, visitors: Visitors) -> None:
        log = self._scorer.model.log
        with self._lock:
            changes = visitors.changes
            if (source := (visitors, visitors.table, changes)) != self._learned.source:
                began, has_traits = time.monotonic(), visitors.has_attributes or log.texts("context")
                segments = learn_segments(log, visitors.attributes) if has_traits else NO_SEGMENTS
                self._learned = _Learned(
                    segments, source, changes, began + (time.monotonic() - began) * _REST
                )

    def _words_of(self, state: State) -> _Words:
        words, catalogue, items = self._words, state.catalogue, state.items
        if words is None or words.items is not items or not words.interests.suits(catalogue):
            words = self._words = _Words(Interests(catalogue), items, catalogue.ids.lookup(items.ids))
        return words._replace(rows=np.append(words.rows, np.full(len(items) - len(words.rows), UNKNOWN)))

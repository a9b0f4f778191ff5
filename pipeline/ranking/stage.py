"""The first stage of ranking: candidates and features for a block of questions, for any number of models."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.ranking import candidates
from pipeline.ranking.arrivals import Asked
from pipeline.ranking.counts import TRENDS
from pipeline.ranking.features import COLUMN, FEATURES, Constants, Described, Questions, describe
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.history import SHARES, Scratch, Timeline, lasting_shares
from pipeline.ranking.live_company import LiveCompany
from pipeline.ranking.live_pairs import LivePairs
from pipeline.ranking.networks import Networks
from pipeline.ranking.own_candidates import own_candidates
from pipeline.ranking.scoring import OFFERED, Scorer
from pipeline.ranking.state import State
from pipeline.ranking.timelines import Events, Timelines
from pipeline.ranking.words import COLUMNS, Words

_EVENTS_IN_COPIES = 4_000_000
# Calls a function with each run of rows that share a moment, once the counts have reached that moment.
Pace = Callable[[Callable[[int, int], None]], None]


class Candidates(NamedTuple):
    """One model's candidates and their features, which no other model has a part in."""

    item: Array  # rows × candidates
    is_own: Array  # whether the state or this model offered the item
    is_spare: Array  # whether it is there only to fill a list
    table: Array  # rows × FEATURES × candidates, and perhaps unused places
    shares: Array


class FirstStage:
    def __init__(
        self, state: State, networks: Networks | None = None, threads: int = 1, words: Words | None = None
    ) -> None:
        """Without `networks` or `words`, they are counted on so many `threads` when they are first needed."""
        self._fitted_words = self._words = words
        self.state, self._networks, self._threads, self._local = state, networks, threads, threading.local()
        spread = 0.0 if state.log.rating is None else float(np.nanstd(state.log.rating))
        self._constants = Constants(max(state.fitted_ticks, 1), spread or 1.0)

    @classmethod
    def of(cls, log: EventLog, feedback: Feedback, threads: int) -> "FirstStage":
        return cls(State(log, feedback), threads=threads)

    def count(self) -> None:
        """What is otherwise counted on first use, so that restarted stages share it."""
        self.state.counted, self.networks, self.fitted_words  # noqa: B018  The first frees much memory.

    def restarted(self) -> "FirstStage":
        """As it was before any later event."""
        state = State(self.state.log, self.state.feedback, self.state.counted)
        return FirstStage(state, self._networks, self._threads, self._fitted_words)

    @property
    def most_replays(self) -> int:
        """At once. Each has its own state, which for a large log costs much memory and saves little time."""
        return 1 + _EVENTS_IN_COPIES // len(self.state.log)

    @property
    def exclude_seen(self) -> bool:
        return self.state.feedback.exclude_seen

    @property
    def networks(self) -> Networks:
        if self._networks is None:
            log = self.state.log
            self._networks = Networks.of(log, self.state.feedback.weight(log), self._threads)
        return self._networks

    @property
    def fitted_words(self) -> Words:
        if self._fitted_words is None:
            state = self.state
            ids = state.items.ids[: state.fitted_items]
            popularity = state.counted.counts.log_count[TRENDS - 3, : len(state.log.items)]
            self._fitted_words = Words.of(state.log.catalogue or EMPTY, ids, popularity)
        return self._fitted_words

    @property
    def words(self) -> Words:
        return self._words or self.fitted_words

    def add(self, events: Events) -> Array:
        """As `State.add`, and with the work done that would otherwise hold up the next question."""
        is_new = self.state.add(events)
        if self._networks:
            self._company.catch_up()
            self._pairs.catch_up()
        return is_new

    def add_items(self, changes: Catalogue) -> None:
        """Unknown items join."""
        items, catalogue = self.state.add_items(changes), self.state.catalogue
        if any(changes.has(column) or changes.has(catalogue.name_of(column)) for column in COLUMNS):
            self._words = self.words.changed(catalogue, self.state.items.ids, items)

    def profiles(self, timelines: Timelines, items: int) -> csr_array:
        """Rows × the first `items`: how much each of a user's items speaks for their lasting taste."""
        context = self._scratch(), self.state.counts, timelines.start
        shares = lasting_shares(*context, _events(timelines), self._constants.rating_spread)
        at, shape = np.flatnonzero(shares * (timelines.item < items)), (len(timelines), items)
        return csr_array((shares[at], (timelines.row[at], timelines.item[at])), shape)

    def candidates(
        self,
        scorers: Sequence[Scorer],
        timelines: Timelines,
        is_next: Array,
        now: Array,
        before: Array,
        spare: Array | None = None,
        pace: Pace | None = None,
        exclude_seen: bool | None = None,
    ) -> Iterator[Candidates]:
        """For each model in turn. What they share is computed once."""
        rows, state = len(timelines), self.state
        exclude_seen = self.exclude_seen if exclude_seen is None else exclude_seen
        folded = [scorer.fold_in(timelines) for scorer in scorers]
        offered = [s.retrieve(timelines, f, exclude_seen) for s, f in zip(scorers, folded, strict=True)]
        offered += [] if spare is None else [np.tile(spare.astype(np.int32), (rows, 1))]
        events = _events(timelines)
        questions = Questions(
            timelines.user, timelines.start, events, is_next, now, before, np.hstack(offered)
        )
        width = min(candidates.MOST + questions.offered.shape[1], len(state.items))
        found = Described(
            np.full((rows, width), UNKNOWN, np.int32),
            np.zeros(rows, np.int64),
            np.full(questions.offered.shape, UNKNOWN, np.int32),
            np.zeros((rows, len(FEATURES), width), np.float32),
            np.zeros((len(events.item), SHARES), np.float32),
            np.zeros(rows, np.int64),
        )
        context = self._scratch(), state.counts, state.store.arrays, self.networks, self.words

        def run(first: int, last: int) -> None:
            describe(*context, self._constants, exclude_seen, questions, found, first, last)

        pace(run) if pace else run(0, rows)
        own = timelines.start, timelines.item, timelines.time, found.shares
        asked = Asked(*own, is_next, found.arrivals, found.item, found.table)
        self._company.describe(asked, COLUMN["company_now_last"])
        if is_next.any():
            self._pairs.describe(asked, COLUMN["lift_last"])
        spares = np.arange(len(scorers) * OFFERED, questions.offered.shape[1])
        room = min(candidates.MOST + OFFERED + len(spares), len(state.items))
        for at, (scorer, users) in enumerate(zip(scorers, folded, strict=True)):
            offers = np.r_[at * OFFERED : (at + 1) * OFFERED, spares]
            alone = found if len(scorers) == 1 else own_candidates(found, offers, room)
            scorer.describe(timelines, users, alone)
            # In whole tiles of BLAS, or a row's scores would be rounded according to the rows beside it.
            width = min(room, (int(np.count_nonzero((alone.item != UNKNOWN).any(axis=0))) // 16 + 1) * 16)
            is_own = np.arange(width + 1) < alone.own[:, None]
            is_own[np.arange(rows)[:, None], alone.place[:, :OFFERED]] = True
            item, is_own = np.ascontiguousarray(alone.item[:, :width]), is_own[:, :-1]
            yield Candidates(item, is_own, (item != UNKNOWN) & ~is_own, alone.table, alone.shares)

    @cached_property
    def _company(self) -> LiveCompany:
        return LiveCompany(self.state, self.networks.company)

    @cached_property
    def _pairs(self) -> LivePairs:
        return LivePairs(self.state)

    def _scratch(self) -> Scratch:
        """One for each thread."""
        items = self.state.counts.totals.shape[1]
        scratch: Scratch | None = getattr(self._local, "scratch", None)
        if scratch is None or len(scratch.slot) < items:
            scratch = self._local.scratch = Scratch.of(items, len(self.words.terms))
        return scratch


def _events(timelines: Timelines) -> Timeline:
    return Timeline(timelines.item, timelines.time, timelines.rating, timelines.weight, timelines.seen)

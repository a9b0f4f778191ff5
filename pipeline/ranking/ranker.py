"""Lists for a block of questions: by the reranker, by the model alone, or by popularity."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.models.base import Model
from pipeline.models.top_n import Lists, top_n
from pipeline.ranking.reranker import Reranker
from pipeline.ranking.scoring import Scorer
from pipeline.ranking.stage import Candidates, FirstStage, Pace
from pipeline.ranking.timelines import Timelines

ROWS_PER_BLOCK = 64
_SPARE = 500  # further items from which a list that would come out short is filled


class Ranking(NamedTuple):
    """What was learned besides the model."""

    fallback: Array  # each of the model's items' score for a newcomer
    later: Reranker | None = None
    next: Reranker | None = None


class Filter(NamedTuple):
    """Items that lists may hold. `allow` is None for all."""

    allow: Array | None = None
    deny: Array = np.zeros(0, dtype=np.int32)

    def passes(self, item: Array) -> Array:
        passes = np.ones(item.shape, dtype=bool) if self.allow is None else np.isin(item, self.allow)
        return passes & ~np.isin(item, self.deny) if len(self.deny) else passes

    def barred(self, items: int) -> Array | None:
        return (
            None
            if self.allow is None and not len(self.deny)
            else np.flatnonzero(~self.passes(np.arange(items)))
        )


class Ask(NamedTuple):
    timelines: Timelines
    is_next: Array  # per row: the next item, and not lists for later
    now: Array
    before: Array  # other users' events from then on are unknown
    n: int
    filter: Filter = Filter()

    @property
    def known(self) -> Array:
        """Per row: whether the user has shown interest in anything."""
        timelines = self.timelines
        return np.bincount(timelines.row, timelines.weight > 0, len(timelines)) > 0

    def take(self, rows: Array) -> "Ask":
        timelines, is_next, now, before = self.timelines.take(rows), self.is_next, self.now, self.before
        return Ask(timelines, is_next[rows], now[rows], before[rows], self.n, self.filter)


class Ranker:
    def __init__(self, model: Model[Any, Any], ranking: Ranking, log: EventLog) -> None:
        self.model, self.ranking, self.scorer = model, ranking, Scorer(model, log)

    def reranker(self, is_next: bool) -> Reranker:
        found = self.ranking.next if is_next else self.ranking.later
        assert found
        return found

    def reranked(self, found: Candidates, ask: Ask) -> Lists:
        scores = np.empty(found.item.shape, np.float32)
        for is_next in set(ask.is_next.tolist()):
            rows = ask.is_next == is_next
            rows = slice(None) if rows.all() else rows
            scores[rows] = self.reranker(is_next).scores(found.table[rows])
        if found.is_spare.any():
            # Spare items come last, so that a filter or a longer list never reorders the candidates.
            lowest = np.where(found.is_own, scores, np.inf).min(axis=1, keepdims=True)
            highest = np.where(found.is_spare, scores, -np.inf).max(axis=1, keepdims=True)
            scores = np.where(found.is_spare, scores + np.minimum(lowest - highest - 0.01, 0), scores)
        scores[~((found.is_own | found.is_spare) & ask.filter.passes(found.item))] = -np.inf
        place, score = top_n(scores, ask.n)
        return _padded(
            np.where(place == UNKNOWN, UNKNOWN, np.take_along_axis(found.item, place, 1)), score, ask.n
        )

    def fill(self, stage: FirstStage, ask: Ask, lists: Lists, rows: Array) -> None:
        """Rank these `rows` again, with popular items that pass the filter beside their candidates."""
        counts = stage.state.counts.log_count[stage.state.best_trend, : len(stage.state.items)]
        order = np.argsort(-counts, kind="stable")
        order = order[ask.filter.passes(order)]
        for row in rows[:, None]:
            one = ask.take(row)
            spare = order[: ask.n + _SPARE + len(one.timelines.item)]
            (found,) = stage.candidates([self.scorer], one.timelines, one.now, one.before, spare)
            lists.item[row], lists.score[row] = self.reranked(found, one)

    def unaided(self, stage: FirstStage, ask: Ask, lists: Lists) -> Array:
        """Put in the model's own lists. Returns the rows of which it knows enough."""
        scorer, known = self.scorer, np.zeros(len(ask.timelines), dtype=bool)
        folded = scorer.fold_in(ask.timelines)
        if len(folded.rows):
            scores = self.model.retrieve(folded.users, slice(None))
            lists.item[folded.rows], lists.score[folded.rows] = self._best(
                stage, ask.take(folded.rows), scores
            )
            known[folded.rows] = True
        return known

    def fallback(self, stage: FirstStage, ask: Ask) -> Lists:
        """Recent popularity as of the fit."""
        return self._best(stage, ask, np.tile(self.ranking.fallback, (len(ask.timelines), 1)))

    def _best(self, stage: FirstStage, ask: Ask, scores: Array) -> Lists:
        """`scores` are rows × the model's items."""
        seen = self.scorer.histories(ask.timelines, ask.timelines.seen) if stage.exclude_seen else None
        barred = ask.filter.barred(len(stage.state.log.items))
        if barred is not None:
            barred = self.scorer.to_model(barred)
            barred = barred[barred != UNKNOWN]
        item, score = top_n(scores, ask.n, seen, barred)
        return _padded(self.scorer.to_state(item), score, ask.n)


def rank(
    stage: FirstStage, rankers: Sequence[Ranker], ask: Ask, pace: Pace | None = None
) -> list[tuple[Lists, Array]]:
    """Each ranker's lists, and which of them are the model's and not the fallback. They share the stage."""
    rows, known, state = len(ask.timelines), ask.known, stage.state
    reranked = [ranker for ranker in rankers if ranker.model.is_reranked and known.any()]
    live = _padded(np.zeros((rows, 0), np.int32), np.zeros((rows, 0), np.float32), ask.n)
    is_live = ask.is_next & (~known | (len(reranked) < len(rankers))) & bool(state.later_events)

    def with_popularity(run: Any) -> None:
        def step(first: int, last: int) -> None:
            run(first, last)
            if len(at := first + np.flatnonzero(is_live[first:last])):
                live.item[at], live.score[at] = _live_popularity(stage, ask.take(at))

        pace(step) if pace else step(0, rows)

    if not reranked:
        with_popularity(lambda first, last: None)
    drawn = stage.candidates(
        [r.scorer for r in reranked], ask.timelines, ask.now, ask.before, pace=with_popularity
    )
    answers = []
    for ranker in rankers:
        if ranker in reranked:
            found = next(drawn)
            lists, is_model = ranker.reranked(found, ask), known
            short = known & (lists.item[:, -1] == UNKNOWN) & (found.is_own.sum(axis=1) < len(state.items))
            # A replay's counts have moved on by now, and its lists are short only if nothing is left.
            if short.any() and not pace:
                ranker.fill(stage, ask, lists, np.flatnonzero(short))
        else:
            lists = Lists(live.item.copy(), live.score.copy())
            is_model = ranker.unaided(stage, ask, lists) if known.any() else known
        is_common = ~is_model | (is_live & ranker.model.follows_popularity)
        if len(at := np.flatnonzero(is_common & ~is_live)):
            lists.item[at], lists.score[at] = ranker.fallback(stage, ask.take(at))
        at = np.flatnonzero(is_common & is_live)
        lists.item[at], lists.score[at] = live.item[at], live.score[at]
        answers.append((lists, is_model))
    return answers


def _live_popularity(stage: FirstStage, ask: Ask) -> Lists:
    scores, timelines = np.tile(stage.state.popularity(), (len(ask.timelines), 1)), ask.timelines
    seen = timelines.only(timelines.seen) if stage.exclude_seen else None
    return _padded(*top_n(scores, ask.n, seen, ask.filter.barred(scores.shape[1])), ask.n)


def _padded(item: Array, score: Array, n: int) -> Lists:
    lists = Lists(np.full((len(item), n), UNKNOWN, np.int32), np.full((len(item), n), -np.inf, np.float32))
    lists.item[:, : item.shape[1]], lists.score[:, : item.shape[1]] = item, score
    return lists

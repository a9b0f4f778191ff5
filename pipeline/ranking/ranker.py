"""Lists for a block of questions: by the reranker, by the model alone, or by popularity."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline.config.rules import Repeats
from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.kernels.threads import blocks
from pipeline.models.base import Model
from pipeline.models.top_n import Lists
from pipeline.ranking.exposure import list_shares, log_exposure, user_samples
from pipeline.ranking.finishing import VARIED, as_log_odds, finish, first_passing, no_lists, with_new_items
from pipeline.ranking.new_items import NewItems
from pipeline.ranking.reranker import Reranker
from pipeline.ranking.rules import Rules
from pipeline.ranking.scoring import Scorer
from pipeline.ranking.stage import Candidates, FirstStage, Pace
from pipeline.ranking.timelines import FOREVER, Timelines

ROWS_PER_BLOCK = 64
_SPARE = 500  # further items from which a list that would come out short is filled
_SPARE_IN_REPLAY = 100


class Ranking(NamedTuple):
    """What was learned besides the model."""

    fallback: Array  # each of the model's items' score for a newcomer
    later: Reranker | None = None
    next: Reranker | None = None


class Ask(NamedTuple):
    timelines: Timelines
    is_next: Array  # per row: the next item, and not lists for later
    now: Array
    before: Array  # other users' events from then on are unknown
    n: int
    rules: Rules = Rules()
    repeats: Repeats | None = None  # by default, as the state's `exclude_seen` says

    @property
    def known(self) -> Array:
        """Per row: whether the user has shown interest in anything."""
        timelines = self.timelines
        return np.bincount(timelines.row, timelines.weight > 0, len(timelines)) > 0

    def take(self, rows: Array) -> "Ask":
        timelines, is_next, now, before = self.timelines.take(rows), self.is_next, self.now, self.before
        return Ask(timelines, is_next[rows], now[rows], before[rows], self.n, self.rules, self.repeats)

    def excludes_seen(self, stage: FirstStage) -> bool:
        return stage.exclude_seen if self.repeats is None else self.repeats == "none"

    def candidates(
        self,
        stage: FirstStage,
        scorers: Sequence[Scorer],
        spare: Array | None = None,
        pace: Pace | None = None,
    ) -> Iterator[Candidates]:
        questions = self.timelines, self.is_next, self.now, self.before
        return stage.candidates(scorers, *questions, spare, pace, self.excludes_seen(stage))

    def had(self) -> Timelines:
        """The events that make an item one to have again. A mere view or a refund does not."""
        return self.timelines.only(self.timelines.seen & (self.timelines.weight > 0))


class Ranker:
    def __init__(self, model: Model[Any, Any], ranking: Ranking, log: EventLog) -> None:
        self.model, self.ranking, self.scorer = model, ranking, Scorer(model, log)
        self._new_items: NewItems | None = None
        self._list_shares: Array | None = None

    def reranker(self, is_next: bool) -> Reranker:
        found = self.ranking.next if is_next else self.ranking.later
        assert found
        return found

    def reranked(self, stage: FirstStage, found: Candidates, ask: Ask) -> Lists:
        scores = np.empty(found.item.shape, np.float32)
        for is_next in set(ask.is_next.tolist()):
            rows = ask.is_next == is_next
            rows = slice(None) if rows.all() else rows
            scores[rows] = self.reranker(is_next).scores(found.table[rows][:, :, : found.item.shape[1]])
        if ask.repeats == "only":
            scores[~np.isin(found.item, ask.had().item)] = -np.inf
        elif found.is_spare.any():
            # Spare items come last, so that a filter or a longer list never reorders the candidates.
            lowest = np.where(found.is_own, scores, np.inf).min(axis=1, keepdims=True)
            highest = np.where(found.is_spare, scores, -np.inf).max(axis=1, keepdims=True)
            scores = np.where(found.is_spare, scores + np.minimum(lowest - highest - 0.01, 0), scores)
        scores[~(found.is_own | found.is_spare)] = -np.inf
        return finish(
            scores, found.item, ask.n, ask.rules, self._exposure(stage) if ask.rules.variety else None
        )

    def _exposure(self, stage: FirstStage) -> Array:
        """Return each item's `log_exposure`. Its share of lists is measured on first use."""
        if self._list_shares is None:
            # As of the fit, so that lists do not depend on when variety was first asked for.
            has_moved = stage.state.later_events or stage.words is not stage.fitted_words
            fitted = stage.restarted() if has_moved else stage
            shares = [self._shares_among(fitted, users) for users in user_samples(stage.state.log)]
            self._list_shares = np.maximum(*shares)
        return log_exposure(self._list_shares, _popularity(stage))

    def _shares_among(self, stage: FirstStage, users: Array) -> Array:
        """Return each item's share of these users' lists for later, without rules."""
        state, lists = stage.state, no_lists(len(users), VARIED)
        for rows in blocks(len(users), ROWS_PER_BLOCK):
            count, part = len(users[rows]), Lists(lists.item[rows], lists.score[rows])
            moments = np.full(count, state.now), np.full(count, FOREVER)
            ask = Ask(state.timelines(users[rows]), np.zeros(count, bool), *moments, VARIED)
            if self.model.is_reranked:
                (found,) = ask.candidates(stage, [self.scorer])
                part.item[:], part.score[:] = self.reranked(stage, found, ask)
            else:
                self.unaided(stage, ask, part)
                part.score[:] = as_log_odds(part.score)
        return list_shares(lists, len(state.log.items))

    def fill(self, stage: FirstStage, ask: Ask, lists: Lists, rows: Array) -> None:
        """Rank these `rows` again, with popular items that pass the rules beside their candidates."""
        order = _by_popularity(stage, ask.rules, ask.n + _SPARE + int(ask.timelines.lengths[rows].max()))
        if not len(order):
            return
        for row in rows[:, None]:
            one = ask.take(row)
            seen = one.timelines.item[one.timelines.seen & ask.excludes_seen(stage)]
            spare = first_passing(order[~np.isin(order, seen)], ask.n, ask.n + _SPARE, ask.rules)
            (found,) = one.candidates(stage, [self.scorer], spare)
            lists.item[row], lists.score[row] = self.reranked(stage, found, one)

    def again(self, stage: FirstStage, ask: Ask) -> Lists:
        """Lists of the users' own items, all of which are candidates."""
        lists = no_lists(len(ask.timelines), ask.n)
        if not self.model.is_reranked:
            self.unaided(stage, ask, lists)
            return lists
        for row in np.flatnonzero(ask.had().lengths)[:, None]:
            one = ask.take(row)
            (found,) = one.candidates(stage, [self.scorer], np.unique(one.had().item))
            lists.item[row], lists.score[row] = self.reranked(stage, found, one)
        return lists

    def unaided(self, stage: FirstStage, ask: Ask, lists: Lists) -> Array:
        """Put in the model's own lists. Returns the rows of which it knows enough."""
        known, folded = np.zeros(len(ask.timelines), dtype=bool), self.scorer.fold_in(ask.timelines)
        if len(folded.rows):
            ask, exposure = ask.take(folded.rows), None
            scores = self._open(stage, ask, self.model.retrieve(folded.users, slice(None)))
            if ask.rules.variety:
                scores, exposure = as_log_odds(scores), self._exposure(stage)
            found = finish(scores, self.scorer.items, ask.n, ask.rules, exposure)
            lists.item[folded.rows], lists.score[folded.rows] = found
            known[folded.rows] = True
        return known

    def fallback(self, stage: FirstStage, ask: Ask) -> Lists:
        """Recent popularity as of the fit."""
        scores = np.tile(self.ranking.fallback, (len(ask.timelines), 1))
        return finish(self._open(stage, ask, scores), self.scorer.items, ask.n, ask.rules)

    def new_items(self, stage: FirstStage) -> NewItems | None:
        if not stage.state.catalogue:
            return None
        if not (self._new_items and self._new_items.suits(stage)):
            self._new_items = NewItems(stage, self.scorer)
        return self._new_items if len(self._new_items.items) else None

    def with_new_items(self, stage: FirstStage, ask: Ask, lists: Lists, is_new: Array | None) -> None:
        """In place. In a replay, `is_new` says which of the pool had few users at each row's moment."""
        rows = np.flatnonzero((lists.item[:, -1] == UNKNOWN) | bool(ask.rules.new_items))
        if not len(rows) or not (new := self.new_items(stage)):
            return
        pool, timelines = new.pool(ask.rules.passes), ask.timelines.take(rows)
        if len(pool.items):
            scores = np.where(
                pool.has_few_users() if is_new is None else is_new, pool.scores(timelines), -np.inf
            )
            barred = timelines.only((timelines.seen & ask.excludes_seen(stage)) | (timelines.weight < 0))
            barred = barred.only(np.isin(barred.item, pool.items))
            scores[barred.row, np.searchsorted(pool.items, barred.item)] = -np.inf
            own = Lists(lists.item[rows], lists.score[rows])
            lists.item[rows], lists.score[rows] = with_new_items(own, scores, pool.items, ask.rules)

    def _open(self, stage: FirstStage, ask: Ask, scores: Array) -> Array:
        """`scores` of rows × the model's items, less those that the choice of repeats rules out."""
        scores = np.require(scores, np.float32, ["C", "W"])
        if ask.repeats == "only":
            had, own = self.scorer.histories(ask.had()), np.full_like(scores, -np.inf)
            own[had.row, had.item] = scores[had.row, had.item]
            return own
        if ask.excludes_seen(stage):
            seen = self.scorer.histories(ask.timelines, ask.timelines.seen)
            scores[seen.row, seen.item] = -np.inf
        return scores


def rank(
    stage: FirstStage, rankers: Sequence[Ranker], ask: Ask, pace: Pace | None = None
) -> list[tuple[Lists, Array]]:
    """Each ranker's lists, and which of them are the model's and not the fallback. They share the stage."""
    rows, known, state = len(ask.timelines), ask.known, stage.state
    if ask.repeats == "only":
        return [(ranker.again(stage, ask), known) for ranker in rankers]
    reranked = [ranker for ranker in rankers if ranker.model.is_reranked and known.any()]
    live = no_lists(rows, ask.n)
    is_live = ask.is_next & (~known | (len(reranked) < len(rankers))) & bool(state.later_events)
    # A replay's counts move on, so it cannot fill lists afterwards, and must note what is new as it goes.
    new = rankers[0].new_items(stage) if pace and ask.rules.new_items else None
    pool = new.pool(ask.rules.passes) if new else None
    is_new = np.zeros((rows, len(pool.items)), bool) if pool else None

    def with_popularity(run: Any) -> None:
        def step(first: int, last: int) -> None:
            run(first, last)
            if pool and is_new is not None:
                is_new[first:last] = pool.has_few_users()
            if len(at := first + np.flatnonzero(is_live[first:last])):
                live.item[at], live.score[at] = _live_popularity(stage, ask.take(at))

        pace(step) if pace else step(0, rows)

    if not reranked:
        with_popularity(lambda first, last: None)
    spare = None
    if pace and reranked and (ask.rules.passes is not None or ask.rules.caps):
        spare = first_passing(
            _by_popularity(stage, ask.rules, _SPARE_IN_REPLAY), ask.n, _SPARE_IN_REPLAY, ask.rules
        )
    drawn = ask.candidates(stage, [r.scorer for r in reranked], spare, with_popularity)
    answers = []
    for ranker in rankers:
        if ranker in reranked:
            found = next(drawn)
            lists, is_model = ranker.reranked(stage, found, ask), known
            if not pace and (lists.item[known, -1] == UNKNOWN).any():
                short = known & ((lists.item != UNKNOWN).sum(axis=1) < ask.rules.longest(len(state.items)))
                short &= (lists.item[:, -1] == UNKNOWN) & (found.is_own.sum(axis=1) < len(state.items))
                if short.any():
                    ranker.fill(stage, ask, lists, np.flatnonzero(short))
        else:
            lists = Lists(live.item.copy(), live.score.copy())
            is_model = ranker.unaided(stage, ask, lists) if known.any() else known
        is_common = ~is_model | (is_live & ranker.model.follows_popularity)
        if len(at := np.flatnonzero(is_common & ~is_live)):
            lists.item[at], lists.score[at] = ranker.fallback(stage, ask.take(at))
        at = np.flatnonzero(is_common & is_live)
        lists.item[at], lists.score[at] = live.item[at], live.score[at]
        if pool or not pace:
            ranker.with_new_items(stage, ask, lists, is_new)
        answers.append((lists, is_model))
    return answers


def _popularity(stage: FirstStage) -> Array:
    """Each item's log2 count, give or take a constant."""
    return np.asarray(stage.state.counts.log_count[stage.state.best_trend, : len(stage.state.items)])


def _by_popularity(stage: FirstStage, rules: Rules, enough: int) -> Array:
    """The items with users that pass, or `enough` of the first. A limit per group may need any."""
    popularity = _popularity(stage)
    items = np.flatnonzero(np.isfinite(popularity) & (True if rules.passes is None else rules.passes))
    rarity = -popularity[items]
    if enough < len(items) and not rules.caps:
        is_kept = rarity <= np.partition(rarity, enough)[enough]
        items, rarity = items[is_kept], rarity[is_kept]
    return items[np.argsort(rarity, kind="stable")]


def _live_popularity(stage: FirstStage, ask: Ask) -> Lists:
    scores, timelines = np.tile(stage.state.popularity(), (len(ask.timelines), 1)), ask.timelines
    if ask.excludes_seen(stage):
        scores[timelines.row[timelines.seen], timelines.item[timelines.seen]] = -np.inf
    return finish(scores, np.arange(scores.shape[1]), ask.n, ask.rules)

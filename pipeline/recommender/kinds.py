"""Makes a block of lists of any scenario's kind, with its pins."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pipeline.config.scenarios import TRENDING_DAYS, Scenario
from pipeline.data.log import UNKNOWN, Array
from pipeline.models.top_n import Lists
from pipeline.ranking.candidates.base import Candidates, Offer
from pipeline.ranking.common_lists import CommonLists
from pipeline.ranking.context import Context
from pipeline.ranking.feature_tables import FeatureTable, feature_tables
from pipeline.ranking.queries import Queries
from pipeline.ranking.ranker import (
    ListShape,
    Ranked,
    Ranker,
    backfill_for,
    completed,
    fill_with_new_items,
    rank,
)
from pipeline.ranking.related.alike import alike_lists
from pipeline.ranking.related.together import Together, together_list
from pipeline.ranking.rules import Pinned, Rules
from pipeline.ranking.rules.finishing import finish
from pipeline.ranking.rules.pins import (
    choice_length,
    choice_rules,
    choose_pinned,
    pinnable,
    pinned_places,
    with_pins,
)
from pipeline.ranking.rules.variants import has_room
from pipeline.ranking.state.counts import USERS
from pipeline.ranking.trending import Trend, TrendingCounts

RERANKED = ("personal", "again")


class Made(NamedTuple):
    """A block of finished lists, with what is needed to say why each item is there."""

    ranked: Ranked
    scenario: Scenario
    is_pinned: Array | None = None  # per place of the lists
    subjects: Array | None = None  # queries × the items that a list goes with, or UNKNOWN


class ScoredTable(NamedTuple):
    """Candidates with the reranker's scores, from which several lists can be made."""

    table: FeatureTable
    scores: Array


class Kinds(NamedTuple):
    """The sources of lists for one request. It is good for as long as the context holds still."""

    context: Context
    ranker: Ranker
    together: Callable[[], Together]
    at: int | None
    item: str | None  # the item on the page
    basket: Sequence[str]

    def lists(
        self,
        scenario: Scenario,
        queries: Queries,
        shape: ListShape,
        is_free: Array | None,
        scored: ScoredTable | None = None,
    ) -> Made:
        """Return the scenario's lists.

        is_free: per item, False if the page holds it already. None stands for all.
        scored: the `scored_table` of these queries, for this shape among others.
        """
        subjects = self._subjects(scenario, queries) if scenario.kind in ("related", "together") else None
        if shape.rules.pins and scored is None and scenario.kind in RERANKED:
            scored = self.scored_table(queries, [shape])

        def ranked(shape: ListShape) -> Ranked:
            if subjects is not None:
                return self._going_with(scenario, subjects, queries, shape, is_free)
            if scenario.kind == "trending":
                return self._trending(scenario, queries, shape, is_free)
            return self._personal(queries, _among(is_free, shape), scored)

        if not shape.rules.pins:
            return Made(ranked(shape), scenario, None, subjects)
        rules = _among(is_free, shape).rules
        chosen = choose_pinned(
            queries.repeatable if shape.only_repeats else queries.barred,
            shape.only_repeats,
            shape.n,
            rules,
            lambda pin: ranked(_choice(shape, pin)).lists,
        )
        if not any(chosen):
            return Made(ranked(shape), scenario, None, subjects)
        # A pinned item may displace one item under each limit per group.
        found = ranked(shape._replace(n=shape.n + pinned_places(rules) * len(rules.caps)))
        lists, is_pinned = with_pins(found.lists, chosen, shape.n, rules)
        return Made(found._replace(lists=lists), scenario, is_pinned, subjects)

    def scored_table(self, queries: Queries, shapes: Sequence[ListShape]) -> ScoredTable | None:
        """Return one table for lists of all these shapes, or None if no reranker is needed."""
        if not (self.ranker.networks and queries.is_known.any()):
            return None
        # Limits per group seldom leave a list short, and finding out costs as much as making it.
        needed = [shape._replace(rules=shape.rules._replace(caps=())) for shape in shapes] + [
            _choice(shape, pin)
            for shape in shapes
            for pin in shape.rules.pins
            if np.count_nonzero(pinnable(pin, shape.rules)) > 1
        ]

        def backfill(candidates: Candidates) -> list[Offer]:
            return [offer for shape in needed for offer in backfill_for(candidates, shape)]

        models = [(self.ranker.scorer, self.ranker.components)]
        table = next(feature_tables(self.context, queries, models, backfill))
        return ScoredTable(table, self.ranker.scores(table))

    def _personal(self, queries: Queries, shape: ListShape, scored: ScoredTable | None) -> Ranked:
        if scored is not None:
            ranked = self.ranker.rerank(self.context, scored.table, shape, scored.scores.copy())
            is_short = has_room(ranked.lists, shape.rules.product) & ranked.is_personal
            if shape.only_repeats or not (is_short.any() and _may_gain(scored.table, shape.rules)):
                return completed(self.context, self.ranker, ranked, shape)
        return next(rank(self.context, [self.ranker], queries, shape))

    def _trending(
        self, scenario: Scenario, queries: Queries, shape: ListShape, is_free: Array | None
    ) -> Ranked:
        trend, items = trend_of(self.context, scenario, self.at), len(queries.state.items)

        def make(n: int, rules: Rules) -> tuple[Lists, bool]:
            scores = np.full((1, items), -np.inf, np.float32)
            scores[0, : len(trend.score)] = trend.score
            return finish(scores, np.arange(items), n, rules), True

        ranked = self.context.get(CommonLists).lists(
            [(trend.key, make)] * len(queries), queries, shape, is_free
        )
        if shape.rules.new_items or has_room(ranked.lists, shape.rules.product).any():
            fill_with_new_items(self.context, self.ranker, ranked, _among(is_free, shape))
        return ranked

    def _subjects(self, scenario: Scenario, queries: Queries) -> Array:
        """Return what each list goes with: the page's item and the basket, or else its user's last item."""
        given = [] if self.item is None else [self.item]
        if scenario.kind == "together":
            given = list(dict.fromkeys([*given, *self.basket]))
        if given:
            return queries.state.items.lookup(given)[None].repeat(len(queries), axis=0)
        timelines, last = queries.timelines, np.full(len(queries), UNKNOWN)
        shows_interest = np.flatnonzero(queries.history.weights.last)
        np.maximum.at(last, timelines.row[shows_interest], shows_interest)
        return np.asarray(np.append(timelines.item, UNKNOWN).astype(np.int32)[last, None])

    def _going_with(
        self, scenario: Scenario, subjects: Array, queries: Queries, shape: ListShape, is_free: Array | None
    ) -> Ranked:
        state = queries.state

        def make(items: Array, n: int, rules: Rules) -> tuple[Lists, bool]:
            known = items[items != UNKNOWN]
            rules = rules.without(shape.rules.with_variants(known), len(state.items))
            if scenario.kind == "together":
                basket = state.items.ids[known].tolist()
                lists, is_related = together_list(self.together(), basket, n, rules, state.catalogue)
                return lists, bool(is_related.any())
            lists, is_own = alike_lists(self.context, self.ranker, items, n, rules)
            return lists, bool(is_own[0])

        sources = [
            ((scenario.kind, self.ranker, items.tobytes()), partial(make, items)) for items in subjects
        ]
        return self.context.get(CommonLists).lists(sources, queries, shape, is_free)


def trend_of(context: Context, scenario: Scenario, at: int | None) -> Trend:
    return context.get(TrendingCounts).trend(scenario.days or TRENDING_DAYS, at)


def _among(is_free: Array | None, shape: ListShape) -> ListShape:
    return shape if is_free is None else shape._replace(rules=shape.rules.among(is_free))


def _choice(shape: ListShape, pin: Pinned) -> ListShape:
    """Return the shape of the list from which one of its pins chooses."""
    return shape._replace(n=choice_length(shape.rules), rules=choice_rules(pin, shape.rules))


def _may_gain(table: FeatureTable, rules: Rules) -> bool:
    """Tell whether some query's candidates lack an item that has users and passes the rules."""
    state, item = table.queries.state, table.candidates.item
    is_listable = state.counts.table[USERS, : len(state.items)] > 0
    if rules.passes is not None:
        is_listable &= rules.passes
    return bool((is_listable[item] & (item != UNKNOWN)).sum(axis=1).min() < np.count_nonzero(is_listable))

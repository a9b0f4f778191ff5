"""Makes a block of lists of any scenario's kind, with its pins."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.config.scenarios import TRENDING_DAYS, Scenario
from pipeline.data.log import UNKNOWN, Array
from pipeline.ranking.candidates.base import Candidates, Offer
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
from pipeline.ranking.rules.finishing import finish, no_lists
from pipeline.ranking.rules.pins import choice_length, choice_rules, choose_pinned, pinned_places, with_pins
from pipeline.ranking.trending import Trend, TrendingCounts

RERANKED = ("personal", "again")


class Made(NamedTuple):
    """A block of finished lists, with what is needed to say why each item is there."""

    ranked: Ranked
    scenario: Scenario
    is_pinned: Array | None = None  # per place of the lists
    subjects: Array | None = None  # queries × the items that a list goes with, or UNKNOWN


class Kinds(NamedTuple):
    """The sources of lists for one request. It is good for as long as the context holds still."""

    context: Context
    ranker: Ranker
    together: Callable[[], Together]
    at: int | None
    item: str | None  # the item on the page
    basket: Sequence[str]

    def lists(
        self, scenario: Scenario, queries: Queries, shape: ListShape, table: FeatureTable | None = None
    ) -> Made:
        """Return the scenario's lists. A `table` must have been made for their `shape`, among others."""
        subjects = self._subjects(scenario, queries) if scenario.kind in ("related", "together") else None
        if shape.rules.pins and table is None and scenario.kind in RERANKED:
            table = self.shared_table(queries, [shape])

        def ranked(shape: ListShape) -> Ranked:
            if subjects is not None:
                return self._going_with(scenario, subjects, queries, shape)
            if scenario.kind == "trending":
                return self._trending(scenario, queries, shape)
            if table is None:
                return next(rank(self.context, [self.ranker], queries, shape))
            return completed(self.context, self.ranker, self.ranker.rerank(self.context, table, shape), shape)

        if not shape.rules.pins:
            return Made(ranked(shape), scenario, None, subjects)
        n, rules, found = shape.n, shape.rules, ranked(_with_spare(shape))
        chosen = choose_pinned(
            queries,
            n,
            rules,
            shape.only_repeats,
            lambda own: ranked(shape._replace(n=choice_length(rules), rules=own)).lists,
        )
        lists, is_pinned = with_pins(found.lists, chosen, n, rules)
        return Made(found._replace(lists=lists), scenario, is_pinned, subjects)

    def shared_table(self, queries: Queries, shapes: Sequence[ListShape]) -> FeatureTable | None:
        """Return candidates and features for lists of all these shapes, or None if no reranker is needed."""
        if not (self.ranker.networks and queries.is_known.any()):
            return None
        needed = [*map(_with_spare, shapes)] + [
            shape._replace(n=choice_length(shape.rules), rules=own)
            for shape in shapes
            for pin in shape.rules.pins
            if (own := choice_rules(pin, shape.rules))
        ]

        def backfill(candidates: Candidates) -> list[Offer]:
            return [offer for shape in needed for offer in backfill_for(candidates, shape)]

        models = [(self.ranker.scorer, self.ranker.components)]
        return next(feature_tables(self.context, queries, models, backfill))

    def _trending(self, scenario: Scenario, queries: Queries, shape: ListShape) -> Ranked:
        score, barred = trend_of(self.context, scenario, self.at).score, queries.barred
        scores = np.full((len(queries), len(queries.state.items)), -np.inf, np.float32)
        scores[:, : len(score)] = score
        scores[barred.row, barred.item] = -np.inf
        lists = finish(scores, np.arange(scores.shape[1]), shape.n, shape.rules)
        ranked = Ranked(lists, np.ones(len(queries), bool), queries)
        fill_with_new_items(self.context, self.ranker, ranked, shape)
        return ranked

    def _subjects(self, scenario: Scenario, queries: Queries) -> Array:
        """Return what each list goes with: the page's item and the basket, or else its user's last item."""
        given = [] if self.item is None else [self.item]
        if scenario.kind == "together":
            given = list(dict.fromkeys([*given, *self.basket]))
        if given:
            return np.tile(queries.state.items.lookup(given), (len(queries), 1))
        timelines, last = queries.timelines, np.full(len(queries), UNKNOWN)
        shows_interest = np.flatnonzero(queries.history.weights.last)
        np.maximum.at(last, timelines.row[shows_interest], shows_interest)
        return np.asarray(np.append(timelines.item, UNKNOWN).astype(np.int32)[last, None])

    def _going_with(self, scenario: Scenario, subjects: Array, queries: Queries, shape: ListShape) -> Ranked:
        state, barred, n, rules = queries.state, queries.barred, shape.n, shape.rules
        lists, is_own = no_lists(len(queries), n), np.zeros(len(queries), bool)
        for row, items in enumerate(subjects):
            known = items[items != UNKNOWN]
            own = rules.without(barred.item[barred.start[row] : barred.start[row + 1]], len(state.items))
            own = own.without_products_of(known, len(state.items))
            if scenario.kind == "related":
                found, (is_own[row],) = alike_lists(self.context, self.ranker, items, n, own)
            else:
                ids = state.items.ids[known].tolist()
                found, is_own[row] = together_list(self.together(), ids, n, own, state.catalogue)
            lists.item[row], lists.score[row] = found.item[0], found.score[0]
        return Ranked(lists, is_own, queries)


def trend_of(context: Context, scenario: Scenario, at: int | None) -> Trend:
    return context.get(TrendingCounts).trend(scenario.days or TRENDING_DAYS, at)


def _with_spare(shape: ListShape) -> ListShape:
    """Return a longer shape, as a pinned item may displace one item under each limit per group."""
    return shape._replace(n=shape.n + pinned_places(shape.rules) * len(shape.rules.caps))

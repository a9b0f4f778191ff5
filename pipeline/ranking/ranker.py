"""Makes the lists for a block of queries: retrieve, compute features, score, and apply the rules."""

import threading
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.arrays import writable
from pipeline.kernels.threads import blocks
from pipeline.models.base import Model
from pipeline.models.top_n import Lists
from pipeline.ranking.candidates.base import Candidates, Offer
from pipeline.ranking.components import Components
from pipeline.ranking.context import Context
from pipeline.ranking.fatigue import fatigue
from pipeline.ranking.feature_tables import FeatureTable, feature_tables
from pipeline.ranking.given.tables import given_components
from pipeline.ranking.known_items import KnownItems
from pipeline.ranking.new_item_places import add_new_items
from pipeline.ranking.new_items import PRIOR_WEIGHTS, NewItems
from pipeline.ranking.queries import QUERIES_PER_BLOCK, Queries
from pipeline.ranking.related.index import ItemIndex
from pipeline.ranking.reranker.network import Network
from pipeline.ranking.reranker.trained import Ranking
from pipeline.ranking.rules import Rules
from pipeline.ranking.rules.backfill import all_of, boosted_backfill, popular_backfill
from pipeline.ranking.rules.boosts import as_log_odds
from pipeline.ranking.rules.exposure import list_shares, log_exposure, user_samples
from pipeline.ranking.rules.finishing import VARIED, finish, no_lists
from pipeline.ranking.rules.variants import has_room
from pipeline.ranking.scorer import Scorer

# Popularity is live once so many interactions have come since the fit. A few stray ones change nothing.
_INTERACTIONS_FOR_LIVE_POPULARITY = 16


class ListShape(NamedTuple):
    """What every list of a block must be like."""

    n: int
    rules: Rules = Rules()
    only_repeats: bool = False
    # Each query's id, if known, so that users with no events try different new items.
    users: Sequence[str] = ()


class Ranked(NamedTuple):
    lists: Lists
    is_personal: Array  # per query: whether its list is not the fallback
    queries: Queries  # with the ranker's scorer
    table: FeatureTable | None = None  # if the reranker made the lists


class Ranker:
    """A model, with its rerankers and its fallback."""

    def __init__(self, model: Model[Any, Any], ranking: Ranking, context: Context) -> None:
        self.model, self.ranking, self.scorer = model, ranking, Scorer(model, context.state.log)
        self.components, self.networks = Components((), ()), {}
        self.given_network: Network | None = None
        if rerankers := ranking.rerankers:
            self.components = Components.named(rerankers.components)
            features = self.components.features
            self.networks = {
                False: Network(rerankers.later, features),
                True: Network(rerankers.next, features),
            }
            if rerankers.given:
                self.given_network = Network(rerankers.given, given_components(self.components).features)
        self._new_items: NewItems | None = None
        self.index = ItemIndex(self.scorer, ranking)
        self._list_shares, self._measuring = ranking.list_shares, threading.Lock()

    @cached_property
    def network_for_given_lists(self) -> Network:
        """The reranker that learned from shown lists, or else the next item's."""
        features = given_components(self.components).features
        return self.given_network or Network(self.networks[True].reranker, features)

    def known_items(self, context: Context) -> KnownItems | None:
        """Return what is known of the items, if there is a catalogue."""
        return self._all_new_items(context).known if context.state.catalogue else None

    def new_items(self, context: Context) -> NewItems | None:
        """Return the described items that have too few events to be ranked by them, if there are any."""
        found = self._all_new_items(context) if context.state.catalogue else None
        return found if found and len(found.items) else None

    def _all_new_items(self, context: Context) -> NewItems:
        found, learned = self._new_items, self.ranking.new_item_weights
        if not (found and found.known.suits(context)):
            weights = learned.by_name() if learned else PRIOR_WEIGHTS
            found = self._new_items = NewItems(KnownItems(context, self.scorer), weights)
        return found

    def list_shares(self, context: Context) -> Array:
        """Return each item's share of users' lists.

        A saved model holds it, and any other measures it once.
        """
        with self._measuring:
            if self._list_shares is None:
                # As of the fit, so that lists do not depend on when variety was first asked for.
                fitted = context if context.state.is_as_fitted else context.restarted()
                shares = [self._shares_among(fitted, users) for users in user_samples(context.state.log)]
                self._list_shares = np.maximum(*shares)
            return self._list_shares

    def scores(self, table: FeatureTable) -> Array:
        """Return the log-odds that the reranker gives a table's candidates."""
        queries, candidates = table.queries, table.candidates
        scores = np.full(candidates.item.shape, -np.inf, np.float32)
        for is_next, network in self.networks.items():
            if len(rows := ((queries.is_next == is_next) & queries.is_known).nonzero()[0]):
                network.score(table.values, rows, candidates.count, scores)
        if (loss := fatigue(queries, candidates.item)) is not None:
            scores -= loss
        return scores

    def rerank(
        self, context: Context, table: FeatureTable, shape: ListShape, scores: Array | None = None
    ) -> Ranked:
        """Return the lists that the reranker makes of a table's candidates. It overwrites their `scores`."""
        queries, candidates = table.queries, table.candidates
        scores = self.scores(table) if scores is None else scores
        if shape.only_repeats:
            scores[~queries.repeatable.holds(candidates.item)] = -np.inf
        elif (table.offered < candidates.count).any():
            _put_backfill_last(scores, table.offered)
        exposure = self._exposure(context, queries) if shape.rules.variety else None
        return Ranked(
            finish(scores, candidates.item, shape.n, shape.rules, exposure), queries.is_known, queries, table
        )

    def rank_alone(self, context: Context, queries: Queries, shape: ListShape) -> Ranked:
        """Return the lists that the model's own scores give, for the users of whom it knows an item."""
        queries, lists = queries.for_model(self.scorer), no_lists(len(queries), shape.n)
        rows, users = queries.folded_in
        if len(rows):
            scores, exposure = self.model.retrieve(users, slice(None)), None
            scores = self._without_barred(scores, queries.take(rows), shape)
            if shape.rules.variety:
                scores, exposure = as_log_odds(scores), self._exposure(context, queries)
            lists.item[rows], lists.score[rows] = finish(
                scores, self.scorer.items, shape.n, shape.rules, exposure
            )
        return Ranked(lists, np.isin(np.arange(len(queries)), rows), queries)

    def add_popular_lists(self, ranked: Ranked, shape: ListShape) -> None:
        """Put in recent popularity for the users that the model knows nothing of: live, or as of the fit."""
        queries, lists = ranked.queries, ranked.lists
        if ranked.is_personal.all() and not self.model.follows_popularity:
            return
        since_fit = queries.moments.interactions - queries.state.fitted_interactions
        is_live = queries.is_next & (since_fit >= _INTERACTIONS_FOR_LIVE_POPULARITY)
        if len(rows := np.flatnonzero(~ranked.is_personal & ~is_live)):
            scores = np.tile(self.ranking.fallback, (len(rows), 1))
            for at, lift in _lifts(ranked, rows):
                scores[at] += np.abs(scores[at]) * (lift[self.scorer.items] - 1)
            scores = self._without_barred(scores, queries.take(rows), shape)
            if (loss := self._fatigue(queries, rows, self.scorer.items)) is not None:
                scores *= np.exp(-np.sign(scores) * loss.clip(max=50))
            lists.item[rows], lists.score[rows] = finish(scores, self.scorer.items, shape.n, shape.rules)
        if len(rows := np.flatnonzero((~ranked.is_personal | self.model.follows_popularity) & is_live)):
            scores, barred = (
                np.array([queries.popularity(row) for row in rows.tolist()]),
                queries.take(rows).barred,
            )
            for at, lift in _lifts(ranked, rows):
                scores[at] += np.log2(lift)
            scores[barred.row, barred.item] = -np.inf
            if (loss := self._fatigue(queries, rows, np.arange(scores.shape[1], dtype=np.int32))) is not None:
                scores -= loss / np.log(2)
            lists.item[rows], lists.score[rows] = finish(
                scores, np.arange(scores.shape[1]), shape.n, shape.rules
            )

    def _fatigue(self, queries: Queries, rows: Array, items: Array) -> Array | None:
        """Return the fallback's `fatigue` for these `rows`. A baseline has none, as it must stay simple."""
        if not (self.networks and queries.state.impressions.size):
            return None
        return fatigue(queries.take(rows), np.tile(items, (len(rows), 1)))

    def _without_barred(self, scores: Array, queries: Queries, shape: ListShape) -> Array:
        """Return `scores` of queries × the model's items, less those that the choice of repeats rules out."""
        scores = writable(scores, np.float32)
        chosen = queries.repeatable if shape.only_repeats else queries.barred
        item = self.scorer.to_model(chosen.item)
        at = chosen.row[item != UNKNOWN], item[item != UNKNOWN]
        if shape.only_repeats:
            own, scores = scores[at], np.full_like(scores, -np.inf)
            scores[at] = own
        else:
            scores[at] = -np.inf
        return scores

    def _exposure(self, context: Context, queries: Queries) -> Array:
        return log_exposure(self.list_shares(context), queries.popularity(0))

    def _shares_among(self, context: Context, users: Array) -> Array:
        """Return each item's share of these users' lists for later, without rules."""
        state, lists = context.state, no_lists(len(users), VARIED)
        for rows in blocks(len(users), QUERIES_PER_BLOCK):
            queries = Queries.at_present(state, state.timelines(users[rows]))
            item, score = next(_personal_lists(context, [self], queries, ListShape(VARIED))).lists
            lists.item[rows], lists.score[rows] = item, score if self.networks else as_log_odds(score)
        return list_shares(lists, len(state.log.items))


def rank(context: Context, rankers: Sequence[Ranker], queries: Queries, shape: ListShape) -> Iterator[Ranked]:
    """Yield each ranker's finished lists. Those with a reranker must agree in `Components.shared`."""
    for ranker, ranked in zip(rankers, _personal_lists(context, rankers, queries, shape), strict=True):
        yield completed(context, ranker, ranked, shape)


def completed(context: Context, ranker: Ranker, ranked: Ranked, shape: ListShape) -> Ranked:
    """Give the personal lists their fallback and their new items, in place, and return them."""
    if not shape.only_repeats:
        ranker.add_popular_lists(ranked, shape)
        fill_with_new_items(context, ranker, ranked, shape)
    return ranked


def fill_with_new_items(context: Context, ranker: Ranker, ranked: Ranked, shape: ListShape) -> None:
    """Give new items their share of the lists, and any empty places."""
    is_short = has_room(ranked.lists, shape.rules.product)
    if (shape.rules.new_items or is_short.any()) and (new := ranker.new_items(context)):
        rows = np.flatnonzero(is_short | bool(shape.rules.new_items))
        users = [shape.users[row] if shape.users else "" for row in rows.tolist()]
        queries = ranked.queries if len(rows) == len(ranked.queries) else ranked.queries.take(rows)
        add_new_items(new, queries, users, ranked.lists, rows, shape.rules)


def backfill_for(candidates: Candidates, shape: ListShape) -> list[Offer]:
    """Return the items that lists of this shape may need beside the candidates."""
    if shape.only_repeats:
        return [all_of(candidates.queries.repeatable)]
    n, rules = shape.n, shape.rules
    return popular_backfill(candidates, n, rules) + boosted_backfill(candidates, n, rules)


def _personal_lists(
    context: Context, rankers: Sequence[Ranker], queries: Queries, shape: ListShape
) -> Iterator[Ranked]:
    backfill = partial(backfill_for, shape=shape)
    reranked = [ranker for ranker in rankers if ranker.networks and queries.is_known.any()]
    tables = feature_tables(context, queries, [(r.scorer, r.components) for r in reranked], backfill)
    for ranker in rankers:
        if ranker in reranked:
            yield ranker.rerank(context, next(tables), shape)
        else:
            yield ranker.rank_alone(context, queries, shape)


def _lifts(ranked: Ranked, rows: Array) -> Iterator[tuple[int, Array]]:
    """Yield the place among `rows` of each newcomer who has a lift, and that lift."""
    if lift_of := ranked.queries.lift:
        for at in np.flatnonzero(~ranked.is_personal[rows]).tolist():
            if (lift := lift_of(ranked.queries, int(rows[at]))) is not None:
                yield at, lift


def _put_backfill_last(scores: Array, offered: Array) -> None:
    """Lower the backfill's scores below the others, so that a filter or a longer list never
    reorders those.
    """
    is_offered = np.arange(scores.shape[1]) < offered[:, None]
    lowest = np.where(is_offered, scores, np.inf).min(axis=1, keepdims=True)
    highest = np.where(is_offered, -np.inf, scores).max(axis=1, keepdims=True)
    rows = np.flatnonzero(np.isfinite(highest))
    scores[rows] += ~is_offered[rows] * np.minimum(lowest[rows] - highest[rows] - 0.01, 0)

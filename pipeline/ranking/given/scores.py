"""Scores the items of given lists."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.ranking.context import Context
from pipeline.ranking.fatigue import fatigue
from pipeline.ranking.feature_tables import FeatureTable
from pipeline.ranking.given.candidates import GivenCandidates
from pipeline.ranking.given.tables import given_components, given_tables
from pipeline.ranking.queries import in_rows
from pipeline.ranking.ranker import Ranker

_LEAST_LOG_COUNT = -100


class Scored(NamedTuple):
    scores: Array  # per candidate, and all finite
    is_personal: Array  # per query: whether more than popularity decided
    ranker: Ranker  # with the reranker that was used, for explanations
    table: FeatureTable | None = None


def score_given(context: Context, rankers: Sequence[Ranker], candidates: GivenCandidates) -> Iterator[Scored]:
    """Yield each ranker's scores. Those with a reranker must agree in `Components.shared`.

    A ranker that has learned from shown lists uses that reranker. Any other scores as for the next item.
    """
    rankers = list(map(_for_given_lists, rankers))
    reranked = [(ranker.scorer, ranker.components) for ranker in rankers if ranker.networks]
    tables, queries = given_tables(context, candidates, reranked), candidates.queries
    for ranker in rankers:
        scores = _popularity(candidates)
        if not ranker.networks:
            yield Scored(scores, _add_model_scores(ranker, candidates, scores), ranker)
            continue
        table, is_personal = next(tables), queries.is_known | bool(ranker.given_network)
        ranker.networks[True].score(table.values, np.flatnonzero(is_personal), candidates.count, scores)
        if (loss := fatigue(queries, candidates.item)) is not None:
            scores -= loss
        if not ranker.given_network:  # The next item's reranker has never seen an item without users.
            _put_last(scores, candidates.is_blank)
        yield Scored(scores, is_personal, ranker, table)


def _for_given_lists(ranker: Ranker) -> Ranker:
    """Return a ranker whose reranker for the next item is the one for given lists."""
    if not ranker.networks:
        return ranker
    own = copy(ranker)
    own.components = given_components(ranker.components)
    own.networks = {True: ranker.network_for_given_lists}
    return own


def _popularity(candidates: GivenCandidates) -> Array:
    """Return the log2 of the candidates' live counts, at the half-life that best foresaw next events."""
    queries, item = candidates.queries, candidates.item
    counts = queries.read_counts(np.array([queries.state.best_trend]), in_rows(item)).reshape(item.shape)
    return np.where(item == UNKNOWN, -np.inf, counts).clip(min=_LEAST_LOG_COUNT)


def _add_model_scores(ranker: Ranker, candidates: GivenCandidates, scores: Array) -> Array:
    """Put in the model's own scores for the users that it knows, and return which those are."""
    rows, users = candidates.queries.for_model(ranker.scorer).folded_in
    if ranker.model.follows_popularity or not len(rows):
        return np.zeros(len(scores), bool)
    item = ranker.scorer.to_model(candidates.item[rows])
    own = np.take_along_axis(ranker.model.retrieve(users, slice(None)), item, axis=1)
    _put_last(own, (item == UNKNOWN) | ~np.isfinite(own))
    scores[rows] = own
    return np.isin(np.arange(len(scores)), rows)


def _put_last(scores: Array, is_last: Array) -> None:
    lowest = np.where(is_last, np.inf, scores).min(axis=1, keepdims=True)
    np.copyto(scores, np.where(np.isfinite(lowest), lowest - 1, 0), where=is_last)

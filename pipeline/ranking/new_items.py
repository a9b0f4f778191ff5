"""Scores items that have too few events, by their *content neighbours*: the items with the most
alike words.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow.compute as pc
from scipy.sparse import csr_array, vstack

from pipeline.data.log import Array
from pipeline.kernels.sparse import entry_rows, strongest, summing_to_one, with_values
from pipeline.kernels.threads import blocks
from pipeline.ranking.context import Context
from pipeline.ranking.queries import Queries
from pipeline.ranking.scorer import Scorer
from pipeline.ranking.state.counts import FIRST_INDEX, USERS
from pipeline.ranking.statistics.embeddings import SvdEmbeddings
from pipeline.ranking.statistics.networks import Cooccurrence
from pipeline.ranking.statistics.words import COLUMNS, Words

NEW_ITEM_STATISTICS = Words, Cooccurrence, SvdEmbeddings
ENOUGH_USERS = 10
_YOUNG = 0.02  # as a share of the log
_MOST_ITEMS = 8192  # that one query scores
_NEIGHBOURS, _SHARPNESS, _SHRINKAGE = 24, 3, 0.02
_POOLS_KEPT, _ITEMS_PER_BLOCK, _USUAL_ITEMS = 4, 512, 256


class KnownItems:
    """What is known of all items, as matrices from which new items' scores are taken."""

    def __init__(self, context: Context, scorer: Scorer) -> None:
        self.context, self.scorer, self.fitted = context, scorer, len(context.state.log.items)
        self.word_links, self._count = context.get(Words).vectors, len(context.state.items)
        self._words = context.get(Words).learned

    @cached_property
    def words(self) -> csr_array:
        """Items × terms."""
        return self.word_links.matrix(self._count, len(self._words.terms))

    @cached_property
    def holders(self) -> csr_array:
        """Terms × the log's items."""
        return self._words.holders.matrix(len(self._words.terms), self.fitted)

    @cached_property
    def cooccurrence(self) -> csr_array:
        return self.context.get(Cooccurrence).learned.matrix(self.fitted, self.fitted)

    @property
    def embeddings(self) -> Array:
        return self.context.get(SvdEmbeddings).learned.vectors

    @cached_property
    def demand(self) -> Array:
        """The log's items × their popularity at two half-lives, each with a mean of 1, and how late
        they came.
        """
        table = self.context.state.fitted.table[:, : self.fitted]
        log_count, first = table[[3, 5]], table[FIRST_INDEX]
        count = np.exp2(log_count - log_count.max(axis=1, keepdims=True))
        return np.column_stack([count.T / count.mean(axis=1), first / max(first.max(), 1)])


class NewItems:
    """The described items that the fitted log lacks, or that came at its very end and have few users."""

    def __init__(self, context: Context, scorer: Scorer) -> None:
        state, known = context.state, KnownItems(context, scorer)
        users, first = state.fitted.table[[USERS, FIRST_INDEX], : known.fitted]
        is_young = (users > 0) & (users < ENOUGH_USERS) & (first >= (1 - _YOUNG) * state.fitted_interactions)
        # A row with no words may be no item at all, such as a spreadsheet's total.
        has_text = np.any([np.asarray(pc.binary_length(state.catalogue.text(c))) for c in COLUMNS], axis=0)
        listed = np.sort(state.items.lookup(state.catalogue.ids.ids[has_text])).astype(np.int32)
        self.known, self.items = known, listed[np.append(is_young, True)[listed.clip(max=known.fitted)]]
        self._pools = lru_cache(_POOLS_KEPT)(lambda key: Pool(known, np.frombuffer(key, np.int32)))

    def suits(self, context: Context) -> bool:
        """Tell whether these are the context's, and no post has changed a word since."""
        return context is self.known.context and context.get(Words).vectors is self.known.word_links

    def pool(self, passes: Array | None) -> "Pool":
        """Return those that pass.

        Where they are too many, they are the posted ones and those with the last ids.
        """
        items = self.items if passes is None else self.items[passes[self.items]]
        return self._pools(items[-_MOST_ITEMS:].tobytes())


class Pool:
    """Some new items, with all that their scores need and that does not depend on the user."""

    def __init__(self, known: KnownItems, items: Array) -> None:
        self.items, self._known, self.words = items, known, known.words[items]
        nearest = [self._nearest(block) for block in blocks(max(len(items), 1), _ITEMS_PER_BLOCK)]
        self.cosines = csr_array(vstack(nearest))  # items × the log's items
        weights, row = self.cosines.data**_SHARPNESS, entry_rows(self.cosines)
        # The weights of an item that is like nothing sum to little, so it is taken to suit nobody.
        self._weights = with_values(self.cosines, weights / (np.bincount(row, weights) + _SHRINKAGE)[row])

    @cached_property
    def neighbours(self) -> csr_array:
        """Items × the model's items. A row sums to 1, or is empty."""
        return summing_to_one(csr_array(self._weights[:, self._known.scorer.items]))

    def scores(self, queries: Queries) -> Array:
        """Return queries × items. The weights are fixed, as a log has few new items to learn them from."""
        known, weights, timelines = self._known, self._weights, queries.timelines
        lasting, shape = queries.history.weights.lasting, (len(queries), known.words.shape[0])
        at = np.flatnonzero(lasting * (timelines.item < shape[1]))
        profiles = csr_array((lasting[at], (timelines.row[at], timelines.item[at])), shape)
        own = csr_array(profiles[:, : known.fitted])
        scores = (
            0.4 * np.log((self.words @ (profiles @ known.words).T).T.toarray() + 0.01)
            + 0.15 * np.log((weights @ own.T).T.toarray() + 0.001)
            + 0.4 * np.log((weights @ (own @ known.cooccurrence).T).T.toarray() + 0.0002)
            + 0.8 * (own @ known.embeddings) @ self._embeddings.T
            + 0.45 * self._model_scores(queries) * weights.sum(axis=1)
            + self._demand
        )
        return np.ascontiguousarray(scores, np.float32)

    def _nearest(self, block: slice) -> csr_array:
        cosines = csr_array(self.words[block] @ self._known.holders)
        cosines.data[cosines.indices == self.items[block][entry_rows(cosines)]] = 0
        return strongest(cosines, _NEIGHBOURS)

    @cached_property
    def _demand(self) -> Array:
        """The part of the score that is the same for every user: how popular and young the neighbours are."""
        short, long, lateness = (self._weights @ self._known.demand).T
        return np.asarray(0.14 * np.log((short + 0.1) * (long + 0.1)) + lateness)

    @cached_property
    def _embeddings(self) -> Array:
        return np.asarray(self._weights @ self._known.embeddings)

    @cached_property
    def _scoring(self) -> Callable[[Any], Array]:
        return self._known.scorer.model.new_item_scoring(self.neighbours)

    def _model_scores(self, queries: Queries) -> Array:
        """Return the model's scores, in units of their spread among popular items."""
        scorer, scores = self._known.scorer, np.zeros((len(queries), len(self.items)), np.float32)
        rows, users = scorer.fold_in(queries.timelines)
        if len(rows) and self.neighbours.nnz:
            usual = scorer.model.score(users, scorer.popular[:: 1 + len(scorer.popular) // _USUAL_ITEMS])
            above = self._scoring(users) - usual.mean(axis=1, keepdims=True)
            scores[rows] = (above / (usual.std(axis=1, keepdims=True) + 1e-9)).clip(-8, 8)
        return scores

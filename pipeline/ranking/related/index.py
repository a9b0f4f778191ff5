"""Finds the few items of a large catalogue that may be the most similar to an item."""

import threading
from typing import NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.threads import serial_blas
from pipeline.models.base import Model
from pipeline.models.top_n import top_n
from pipeline.ranking.context import Context
from pipeline.ranking.known_items import KnownItems
from pipeline.ranking.related.graph import FEWEST_ITEMS, Graph, Graphs
from pipeline.ranking.reranker.trained import Ranking
from pipeline.ranking.scorer import Scorer
from pipeline.ranking.statistics.vectors import ItemVectors

_BY_WORDS_PER_STEP = 4


class Search(NamedTuple):
    """How far a search goes, and what it must find."""

    steps: int
    enough: int  # With fewer items that pass, it has likely missed some of the best.
    passes: Array | None  # per item; None if all do

    def has_enough(self, found: Array) -> bool:
        count = len(found) if self.passes is None else np.count_nonzero(self.passes[found])
        return bool(count >= self.enough)

    def masked(self, values: Array) -> Array:
        """Return each item's value, or 0 if it does not pass."""
        return values if self.passes is None else np.asarray(values * self.passes)


class _Outdated(NamedTuple):
    vectors: Array
    items: Array


class ItemIndex:
    """A saved model holds its graphs, and any other builds them once."""

    def __init__(self, scorer: Scorer, ranking: Ranking) -> None:
        self._scorer, self._graphs, self._building = scorer, ranking.graphs, threading.Lock()
        self._outdated: _Outdated | None = None
        # Links stand only for cosines, and a model of release 0.2.0 must keep its exact answers.
        is_cosine = type(scorer.model).likeness is Model.likeness
        if not (is_cosine and ranking.relates_by_content and len(scorer.items) >= FEWEST_ITEMS):
            self._graphs = Graphs()

    def graphs(self, context: Context, threads: int | None = None) -> Graphs:
        """Return the graphs, and build them first if the model has none yet."""
        with self._building:
            if self._graphs is None:
                with serial_blas():
                    by_model = Graph.of(self._scorer.model.unit_item_vectors, threads)
                    self._graphs = Graphs(by_model, by_model and _graph_of_vectors(context, threads))
            return self._graphs

    def by_model(self, context: Context, item: int, steps: int) -> tuple[Array, Array]:
        """Return the model's nearest items to one of its own codes, as the state's, and their cosines."""
        graph, vectors = self.graphs(context).by_model, self._scorer.model.unit_item_vectors
        assert graph and vectors is not None
        found, cosines = graph.near(item, vectors, steps, context.state.slots())
        return self._scorer.items[found], cosines

    def by_vectors(self, known: KnownItems, item: int, search: Search) -> Array:
        """Return the items whose vectors may be the nearest. All that were posted since the fit may be."""
        if not known.has_vector[item]:
            return np.zeros(0, np.int32)
        graph = self.graphs(known.context).by_vectors
        if graph and item not in (outdated := self._outdated_in(graph, known.vectors)):
            found, _ = graph.near(item, known.vectors, search.steps, known.context.state.slots())
            if search.has_enough(found):
                return np.append(found, outdated)
        return np.flatnonzero(search.masked(known.has_vector))

    def _outdated_in(self, graph: Graph, vectors: Array) -> Array:
        """Return `graph.outdated(vectors)`, which is kept until other vectors come."""
        outdated = self._outdated
        if not outdated or outdated.vectors is not vectors:
            outdated = self._outdated = _Outdated(vectors, graph.outdated(vectors))
        return outdated.items


def by_words(cosines: Array, search: Search) -> Array:
    """Return the items with the highest of these word `cosines`, among those that pass."""
    item, cosine = top_n(search.masked(cosines)[None], _BY_WORDS_PER_STEP * search.steps)
    return np.asarray(item[(item != UNKNOWN) & (cosine > 0)])


def _graph_of_vectors(context: Context, threads: int | None) -> Graph | None:
    # As of the fit, so that answers do not depend on when the first was asked for.
    fitted = context if context.state.is_as_fitted else context.restarted()
    return Graph.of(fitted.get(ItemVectors).vectors, threads) if fitted.state.catalogue else None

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
                    self._graphs = Graphs(by_model, by_model and _by_vectors(context, threads))
            return self._graphs

    def by_model(self, context: Context, item: int, steps: int) -> tuple[Array, Array]:
        """Return the model's nearest items to one of its own codes, as the state's, and their cosines."""
        graph, vectors = self.graphs(context).by_model, self._scorer.model.unit_item_vectors
        assert graph and vectors is not None
        found, cosines = graph.near(item, vectors, steps, context.state.slots())
        return self._scorer.items[found], cosines

    def by_vectors(self, known: KnownItems, item: int, steps: int) -> Array:
        """Return the items whose vectors may be the nearest. All that were posted since the fit may be."""
        if not known.has_vector[item]:
            return np.zeros(0, np.int32)
        graph, vectors = self.graphs(known.context).by_vectors, known.vectors
        if not graph:
            return np.flatnonzero(known.has_vector)
        outdated = self._outdated
        if not outdated or outdated.vectors is not vectors:
            outdated = self._outdated = _Outdated(vectors, graph.outdated(vectors))
        if item in outdated.items:
            return np.flatnonzero(known.has_vector)
        return np.append(graph.near(item, vectors, steps, known.context.state.slots())[0], outdated.items)


def by_words(cosines: Array, passes: Array | None, steps: int) -> Array:
    """Return the items with the highest of these word `cosines`, among those that pass."""
    scores = cosines if passes is None else cosines * passes[: len(cosines)]
    item, cosine = top_n(scores[None], _BY_WORDS_PER_STEP * steps)
    return np.asarray(item[(item != UNKNOWN) & (cosine > 0)])


def _by_vectors(context: Context, threads: int | None) -> Graph | None:
    # As of the fit, so that answers do not depend on when the first was asked for.
    fitted = context if context.state.is_as_fitted else context.restarted()
    return Graph.of(fitted.get(ItemVectors).vectors, threads) if fitted.state.catalogue else None

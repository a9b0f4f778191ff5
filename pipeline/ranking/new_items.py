"""Scores items that have too few events of their own, by their content and by their neighbours' events."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow.compute as pc
from scipy.sparse import csr_array

from pipeline.data.log import Array
from pipeline.kernels.sparse import summing_to_one
from pipeline.ranking.known_items import KnownItems
from pipeline.ranking.neighbours import Neighbours
from pipeline.ranking.queries import Queries
from pipeline.ranking.state.counts import FIRST_INDEX, USERS
from pipeline.ranking.statistics.words import COLUMNS

ENOUGH_USERS = 10
_USER_TRAITS = "lateness", "popularity", "activity", "earliness"
_ITEM_TRAITS = "lateness", "youth", "popularity"
# Every feature, with the weight that it has until a log has taught it another.
PRIOR_WEIGHTS = {
    "words": 0.4,
    "vectors": 1.5,
    "content.own": 0.15,
    "content.cooccurrence": 0.3,
    "content.embeddings": 0.8,
    "content.model": 0.45,
    "content.trend": 0.14,
    "content.popularity": 0.14,
    "content.lateness": 0.5,
    "id.own": 0.0,
    "id.cooccurrence": 0.0,
    "id.embeddings": 0.0,
    "id.trend": 0.0,
    "id.popularity": 0.0,
    "id.lateness": 0.0,
    "id.youth": 0.0,
    # Some users go for what is new, or for what is popular. Each of these is a user's trait times an item's.
    **{f"{user}*id.{item}": 0.0 for user in _USER_TRAITS for item in _ITEM_TRAITS},
}
_YOUNG = 0.02  # as a share of the log
_MOST_ITEMS = 8192  # that one query scores
_SHARED_FROM = 0.9  # the share of a full pool that a filter must pass to make do with it
_POOLS_KEPT, _USUAL_ITEMS = 4, 256


class NewItems:
    """The described items that the fitted log lacks, or that came at its very end and have few users."""

    def __init__(self, known: KnownItems, weights: Mapping[str, float]) -> None:
        state = known.context.state
        users, first = state.fitted.table[[USERS, FIRST_INDEX], : known.fitted]
        is_young = (users > 0) & (users < ENOUGH_USERS) & (first >= (1 - _YOUNG) * state.fitted_interactions)
        listed = described_items(known)
        self.known, self.items = known, listed[np.append(is_young, True)[listed.clip(max=known.fitted)]]
        self._pools = lru_cache(_POOLS_KEPT)(lambda key: Pool(known, np.frombuffer(key, np.int32), weights))

    def pool(self, passes: Array | None) -> "Pool":
        """Return a pool that holds those that pass, and perhaps others: filters share one if there is room.

        Where they are too many, they are the posted ones and those with the last ids.
        """
        items = self.items[-_MOST_ITEMS:]
        # Every page bars a few other items, and a pool of its own would cost it far more than they are worth.
        if passes is not None and len(items) < len(self.items) and passes[items].mean() < _SHARED_FROM:
            items = self.items[passes[self.items]][-_MOST_ITEMS:]
        return self._pools(items.tobytes())


def described_items(known: KnownItems) -> Array:
    """Return the rising codes of the items with a text or a vector.

    A row with neither may be no item at all, such as a spreadsheet's total.
    """
    state = known.context.state
    codes = state.items.lookup(state.catalogue.ids.ids)
    has_text = np.any([np.asarray(pc.binary_length(state.catalogue.text(c))) for c in COLUMNS], axis=0)
    return np.union1d(codes[has_text], np.flatnonzero(known.has_vector)).astype(np.int32)


class Pool:
    """Some new items, with all that their scores need and that does not depend on the user."""

    def __init__(
        self,
        known: KnownItems,
        items: Array,
        weights: Mapping[str, float] = PRIOR_WEIGHTS,
        hides_events: bool = False,
    ) -> None:
        """With `hides_events`, items of the log are treated as if nobody had interacted with them yet."""
        self.items, self._known, self._weights = items, known, weights
        self._hidden = items if hides_events else items[:0]
        self._near = Neighbours(known, items, self._hidden)
        self._holders, self._vectors = csr_array(known.words[items].T), known.vectors[items]

    @property
    def cosines(self) -> csr_array:
        """Items × the log's items: the cosines with those that have the most alike content."""
        return self._near.cosines

    @cached_property
    def neighbours(self) -> csr_array:
        """Items × the model's items: the neighbours by content alone. A row sums to 1, or is empty."""
        return self._in_model(self._near.by_content_alone())

    def scores(self, queries: Queries) -> Array:
        """Return queries × items: the weighted sum of the features."""
        scores = np.zeros((len(queries), len(self.items)), np.float32)
        for name, values in self.features(queries):
            scores += self._weights.get(name, 0) * values
        return scores

    def features(self, queries: Queries) -> Iterator[tuple[str, Array]]:
        """Yield each feature's name, and values that broadcast to queries × items."""
        known, profiles = self._known, self._profiles(queries)
        yield "words", np.log((profiles @ known.words @ self._holders).toarray() + 0.01)
        if known.vectors.shape[1]:
            yield "vectors", (profiles @ known.vectors) @ self._vectors.T
        yield "content.model", self._model_scores(queries) * self._by_content.total
        own = profiles[:, : known.fitted]
        linked, embeddings = own @ known.cooccurrence, own @ known.embeddings
        for kind, near in (("content", self._by_content), ("id", self._by_id)):
            yield f"{kind}.own", np.log((own @ near.transposed).toarray() + 0.001)
            yield f"{kind}.cooccurrence", np.log((linked @ near.transposed).toarray() + 0.0002)
            yield f"{kind}.embeddings", embeddings @ near.embeddings.T
            for trait in ("trend", "popularity", "lateness"):
                yield f"{kind}.{trait}", near.traits[trait]
        yield "id.youth", self._by_id.traits["youth"]
        for user, values in self._user_traits(queries, own).items():
            for item in _ITEM_TRAITS:
                yield f"{user}*id.{item}", np.outer(values, self._by_id.traits[item])

    def _user_traits(self, queries: Queries, own: csr_array) -> dict[str, Array]:
        """Return how late, popular and many each user's items are, and how early the user came to them."""
        known, timelines, lasting = self._known, queries.timelines, queries.history.weights.lasting
        at = np.flatnonzero(
            lasting * (timelines.item < known.fitted) * ~np.isin(timelines.item, self._hidden)
        )
        earliness = lasting[at] * known.earliness(timelines.item[at], timelines.time[at])
        return {
            "lateness": own @ known.lateness,
            "popularity": own @ known.log_popularity,
            "activity": np.log1p(np.diff(own.indptr)) - known.usual_activity,
            "earliness": np.bincount(timelines.row[at], earliness, len(queries)),
        }

    def _profiles(self, queries: Queries) -> csr_array:
        """Return queries × items: the share of each item in the user's history."""
        timelines, lasting, count = queries.timelines, queries.history.weights.lasting, self._known.count
        at = np.flatnonzero(lasting * (timelines.item < count) * ~np.isin(timelines.item, self._hidden))
        shares = lasting[at] / np.bincount(timelines.row[at], lasting[at])[timelines.row[at]]
        entries = timelines.row[at], timelines.item[at]
        return csr_array((shares.astype(np.float32), entries), (len(queries), count))

    @cached_property
    def _by_content(self) -> "_Means":
        return _Means(self._known, self._near.by_content())

    @cached_property
    def _by_id(self) -> "_Means":
        return _Means(self._known, self._near.by_id())

    @cached_property
    def _scoring(self) -> Callable[[Any], Array]:
        return self._known.scorer.model.new_item_scoring(self._in_model(self._by_content.weights))

    def _in_model(self, weights: csr_array) -> csr_array:
        return summing_to_one(csr_array(weights[:, self._known.scorer.items]))

    def _model_scores(self, queries: Queries) -> Array:
        """Return the model's scores, in units of their spread among popular items."""
        scorer, scores = self._known.scorer, np.zeros((len(queries), len(self.items)), np.float32)
        timelines = queries.timelines
        if len(self._hidden):
            timelines = timelines.only(~np.isin(timelines.item, self._hidden))
        rows, users = scorer.fold_in(timelines)
        if len(rows) and self.cosines.nnz:
            usual = scorer.model.score(users, scorer.popular[:: 1 + len(scorer.popular) // _USUAL_ITEMS])
            above = self._scoring(users) - usual.mean(axis=1, keepdims=True)
            scores[rows] = (above / (usual.std(axis=1, keepdims=True) + 1e-9)).clip(-8, 8)
        return scores


class _Means:
    """What is known of one kind of neighbours, as a weighted mean for each new item."""

    def __init__(self, known: KnownItems, weights: csr_array) -> None:
        self.weights, self.total = weights, weights.sum(axis=1)
        self.transposed = csr_array(weights.T)
        self.embeddings = weights @ known.embeddings
        trend, popularity = np.log(weights @ known.demand + 0.1).T
        lateness, youth = weights @ known.lateness, weights @ known.youth
        self.traits = {"trend": trend, "popularity": popularity, "lateness": lateness, "youth": youth}

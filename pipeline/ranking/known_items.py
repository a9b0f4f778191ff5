"""What is known of all items, as the matrices from which new items' scores and similar items are taken."""

from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.threads import kernel
from pipeline.ranking.context import Context
from pipeline.ranking.scorer import Scorer
from pipeline.ranking.state.counts import FIRST_INDEX, USERS
from pipeline.ranking.statistics.embeddings import SvdEmbeddings
from pipeline.ranking.statistics.networks import Cooccurrence
from pipeline.ranking.statistics.vectors import ItemVectors
from pipeline.ranking.statistics.words import Words

ITEM_STATISTICS = Words, ItemVectors, Cooccurrence, SvdEmbeddings
_TRENDS = [3, 5]  # the half-lives of `demand`
_MOST_COMPARED = 16_384
_YOUTH, _EARLINESS = 0.125, 0.05  # the shares of the log over which they fall by a factor of e


class KnownItems:
    """Items are known by their codes. The first `fitted` of them are the log's."""

    def __init__(self, context: Context, scorer: Scorer) -> None:
        state, words = context.state, context.get(Words)
        self.context, self.scorer = context, scorer
        self.fitted, self.count = len(state.log.items), len(state.items)
        self._word_links, self._words = words.vectors, words.learned
        self._vectors, self._prices = context.get(ItemVectors).vectors, state.catalogue.columns.get("price")

    def suits(self, context: Context) -> bool:
        """Tell whether these are the context's, and no word, vector or price has been posted since."""
        return (
            context is self.context
            and context.get(Words).vectors is self._word_links
            and context.get(ItemVectors).vectors is self._vectors
            and context.state.catalogue.columns.get("price") is self._prices
        )

    @cached_property
    def words(self) -> csr_array:
        """Items × terms."""
        return self._word_links.matrix(self.count, len(self._words.terms))

    @cached_property
    def holders(self) -> csr_array:
        """Terms × the log's items. A common term has only its most popular items."""
        return self._words.holders.matrix(len(self._words.terms), self.fitted)

    @cached_property
    def all_holders(self) -> csr_array:
        """Terms × items."""
        return csr_array(self.words.T)

    def word_cosines(self, item: int) -> Array:
        """Return one item's cosine with every item. SciPy's product is slow for a single row."""
        words, holders = self.words, self.all_holders
        own = slice(*words.indptr[item : item + 2])
        cosines = np.zeros(self.count, np.float32)
        _add_rows(holders.indptr, holders.indices, holders.data, words.indices[own], words.data[own], cosines)
        return cosines

    @cached_property
    def vectors(self) -> Array:
        """Items × dimensions, of which there are none if the catalogue has no vectors."""
        missing = self.count - len(self._vectors)
        return np.pad(self._vectors, ((0, missing), (0, 0))) if missing else self._vectors

    @cached_property
    def has_words(self) -> Array:
        return np.diff(self.words.indptr) > 0

    @cached_property
    def has_vector(self) -> Array:
        return np.asarray(self.vectors.any(axis=1))

    @cached_property
    def is_in_model(self) -> Array:
        return np.asarray(self.scorer.to_model(np.arange(self.count)) != UNKNOWN)

    @cached_property
    def has_users(self) -> Array:
        """For each of the log's items, whether anyone has shown interest in it."""
        return np.asarray(self._counts[USERS] > 0)

    @cached_property
    def compared(self) -> Array:
        """The rising codes of the popular items among which neighbours are sought by vector."""
        items = np.flatnonzero(self.has_users & self.has_vector[: self.fitted])
        return np.sort(items[np.argsort(-self._counts[_TRENDS[-1], items], kind="stable")[:_MOST_COMPARED]])

    @cached_property
    def id_places(self) -> Array:
        """Each item's place in the order of the log's ids. An item that the log lacks stands between two."""
        order = _id_order(self.context.state.items.ids[: self.count])
        places, is_fitted = np.empty(self.count), order < self.fitted
        places[order] = np.cumsum(is_fitted) - np.where(is_fitted, 1, 0.5)
        return places

    @cached_property
    def log_prices(self) -> Array:
        """Each item's, or NaN if it has no price above 0."""
        prices = self.context.state.numbers("price")
        return np.asarray(np.log(np.where(prices > 0, prices, np.nan)))

    @cached_property
    def cooccurrence(self) -> csr_array:
        return self.context.get(Cooccurrence).learned.matrix(self.fitted, self.fitted)

    @property
    def embeddings(self) -> Array:
        return self.context.get(SvdEmbeddings).learned.vectors

    @cached_property
    def demand(self) -> Array:
        """The log's items × their popularity at two half-lives, each with a mean of 1."""
        log_count = self._counts[_TRENDS]
        count = np.exp2(log_count - log_count.max(axis=1, keepdims=True))
        return np.asarray(count.T / count.mean(axis=1), np.float32)

    @cached_property
    def lateness(self) -> Array:
        """How much later than the average each of the log's items came, as a share of the log."""
        first = self._counts[FIRST_INDEX]
        return np.asarray((first - first.mean()) / max(first.max(), 1), np.float32)

    @cached_property
    def youth(self) -> Array:
        """For each of the log's items, 1 if it came last, and less the earlier it came."""
        return np.asarray(np.exp((self.lateness - self.lateness.max()) / _YOUTH))

    @cached_property
    def log_popularity(self) -> Array:
        """The log of each item's long-term `demand`, less its mean over the log's interactions."""
        logs = np.log(self.demand[:, 1] + 0.1)
        return np.asarray(logs - np.average(logs, weights=self._counts[USERS] + 1e-9), np.float32)

    @cached_property
    def usual_activity(self) -> float:
        """The log of a user's mean number of items."""
        return float(np.log1p(self._counts[USERS].sum() / len(self.context.state.log.users)))

    def earliness(self, items: Array, times: Array) -> Array:
        """Return 1 for an event that was its item's first, and less for a later one."""
        state = self.context.state
        index = np.searchsorted(state.counts.clock[: state.fitted_interactions], times)
        delay = (index - self._counts[FIRST_INDEX, items]).clip(min=0) / max(state.fitted_interactions, 1)
        return np.asarray(np.exp(-delay / _EARLINESS))

    @property
    def _counts(self) -> Array:
        return self.context.state.fitted.table[:, : self.fitted]


@kernel
def _add_rows(start: Array, column: Array, value: Array, rows: Array, weights: Array, total: Array) -> None:
    """Add to `total` these `rows` of a sparse matrix, each times its weight."""
    for row, weight in zip(rows, weights):  # noqa: B905  Numba has no `strict`.
        for at in range(np.uint64(start[row]), np.uint64(start[row + 1])):
            total[np.uint64(column[at])] += weight * value[at]


def _id_order(ids: Array) -> Array:
    """Return the order of the alphabet, except that numbers go by their size, so that p10 follows p9."""
    texts = pa.array(ids, pa.string())
    parts = pc.extract_regex(texts, r"^(?P<prefix>\D*)(?P<number>\d{1,20})$")
    prefix, number = parts.flatten()
    digits = pd.Series(pc.binary_length(number).fill_null(0))
    most = digits.groupby(np.asarray(prefix.fill_null("").dictionary_encode().indices)).transform("max")
    zeros = pc.binary_repeat("0", pa.array(most - digits))
    return np.asarray(
        pc.sort_indices(pc.coalesce(pc.binary_join_element_wise(prefix, zeros, number, ""), texts))
    )

"""Items as TF-IDF vectors of the words in their title, category and text."""

import threading
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array, vstack

from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.kernels.order import offsets
from pipeline.kernels.sparse import entry_rows
from pipeline.kernels.threads import blocks, inlined, kernel
from pipeline.ranking.component import Statistic
from pipeline.ranking.queries import Queries
from pipeline.ranking.statistics.links import Links
from pipeline.ranking.statistics.matches import NO_MATCHES, Matches, Sums, collect, no_matches, touch
from pipeline.ranking.statistics.spelling import split_words

# For each column, the weight of a word and of a pair of neighbouring words.
COLUMNS = {"title": (1.0, 0.5), "category": (1.0, 0.5), "text": (0.5, 0.0)}
_MOST_TERMS, _ITEMS_PER_BLOCK = 64, 20_000
_MOST_HOLDERS, _HOLDERS_AS_CANDIDATES = 256, 32
_LEAST_WEIGHT = 0.04  # among the user's last items, for an item's words to bring candidates
_POPULARITY = 5  # the trend by which a term's holders are chosen
_local = threading.local()


class WordIndex(NamedTuple):
    terms: Array  # their hashes, rising
    rarity: Array  # per term
    vectors: Links  # from each item to its terms, at unit length
    holders: Links  # from each term to the most popular items that have it, in that order

    @classmethod
    def of(cls, catalogue: Catalogue, ids: Array, popularity: Array) -> "WordIndex":
        """Index these items. `popularity` is that of the first of them, and minus infinity for no users."""
        rows = catalogue.ids.lookup(ids)
        found = [_terms(catalogue, rows[block]) for block in blocks(len(rows), _ITEMS_PER_BLOCK)]
        terms, items = np.unique(np.concatenate([part["term"] for part in found]), return_counts=True)
        # Most pairs occur once, and would only take room. A word may yet be shared with a posted item.
        kept = (items > 1) | (terms % 2 == 0)
        terms, rarity = terms[kept], np.log((np.sum(rows != UNKNOWN) + 1) / items[kept]).astype(np.float32)
        vectors = csr_array(vstack([_vectors(part, terms, rarity) for part in found]))
        order = np.argsort(-popularity, kind="stable")[: np.isfinite(popularity).sum()]
        by_term = csr_array(vectors[order].T)
        is_kept = np.arange(by_term.nnz) - by_term.indptr[entry_rows(by_term)] < _MOST_HOLDERS
        start = offsets(np.diff(by_term.indptr).clip(max=_MOST_HOLDERS))
        holders = Links(start, order[by_term.indices[is_kept]].astype(np.int32), by_term.data[is_kept])
        return cls(terms, rarity, Links.of(vectors), holders)


class Words(Statistic):
    """The terms are those of the fit. Items' vectors follow the catalogue."""

    name = "words"
    learned_type = WordIndex
    learned: WordIndex

    def fit(self, log: EventLog) -> WordIndex:
        popularity = self.state.fitted.table[_POPULARITY, : len(log.items)]
        return WordIndex.of(
            log.catalogue or EMPTY, self.state.items.ids[: self.state.fitted_items], popularity
        )

    @cached_property
    def vectors(self) -> Links:
        """From each item to its terms. Items that came by an event may be missing at the end."""
        return self.learned.vectors

    def follow_items(self, changes: Catalogue, items: Array) -> None:
        catalogue, ids, (terms, rarity, *_) = self.state.catalogue, self.state.items.ids, self.learned
        if changes_words(changes, catalogue):
            old = self.vectors.matrix(len(ids), len(terms))
            new = _vectors(_terms(catalogue, catalogue.ids.lookup(ids[items])), terms, rarity)
            row = np.arange(len(ids))
            row[items] = len(ids) + np.arange(len(items))
            self.vectors = Links.of(csr_array(vstack([old, new]))[row])

    def matches(self, queries: Queries) -> Matches:
        """Score the popular items that share words with each user's last ones."""
        if not len(self.learned.terms):
            return NO_MATCHES
        own = queries.timelines.start, queries.timelines.item, queries.history.weights.last
        return _follow(self.learned, self.vectors, *own, Sums.for_items(len(self.state.items)))

    def mean_cosines(self, queries: Queries, items: Array, out: Array) -> None:
        """Write into `out` the mean cosine of `items` with each user's last items, and with all of theirs."""
        profile: Array | None = getattr(_local, "profile", None)
        if profile is None or len(profile) < len(self.learned.terms):
            profile = _local.profile = np.zeros((len(self.learned.terms), 2), np.float32)
        timelines, weights = queries.timelines, queries.history.weights
        own = timelines.start, timelines.item, weights.last, weights.lasting
        _mean_cosines(self.vectors, *own, items, profile, out)


def changes_words(changes: Catalogue, catalogue: Catalogue) -> bool:
    """Tell whether these changes to a catalogue have a title, a category or a text."""
    return any(changes.has(column) or changes.has(catalogue.name_of(column)) for column in COLUMNS)


def _terms(catalogue: Catalogue, rows: Array) -> pd.DataFrame:
    """Return each row's distinct terms with their weights. A word's hash is even, and a pair's odd."""
    parts = []
    for column, (word_weight, pair_weight) in COLUMNS.items():
        split = split_words(catalogue.text(column, rows))
        is_word = pc.not_equal(split.flatten(), pa.scalar("", pa.large_string()))
        coded = split.flatten().filter(is_word).dictionary_encode()
        row = np.asarray(split.value_parent_indices().filter(is_word))
        word = (pd.util.hash_array(coded.dictionary.to_numpy(False)) << np.uint64(1))[coded.indices]
        parts.append(pd.DataFrame({"row": row, "term": word, "weight": word_weight}))
        if pair_weight:
            first = np.flatnonzero(row[1:] == row[:-1])
            pair = word[first] * np.uint64(1_000_003) + word[first + 1] + np.uint64(1)
            parts.append(pd.DataFrame({"row": row[first], "term": pair, "weight": pair_weight}))
    found = pd.concat(parts).drop_duplicates(["row", "term"])
    found.attrs["rows"] = len(rows)
    return found


def _vectors(found: pd.DataFrame, terms: Array, rarity: Array) -> csr_array:
    rows, hashes = found.attrs["rows"], found["term"].to_numpy()
    term = np.searchsorted(terms, hashes)
    known = np.flatnonzero((term < len(terms)) & (np.append(terms, np.uint64(0))[term] == hashes))
    row, term = found["row"].to_numpy()[known], term[known]
    weight = found["weight"].to_numpy()[known] * rarity[term]
    order = np.lexsort((term, -weight, row))
    order = order[np.arange(len(row)) - np.searchsorted(row[order], row[order]) < _MOST_TERMS]
    row, term, weight = row[order], term[order], weight[order]
    weight /= np.sqrt(np.bincount(row, weight**2))[row]
    return csr_array((weight.astype(np.float32), (row, term)), (rows, len(terms)))


@kernel
def _follow(words: WordIndex, vectors: Links, start: Array, item: Array, last: Array, sums: Sums) -> Matches:
    found, holders = no_matches(len(start) - 1, 1), words.holders
    for query in range(len(start) - 1):
        for at in range(start[query], start[query + 1]):
            if last[at] < _LEAST_WEIGHT or item[at] >= len(vectors.start) - 1:
                continue
            for entry in range(vectors.start[item[at]], vectors.start[item[at] + 1]):
                term, weight = vectors.target[entry], last[at] * vectors.weight[entry]
                first = holders.start[term]
                for link in range(first, min(holders.start[term + 1], first + _HOLDERS_AS_CANDIDATES)):
                    sums.scores[touch(sums, holders.target[link]), 0] += weight * holders.weight[link]
        found = collect(sums, found, query)
    return found


@kernel
def _mean_cosines(
    vectors: Links,
    start: Array,
    own: Array,
    last: Array,
    lasting: Array,
    items: Array,
    profile: Array,
    out: Array,
) -> None:
    """`profile` has two zeros for each term, and does so again afterwards."""
    known, term, weight = len(vectors.start) - 1, vectors.target, vectors.weight
    for query in range(len(items)):
        for at in range(start[query], start[query + 1]):
            for entry in _entries(vectors, own[at], last[at] > 0 and own[at] < known):
                profile[np.uint64(term[entry]), 0] += last[at] * weight[entry]
                profile[np.uint64(term[entry]), 1] += lasting[at] * weight[entry]
        for place, item in enumerate(items[query]):
            with_last = with_all = np.float32(0)
            for entry in _entries(vectors, item, 0 <= item < known):
                with_last += profile[np.uint64(term[entry]), 0] * weight[entry]
                with_all += profile[np.uint64(term[entry]), 1] * weight[entry]
            out[0, query, place], out[1, query, place] = with_last, with_all
        for at in range(start[query], start[query + 1]):
            for entry in _entries(vectors, own[at], last[at] > 0 and own[at] < known):
                profile[np.uint64(term[entry]), 0] = profile[np.uint64(term[entry]), 1] = 0


@inlined
def _entries(vectors: Links, item: int, is_wanted: bool) -> range:
    first, end = (vectors.start[item], vectors.start[item + 1]) if is_wanted else (0, 0)
    return range(np.uint64(first), np.uint64(end))


@kernel
def pair_cosines(vectors: Links, some: Array, others: Array) -> Array:
    """Return the cosines of `some` items × `others`. Each vector's terms must rise."""
    cosines, start, term = np.zeros((len(some), len(others)), np.float32), vectors.start, vectors.target
    for row in np.flatnonzero(some < len(start) - 1):
        for column in np.flatnonzero(others < len(start) - 1):
            one, other = start[some[row]], start[others[column]]
            while one < start[some[row] + 1] and other < start[others[column] + 1]:
                if term[one] == term[other]:
                    cosines[row, column] += vectors.weight[one] * vectors.weight[other]
                one, other = one + (term[one] <= term[other]), other + (term[other] <= term[one])
    return cosines

"""Items as TF-IDF vectors of the words in their title, category and text."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array, vstack

from pipeline.data.catalogue import Catalogue
from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.order import offsets
from pipeline.kernels.sparse import entry_rows
from pipeline.kernels.threads import blocks, inlined, kernel, subroutine
from pipeline.ranking.history import LAST, LASTING, WORDS, Scratch, touch
from pipeline.ranking.links import Links

# For each column, the weight of a word and of a pair of neighbouring words.
COLUMNS = {"title": (1.0, 0.5), "category": (1.0, 0.5), "text": (0.5, 0.0)}
_MOST_CHARACTERS, _MOST_TERMS, _ITEMS_PER_BLOCK = 1000, 64, 20_000
_MOST_HOLDERS, _HOLDERS_AS_CANDIDATES = 256, 32
_LEAST_SHARE = 0.04  # of the user's last items, for an item's words to bring candidates
# These scripts put no spaces between words, so each character is one, and pairs do the rest.
_UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])"


class Words(NamedTuple):
    """The terms and their holders are as of the fit. Items' vectors follow the catalogue."""

    terms: Array  # their hashes, rising
    rarity: Array  # per term
    vectors: Links  # from each item to its terms, at unit length. Later items may be missing.
    holders: Links  # from each term to the most popular items that have it, in that order

    @classmethod
    def of(cls, catalogue: Catalogue, ids: Array, popularity: Array) -> "Words":
        """`popularity` is that of the first of `ids`, and minus infinity for an item that nobody had."""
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

    def changed(self, catalogue: Catalogue, ids: Array, items: Array) -> "Words":
        """With the vectors of `items` read anew. `ids` are those of all items."""
        old = self.vectors.matrix(len(ids), len(self.terms))
        new = _vectors(_terms(catalogue, catalogue.ids.lookup(ids[items])), self.terms, self.rarity)
        row = np.arange(len(ids))
        row[items] = len(ids) + np.arange(len(items))
        return self._replace(vectors=Links.of(csr_array(vstack([old, new]))[row]))


def _terms(catalogue: Catalogue, rows: Array) -> pd.DataFrame:
    """Each row's distinct terms with their weights. A word's hash is even, and a pair's odd."""
    parts = []
    for column, (word_weight, pair_weight) in COLUMNS.items():
        text = pc.utf8_slice_codeunits(catalogue.text(column, rows), 0, _MOST_CHARACTERS)
        text = pc.replace_substring_regex(pc.utf8_lower(pc.utf8_normalize(text, "NFKC")), _UNSPACED, r" \1 ")
        split = pc.utf8_split_whitespace(pc.replace_substring_regex(text, r"[^\pL\pM\pN]+", " "))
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


@inlined
def follow_words(scratch: Scratch, words: Words, item: Array, shares: Array) -> None:
    """Popular items that share words with the user's last ones."""
    vectors, holders = words.vectors, words.holders
    for at in range(len(item)):
        if shares[at, LAST] < _LEAST_SHARE or item[at] >= len(vectors.start) - 1:
            continue
        for entry in range(vectors.start[item[at]], vectors.start[item[at] + 1]):
            term, weight = vectors.target[entry], shares[at, LAST] * vectors.weight[entry]
            first = holders.start[term]
            for link in range(first, min(holders.start[term + 1], first + _HOLDERS_AS_CANDIDATES)):
                scratch.sums[touch(scratch, holders.target[link]), WORDS] += weight * holders.weight[link]


@subroutine
def word_cosines(
    profile: Array, vectors: Links, item: Array, shares: Array, chosen: Array, table: Array
) -> None:
    """Each candidate's mean cosine with the user's last items, and with all. `profile` is 0, and stays so."""
    known, term, weight = len(vectors.start) - 1, vectors.target, vectors.weight
    sources = np.flatnonzero((shares[:, LAST] > 0) & (item < known))
    for at in sources:
        for entry in range(np.uint64(vectors.start[item[at]]), np.uint64(vectors.start[item[at] + 1])):
            profile[np.uint64(term[entry]), 0] += shares[at, LAST] * weight[entry]
            profile[np.uint64(term[entry]), 1] += shares[at, LASTING] * weight[entry]
    for place, candidate in enumerate(chosen):
        last = lasting = np.float32(0)
        if candidate < known:
            for entry in range(np.uint64(vectors.start[candidate]), np.uint64(vectors.start[candidate + 1])):
                last += profile[np.uint64(term[entry]), 0] * weight[entry]
                lasting += profile[np.uint64(term[entry]), 1] * weight[entry]
        table[0, place], table[1, place] = last, lasting
    for at in sources:
        for entry in range(np.uint64(vectors.start[item[at]]), np.uint64(vectors.start[item[at] + 1])):
            profile[np.uint64(term[entry]), 0] = profile[np.uint64(term[entry]), 1] = 0


@kernel
def pair_cosines(vectors: Links, some: Array, others: Array) -> Array:
    """Some items × others. Each vector's terms must rise."""
    cosines, start, term = np.zeros((len(some), len(others)), np.float32), vectors.start, vectors.target
    for row in np.flatnonzero(some < len(start) - 1):
        for column in np.flatnonzero(others < len(start) - 1):
            one, other = start[some[row]], start[others[column]]
            while one < start[some[row] + 1] and other < start[others[column] + 1]:
                if term[one] == term[other]:
                    cosines[row, column] += vectors.weight[one] * vectors.weight[other]
                one, other = one + (term[one] <= term[other]), other + (term[other] <= term[one])
    return cosines

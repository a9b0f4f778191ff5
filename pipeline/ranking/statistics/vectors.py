"""Items as dense vectors of their content: the catalogue's own, or those of a sentence-embedding model."""

import logging
import threading
import time
from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.data.log import Array, EventLog
from pipeline.data.vectors import cells
from pipeline.data.vectors.cache import embedded
from pipeline.errors import InputError
from pipeline.kernels.threads import blocks
from pipeline.models.base import unit_rows
from pipeline.ranking.component import Statistic
from pipeline.ranking.statistics.spelling import plain_texts
from pipeline.ranking.statistics.words import COLUMNS, changes_words

_ITEMS_PER_BLOCK = 20_000
_SECONDS_BETWEEN_TRIES = 60
_ITEMS_FOR_CENTRE = 10  # With so many items, half of their mean is taken from each vector.


class Computed(NamedTuple):
    """A model stores what was computed for it, so that it answers where the embedding model is absent."""

    hashes: Array  # per item: that of the text which its vector was computed from, or 0
    vectors: Array  # items × dimensions, as 16-bit floats


class ItemVectors(Statistic):
    """The embedding model is that of the fit. Items' vectors follow the catalogue."""

    name = "item_vectors"
    learned_type = Computed
    learned: Computed

    _computed: Computed | None = None  # once a text has changed
    _brought: tuple[str, Array] | None = None  # the column's name, and its vectors
    _centred: Array | None = None
    _next_try = 0.0  # once the embedding model has failed
    _lock = threading.Lock()

    def fit(self, log: EventLog) -> Computed:
        nothing = Computed(np.zeros(0, np.uint64), np.zeros((0, 0), np.float16))
        if not self._model:
            return nothing
        return self._updated(nothing, log.catalogue or EMPTY, np.arange(self.state.fitted_items))

    @property
    def vectors(self) -> Array:
        """Items × dimensions, at unit length, or zeros for an item without one. There may be no dimensions.

        Their mean is taken out, so that unrelated items have a cosine near 0 under any model. Items that came
        by an event may be missing at the end.
        """
        with self._lock:
            if self._centred is None:
                own = (self._computed or self.learned).vectors if self._model else self._read()
                self._centred = _centred(own)
            return self._centred

    def follow_items(self, changes: Catalogue, items: Array) -> None:
        catalogue = self.state.catalogue
        if self._model and changes_words(changes, catalogue):
            old = self._computed or self.learned
            if (new := self._updated(old, catalogue, items)) is not old:
                self._computed, self._centred = new, None
        elif not self._model and any(map(changes.has, cells.possible_columns(catalogue))):
            self._brought, self._centred = self._brought_after(items), None

    def embed_ahead(self, changes: Catalogue, whole: Catalogue | None) -> None:
        """Put the texts that `changes` will alter in the cache, while requests can still be answered."""
        state, ids = self.state, changes.ids.ids
        if changes_words(changes, state.catalogue):
            hashes = np.append((self._computed or self.learned).hashes, np.uint64(0))
            texts = item_texts(whole or state.catalogue.changed(changes), ids)
            is_changed = _hashes(texts) != hashes[state.items.lookup(ids).clip(max=len(hashes) - 1)]
            self._embedded_or_none(texts[is_changed & (texts != "")])

    @property
    def _model(self) -> str | None:
        return (self.state.log.catalogue or EMPTY).embedding_model

    def _read(self) -> Array:
        """Return the vectors in the catalogue's column."""
        catalogue = self.state.catalogue
        if self._brought is None:
            if not (name := cells.vector_column(catalogue)):
                return np.zeros((0, 0), np.float32)
            texts = catalogue.text(name, catalogue.ids.lookup(self.state.items.ids))
            self._brought = name, cells.parsed(texts, cells.column_dimensions(catalogue, name)).vectors
        return self._brought[1]

    def _brought_after(self, items: Array) -> tuple[str, Array] | None:
        """Read only these items' cells again, or return None if the whole column must be read."""
        catalogue = self.state.catalogue
        if self._brought is None or self._brought[0] != cells.vector_column(catalogue):
            return None
        name, old = self._brought
        if cells.column_dimensions(catalogue, name) != old.shape[1]:
            return None
        vectors = _resized(old, len(self.state.items), old.shape[1])
        texts = catalogue.text(name, catalogue.ids.lookup(self.state.items.ids[items]))
        vectors[items] = cells.parsed(texts, old.shape[1]).vectors
        return name, vectors

    def _updated(self, old: Computed, catalogue: Catalogue, items: Array) -> Computed:
        """Return `old` with the vectors of those `items` whose text has changed."""
        count, texts = len(self.state.items), item_texts(catalogue, self.state.items.ids[items])
        hashes = np.pad(old.hashes, (0, count - len(old.hashes)))
        now = _hashes(texts)
        is_changed = now != hashes[items]
        if not is_changed.any():
            return old
        is_due = is_changed & (texts != "")
        found = self._embedded_or_none(texts[is_due])
        vectors = _resized(old.vectors, count, (old.vectors if found is None else found).shape[1])
        vectors[items[is_changed]], hashes[items[is_changed]] = 0, 0
        if found is not None:
            vectors[items[is_due]], hashes[items[is_due]] = found, now[is_due]
        return Computed(hashes, vectors)

    def _embedded_or_none(self, texts: Array) -> Array | None:
        """Return the texts' vectors. Lists and stock must not depend on the model, so a failure only warns.

        A pause follows it. Else `follow_items` would wait for the Hub again, and hold up all lists.
        """
        if not self._model or not len(texts) or time.monotonic() < self._next_try:
            return None
        try:
            return embedded(self._model, texts.tolist()).vectors
        except (InputError, OSError) as error:
            self._next_try = time.monotonic() + _SECONDS_BETWEEN_TRIES
            logging.getLogger(__name__).warning(
                "%d item(s) are known by their words alone, as are those of the next minute. %s",
                len(texts),
                error,
            )
            return None


def item_texts(catalogue: Catalogue, ids: Array) -> Array:
    """Return the text that is embedded for each of these items: its title, category and description."""
    texts = np.empty(len(ids), object)
    for block in blocks(len(ids), _ITEMS_PER_BLOCK):
        rows = catalogue.ids.lookup(ids[block])
        columns = [plain_texts(catalogue.text(column, rows)).to_pylist() for column in COLUMNS]
        parts = ([" ".join(cell.split()) for cell in row] for row in zip(*columns, strict=True))
        texts[block] = [". ".join(filter(None, own)) for own in parts]
    return texts


def embed_catalogue(catalogue: Catalogue | None) -> list[str]:
    """Put all of a catalogue's texts in the cache, if it names a model. Return what to tell the user."""
    if not catalogue or not catalogue.embedding_model:
        return []
    texts = [text for text in item_texts(catalogue, catalogue.ids.ids) if text]
    if not texts:
        return ["No item has a title, a category or a text, so there is nothing to embed."]
    computed = embedded(catalogue.embedding_model, texts).computed
    return [f"Embedded {computed:,} new or changed texts, of {len(set(texts)):,} in the catalogue."]


def _hashes(texts: Array) -> Array:
    return np.where(texts == "", np.uint64(0), pd.util.hash_array(texts))


def _resized(vectors: Array, rows: int, width: int) -> Array:
    return np.pad(vectors, ((0, rows - len(vectors)), (0, width - vectors.shape[1])))


def _centred(vectors: Array) -> Array:
    vectors = vectors.astype(np.float32)
    is_given = vectors.any(axis=1)
    vectors[is_given] -= vectors.sum(axis=0) / (int(is_given.sum()) + _ITEMS_FOR_CENTRE)
    return unit_rows(vectors)

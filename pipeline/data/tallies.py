"""Sums up a column that comes in chunks. No result depends on where the chunks end.

A column such as the basket has more distinct cells the longer the log is. Where there are more than
MOST_KEPT, those with the lowest hashes stand for all. They are the same in any order of rows.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.data.log import Array, Coded
from pipeline.data.spill import Spill

MOST_KEPT = 250_000


class Distinct:
    """The distinct cells of a column in the order in which they came, and how many rows have each."""

    def __init__(self) -> None:
        self.cells: pa.Array = pa.array([], pa.large_string())
        self.counts: Array = np.zeros(0, np.int64)

    def add(self, column: pa.ChunkedArray) -> Array:
        """Count more rows, and return each one's place among the cells."""
        if not len(column):
            return np.zeros(0, np.int32)
        coded = pa.chunked_array([self.cells, *column.chunks]).dictionary_encode().chunks
        places = np.concatenate([np.asarray(chunk.indices) for chunk in coded])[len(self.cells) :]
        counts = np.bincount(places, minlength=len(coded[-1].dictionary))
        counts[: len(self.counts)] += self.counts
        self.cells, self.counts = coded[-1].dictionary, counts
        return places


def encoded(columns: Iterable[pa.ChunkedArray]) -> tuple[Distinct, Spill[Array]]:
    """Return all the distinct cells of a column, and for each chunk its rows' places among them."""
    distinct = Distinct()
    return distinct, Spill(map(distinct.add, columns))


def sampled(columns: Iterable[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Return a short column that is like the whole: its distinct cells, repeated in about their shares."""
    distinct = Distinct()
    for column in columns:
        distinct.add(column)
        if len(distinct.cells) > MOST_KEPT:
            lowest = np.argpartition(hashes(distinct.cells.to_numpy(zero_copy_only=False)), MOST_KEPT)
            kept = np.sort(lowest[:MOST_KEPT])
            distinct.cells, distinct.counts = distinct.cells.take(kept), distinct.counts[kept]
    repeats = np.ceil(distinct.counts * min(1, MOST_KEPT / max(distinct.counts.sum(), 1))).astype(np.int64)
    return pa.chunked_array([distinct.cells.take(np.repeat(np.arange(len(repeats)), repeats))])


def hashes(values: Array) -> Array:
    """Return 64 bits for each text or number, which stand for it in any chunk."""
    return np.asarray(pd.util.hash_array(values, categorize=False))


def row_hashes(column: Coded) -> Array:
    return np.asarray(hashes(column.vocabulary.ids)[column.codes])


class Groups(NamedTuple):
    """Groups of rows: how many rows each has, and whether those hold more than one value."""

    rows: Array
    is_mixed: Array

    @classmethod
    def of(cls, chunks: Iterable[tuple[Array, Array]]) -> "Groups":
        """Each chunk gives the hash of each row's group, and each row's value."""
        keys: Array = np.zeros(0, np.uint64)
        rows: Array = np.zeros(0)
        is_mixed: Array = np.zeros(0, bool)
        value = None
        for groups, values in chunks:
            if len(keys) == MOST_KEPT:
                groups, values = (each[groups <= keys[-1]] for each in (groups, values))
            values = values if value is None else np.concatenate([value, values])
            places, keys = pd.factorize(np.concatenate([keys, groups]), sort=True)
            value = np.zeros(len(keys), values.dtype)
            value[places] = values
            differs = values != value[places]
            differs[: len(is_mixed)] |= is_mixed
            rows = np.bincount(places, np.concatenate([rows, np.ones(len(groups))]))
            is_mixed = np.bincount(places, differs) > 0
            keys, rows, value, is_mixed = (each[:MOST_KEPT] for each in (keys, rows, value, is_mixed))
        return cls(rows, is_mixed)

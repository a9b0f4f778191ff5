"""Holds columns of text ids as integer codes, with a vocabulary that maps between the two."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pipeline.data.ids import without_float
from pipeline.kernels import Array

UNKNOWN = -1
# A basket with no user is a user of its own: this space, then its id. Real ids are trimmed of it.
GUEST = "\u3000"


class Vocabulary:
    """A two-way map between text ids and the positions 0..n-1."""

    def __init__(self, ids: Iterable[str]) -> None:
        self.ids: Array = np.asarray(ids if isinstance(ids, np.ndarray) else list(ids), dtype=object)

    @classmethod
    def encode(cls, ids: Any) -> tuple["Vocabulary", Array]:
        """Return the sorted vocabulary of a column of text ids, and each row's position in it."""
        codes, distinct = pd.factorize(pd.Series(ids).astype("str"), sort=True)
        return cls(np.asarray(distinct, dtype=object)), codes.astype(np.int32)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {text: position for position, text in enumerate(self.ids)}

    @cached_property
    def _floats(self) -> dict[str, str]:
        """The ids that are written as floats, under the whole numbers that they stand for."""
        return {whole: text for text in self.ids if (whole := without_float(text)) != text}

    def __contains__(self, text: str) -> bool:
        return text in self._positions

    def spelling(self, text: str) -> str:
        """Return the id as it is spelled here. For 12.0 that is 12, unless there is an id 12.0."""
        if text in self._positions or (text := without_float(text)) in self._positions:
            return text
        return self._floats.get(text, text)

    def lookup(self, ids: Iterable[str]) -> Array:
        """Return each id's position under any of its spellings, or UNKNOWN."""
        positions = self._positions
        found = [positions[t] if t in positions else positions.get(self.spelling(t), UNKNOWN) for t in ids]
        return np.array(found, dtype=np.int32)

    def compacted(self, codes: Array) -> tuple["Vocabulary", Array]:
        """Return a vocabulary of only the ids that `codes` use, and the codes renumbered to match."""
        used = np.bincount(codes, minlength=len(self)) > 0
        if used.all():
            return self, codes.astype(np.int32, copy=False)
        return Vocabulary(self.ids[used]), (np.cumsum(used, dtype=np.int32) - 1)[codes]


class Coded(NamedTuple):
    """A column of text. A row that has none holds the empty text."""

    vocabulary: Vocabulary
    codes: Array

    @classmethod
    def of(cls, texts: Any) -> "Coded":
        return cls(*Vocabulary.encode(texts))

    @classmethod
    def of_few(cls, texts: Sequence[str]) -> "Coded":
        """Do what `of` does, without the fixed cost of pandas, which is most of a small request's time."""
        positions = {text: position for position, text in enumerate(sorted(set(texts)))}
        return cls(Vocabulary(positions), np.array([positions[text] for text in texts], np.int32))

    def take(self, rows: Array | slice) -> "Coded":
        return Coded(*self.vocabulary.compacted(self.codes[rows]))

    def with_guests(self, rows: Array, basket: "Coded") -> "Coded":
        """Return this column of users, with the guest of its basket in each of `rows`."""
        guests, codes = basket.take(rows), self.codes.copy()
        codes[rows] = len(self.vocabulary) + guests.codes
        ids, merged = Vocabulary.encode(np.concatenate([self.vocabulary.ids, GUEST + guests.vocabulary.ids]))
        return Coded(*ids.compacted(merged[codes]))

    def texts(self) -> Any:
        return pd.array(self.vocabulary.ids, dtype="str").take(self.codes)


# An optional field's values: text, or float64 with NaN where an event has none.
Column = Coded | Array

"""Finds the items that fit the interests which a visitor has stated."""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.attributes import Attributes
from pipeline.data.catalogue import Catalogue
from pipeline.data.log import Array
from pipeline.ranking.statistics.spelling import split_words

_STATING = re.compile(
    r"(.*_)?(interests?|categories|genres|topics|tags|keywords|likes)|category|genre|topic"
    r"|(favou?rite|preferred).*"
)
# An interest is looked for in the second group of columns only if no item has it in the first.
_LABELS = (
    "category",
    "categories",
    "genre",
    "genres",
    "topic",
    "topics",
    "tags",
    "keywords",
    "brand",
    "author",
)
_PROSE = ("title", "text")
_MOST_INTERESTS = 20
_INTERESTS_KEPT = 256
_STATED_SHARE = 0.8  # of a visitor's choices, which are taken to fit their interests


def stated_interests(described: Attributes) -> list[str]:
    """Return the values of the attributes whose names say that they are interests."""
    texts = (text for name, values in described.items() if _STATING.fullmatch(name) for text in values)
    parts = (part.strip() for text in texts for part in re.split("[,;|]", text))
    return list(dict.fromkeys(filter(None, parts)))[:_MOST_INTERESTS]


class Interests:
    """The words of one catalogue's items."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._words = lru_cache(lambda name: _spaced(catalogue.text(name)))
        self._fitting = lru_cache(_INTERESTS_KEPT)(self._rows_with)

    def suits(self, catalogue: Catalogue) -> bool:
        """Tell whether a catalogue has the same words, as it does after a change of stock or prices."""
        own = self._catalogue
        return own.ids is catalogue.ids and all(
            own.columns.get(own.name_of(name)) is catalogue.columns.get(catalogue.name_of(name))
            for name in (*_LABELS, *_PROSE)
        )

    def lift(self, interests: list[str], rows: Array, popularity: Array) -> Array | None:
        """Return what to multiply each item's `popularity` by, or None if no item fits an interest.

        Each interest gets the same share of the total, however few items have it. `rows` has each item's row
        in the catalogue, or UNKNOWN.
        """
        fitting = [self._fitting(interest)[rows] for interest in interests]
        lifts = [fits / mass for fits in fitting if (mass := popularity[fits].sum()) > 0]
        if not lifts:
            return None
        return np.asarray(1 - _STATED_SHARE + _STATED_SHARE * popularity.sum() * np.mean(lifts, axis=0))

    def _rows_with(self, interest: str) -> Array:
        """Return whether each row has the interest as a phrase, and then False for an item with no row."""
        found = np.zeros(len(self._catalogue) + 1, bool)
        phrase = _spaced(pa.array([interest], pa.large_string()))[0].as_py()
        for names in (_LABELS, _PROSE):
            if phrase.strip() and not found.any():
                for name in filter(self._catalogue.has, names):
                    found[:-1] |= np.asarray(pc.match_substring(self._words(name), phrase))
        return found


def _spaced(texts: pa.Array) -> pa.Array:
    """Return each text's words, with one space before and after each."""
    joined = pc.binary_join(split_words(texts), pa.scalar(" ", texts.type))
    return pc.replace_substring_regex(joined, r"(?s)^\s*(.*?)\s*$", r" \1 ")

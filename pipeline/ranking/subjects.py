"""Tells whether two items' descriptions share a word that says something of their subject.

TF-IDF gives stop words a small weight, which does no harm to a score. But two short titles may share nothing
else, and then nobody should be told that they are alike.
"""

import sys
from functools import cache

import numpy as np
import pyarrow as pa

from pipeline.data.log import UNKNOWN, Array
from pipeline.ranking.state.state import State
from pipeline.ranking.statistics.spelling import split_words, telling_words
from pipeline.ranking.statistics.words import COLUMNS

_MOST_TRIED = 4  # of an item's best matches
_TEXTS_KEPT = 32_768
_kept: dict[int, tuple[str, ...]] = {}  # by the hash of their text, so a changed text is split anew


def best_on_same_subject(state: State, items: Array, others: Array, scores: Array) -> Array:
    """Return for each of `items` the place in `others` of its best match that shares a word, or UNKNOWN.

    scores: items × others, where 0 stands for no match.
    """
    found = np.full(len(items), UNKNOWN)
    best = np.argsort(-scores, axis=1, kind="stable")[:, :_MOST_TRIED]
    rows, columns = np.nonzero(np.take_along_axis(scores, best, 1) > 0)
    if len(rows):
        places = best[rows, columns]
        words = _subject_words(state, np.union1d(items[rows], others[places]))
        for row, place in zip(rows.tolist(), places.tolist(), strict=True):
            if found[row] == UNKNOWN and words[items[row]] & words[others[place]]:
                found[row] = place
    return found


def _subject_words(state: State, items: Array) -> dict[int, set[str]]:
    """Return the words of each item's title, category and text, less stop words and numbers."""
    catalogue = state.catalogue
    rows = catalogue.ids.lookup(state.items.ids[items])
    words = _words_of([text for column in COLUMNS for text in catalogue.text(column, rows).to_pylist()])
    return {item: set().union(*words[at :: len(items)]) for at, item in enumerate(items.tolist())}


def _words_of(texts: list[str]) -> list[tuple[str, ...]]:
    """Return each text's subject words. They are kept, as splitting even one text takes milliseconds."""
    found = {text: words for text in texts if (words := _kept.get(hash(text))) is not None}
    if missing := list(set(texts) - found.keys()):
        if len(_kept) > _TEXTS_KEPT:
            _kept.clear()
        split = split_words(pa.array(missing, pa.large_string())).to_pylist()
        for text, every in zip(missing, split, strict=True):
            telling = {sys.intern(word) for word in telling_words(every) if not word.isdigit()}
            found[text] = _kept[hash(text)] = tuple(telling - _stop_words())
    return [found[text] for text in texts]


@cache
def _stop_words() -> frozenset[str]:
    """Return those of all languages. One too many loses a match, but makes no false one."""
    from stop_words import AVAILABLE_LANGUAGES, get_stop_words

    listed = [word for language in AVAILABLE_LANGUAGES for word in get_stop_words(language)]
    split = split_words(pa.array(listed, pa.large_string())).to_pylist()
    return frozenset(word for words in split for word in telling_words(words))

"""Finds the ids in a column that stand for a missing value, such as NULL."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.cleaning import Ids
from pipeline.data.ids import NULL_MARKS
from pipeline.data.log import Array
from pipeline.data.times import matches

_FEWEST_ROWS = 10


def missing_ids(ids: Ids, rows: Array, words: Sequence[str]) -> Array:
    """Return the codes of the ids that stand for none, given how many `rows` have each of the cells `ids`.

    These are the marks that only programs write, and those of `words` that have more rows than an id would.
    """
    text = pa.array(ids.vocabulary.ids, pa.string())
    counts = np.bincount(ids.codes, rows * ~ids.blank, minlength=len(text))
    is_mark = np.asarray(pc.is_in(text, pa.array(NULL_MARKS)))
    is_word = np.asarray(pc.is_in(pc.ascii_lower(text), pa.array(words, pa.string()))) & ~is_mark
    is_other = ~is_mark & ~is_word & (counts > 0)
    if not is_word.any() or not is_other.any():
        return np.flatnonzero(is_mark)

    others = counts[is_other]
    is_busy, is_busiest = counts >= 2 * np.median(others), counts > others.max()
    if matches(text.filter(is_other), r"\d").mean() >= 0.9:  # A word is out of place among such ids.
        stands_out = is_busy | is_busiest
    else:
        stands_out = is_busy & (2 * counts >= others.max())
    # Ids are often numbered from 0 in order of popularity, so 0 must be far ahead.
    is_far_ahead = (counts >= max(4 * others.max(), 20)) & (len(text) >= 10)
    stands_out = np.where(ids.vocabulary.ids == "0", is_far_ahead, stands_out & (counts >= _FEWEST_ROWS))
    return np.flatnonzero(is_mark | (is_word & stands_out))

"""Text cells to ids and numbers. Each distinct cell is cleaned once."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.ids import (
    FAULTS,
    FLOAT,
    INVISIBLE,
    MAX_ID_BYTES,
    NO_ID,
    NULL_MARKS,
    NULL_WORDS,
    TOO_LONG,
    tidy,
    without_float,
)
from pipeline.data.times import matches
from pipeline.data.vocabulary import Vocabulary
from pipeline.kernels import Array

_MISSING = pa.array([word.lower() for word in (*NO_ID, *NULL_MARKS, *NULL_WORDS, "#na")], pa.large_string())
_ZEROS = r"^-?\d+\.0+$"
_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+|\d+,(\d{1,2}|\d{4,}))([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Ids:
    vocabulary: Vocabulary
    codes: Array
    blank: Array
    faults: dict[str, Array]  # why an id cannot be used, and in which rows

    def texts(self) -> Array:
        return np.asarray(self.vocabulary.ids[self.codes])

    def take(self, rows: Array) -> "Ids":
        """Return these rows, with the same vocabulary."""
        faults = {why: faulty[rows] for why, faulty in self.faults.items()}
        return Ids(self.vocabulary, self.codes[rows], self.blank[rows], faults)


def _distinct(column: pa.ChunkedArray) -> tuple[pa.Array, Array]:
    encoded = column.dictionary_encode().combine_chunks()
    return pc.utf8_trim_whitespace(encoded.dictionary), np.asarray(encoded.indices)


def clean_ids(
    column: pa.ChunkedArray, known: Vocabulary | None = None, drops_zeros: bool | None = None
) -> Ids:
    """Apply the rule of `ids` to a column. See `clean_distinct_ids`."""
    text, codes = _distinct(column)
    return clean_distinct_ids(text, known, drops_zeros).take(codes)


def are_whole_floats(cells: pa.Array) -> bool:
    """Tell from a column's distinct cells whether its 1.0 means 1. Beside 1.1 and 1.2, it is an id."""
    text = _tidied(cells.filter(pc.match_substring(cells, ".")))
    return bool(matches(text, _ZEROS).sum() > 10 * matches(text, r"^\d+\.\d*[1-9]\d*$").sum())


def _tidied(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(pc.utf8_trim(pc.utf8_trim_whitespace(text), INVISIBLE))
    return _changed(text, ~np.asarray(pc.string_is_ascii(text), dtype=bool), tidy)


def clean_distinct_ids(
    cells: pa.Array, known: Vocabulary | None = None, drops_zeros: bool | None = None
) -> Ids:
    """Apply the rule of `ids` to distinct cells.

    Args:
        cells: The cells.
        known: If given, the ids are spelled as they are there.
        drops_zeros: What `are_whole_floats` says of the column, if these are only some of its cells.
    """
    text = _tidied(cells)
    if known is not None:
        text = _changed(text, np.ones(len(text), bool), known.spelling)
    else:
        floats = matches(text, FLOAT)
        if floats.any() and not (are_whole_floats(cells) if drops_zeros is None else drops_zeros):
            floats &= ~matches(text, _ZEROS)
        text = _changed(text, floats, without_float)
    faults = {TOO_LONG: np.asarray(pc.binary_length(text)) > MAX_ID_BYTES}
    faults |= {why: matches(text, pattern) for why, pattern in FAULTS.items()}
    blank = np.asarray(pc.is_in(text, pa.array(NO_ID, text.type)), dtype=bool)
    if known is not None:
        for rows in (blank, *faults.values()):
            rows[rows] = [cell not in known for cell in text.filter(rows).to_pylist()]
    vocabulary, merged = Vocabulary.encode(text.to_pandas())
    return Ids(vocabulary, merged, blank, {why: faulty for why, faulty in faults.items() if faulty.any()})


def _changed(text: pa.Array, rows: Array, change: Callable[[str], str]) -> pa.Array:
    if not rows.any():
        return text
    changed = [change(cell) for cell in text.filter(rows).to_pylist()]
    return pc.replace_with_mask(text, rows, pa.array(changed, text.type))


def clean_texts(column: pa.ChunkedArray) -> pa.Array:
    """Trimmed, with accents composed, and null for a blank."""
    text = pc.utf8_trim_whitespace(column).cast(pa.large_string()).combine_chunks()
    text = _changed(text, ~np.asarray(pc.string_is_ascii(text), dtype=bool), tidy)
    return pc.if_else(matches(text, r"^(\\N)?$"), None, text)


def clean_numbers(column: pa.ChunkedArray) -> Array:
    """Finite numbers, or NaN. 4,5 is four and a half; 1,234 could be two things and is neither."""
    text, codes = _distinct(column)
    try:
        values = np.asarray(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        values = np.array([_number(cell) for cell in text.to_pylist()], dtype=np.float64)
    return np.asarray(np.where(np.isfinite(values), values + 0.0, np.nan)[codes])


def _number(cell: str) -> float:
    cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    return float(cell.replace(",", ".")) if _DECIMAL.fullmatch(cell) else np.nan


def is_missing(column: pa.ChunkedArray) -> Array:
    """Per cell of a column of numbers: whether it says that there is none."""
    text, codes = _distinct(column)
    return np.asarray(says_missing(text)[codes])


def says_missing(cells: pa.Array) -> Array:
    """Tell for each of these trimmed cells whether it is a spelling of a missing value."""
    return np.asarray(pc.is_in(pc.ascii_lower(cells), _MISSING), bool)


def is_blank(column: pa.ChunkedArray) -> Array:
    return np.asarray(pc.equal(pc.utf8_trim_whitespace(column), ""), dtype=bool)

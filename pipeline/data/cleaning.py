"""Text cells to ids and numbers. Each distinct cell is cleaned once."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.log import Array, Vocabulary
from pipeline.data.times import matches

MAX_ID_LENGTH = 2000
_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+|\d+,(\d{1,2}|\d{4,}))([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Ids:
    vocabulary: Vocabulary
    codes: Array
    blank: Array
    faults: dict[str, Array]  # why an id cannot be used, and in which rows

    def texts(self) -> Array:
        return np.asarray(self.vocabulary.ids[self.codes])


def _distinct(column: pa.ChunkedArray) -> tuple[pa.Array, Array]:
    encoded = column.dictionary_encode().combine_chunks()
    return pc.utf8_trim_whitespace(encoded.dictionary), np.asarray(encoded.indices)


def clean_ids(column: pa.ChunkedArray) -> Ids:
    text, codes = _distinct(column)
    text = pc.utf8_trim(text, "\0\ufeff\u200b ")
    if (accented := ~np.asarray(pc.string_is_ascii(text), dtype=bool)).any():
        composed = [unicodedata.normalize("NFC", cell) for cell in text.filter(accented).to_pylist()]
        text = pc.replace_with_mask(text, accented, pa.array(composed, text.type))
    # Beside 1.1 and 1.2, the id 1.0 is no spreadsheet's doing.
    if matches(text, r"^\d+\.0+$").sum() > 10 * matches(text, r"^\d+\.\d*[1-9]\d*$").sum():
        text = pc.replace_substring_regex(text, r"^(0|-?[1-9]\d*)\.0+$", r"\1")
    faults = {
        f"is longer than {MAX_ID_LENGTH} characters": np.asarray(pc.utf8_length(text)) > MAX_ID_LENGTH,
        "lost digits in a spreadsheet or a float column": matches(text, r"^\d[.,]\d+[eE]\+\d\d$"),
    }
    blank = matches(text, r"^(\\N)?$")  # \N is NULL in a database's dump.
    vocabulary, merged = Vocabulary.encode(text.to_pandas())
    found = {why: faulty[codes] for why, faulty in faults.items() if faulty.any()}
    return Ids(vocabulary, merged[codes], blank[codes], found)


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


def is_blank(column: pa.ChunkedArray) -> Array:
    return np.asarray(pc.equal(pc.utf8_trim_whitespace(column), ""), dtype=bool)

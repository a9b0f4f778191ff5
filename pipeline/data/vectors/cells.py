"""A catalogue's column of vectors. Each cell is text, such as a JSON array, as every other cell is."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.catalogue import Catalogue
from pipeline.data.times import matches
from pipeline.kernels import Array

VECTOR = "vector"
NAMES = (VECTOR, "embedding", "vectors", "embeddings")
MOST_DIMENSIONS = 4096
MOST_CHARACTERS = 32 * MOST_DIMENSIONS
# Fewer numbers may be codes, or one number with a decimal comma. They count only if a setting says so.
_FEWEST_UNASKED = 8
# Brackets and separators differ between JSON, Python, NumPy, PostgreSQL and the catalogue's own lists.
# A printed array, or a printed list of NumPy's numbers, also names its types.
_PUNCTUATION = r"""np\.float\d+\(|array\(|tensor\(|dtype=[\w.]+|shape=\(\d+,\)|[\[\]{}()"',;|]"""
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_ROWS_PER_BLOCK, _SAMPLE = 4096, 100


class Parsed(NamedTuple):
    vectors: Array  # cells × dimensions, at unit length, or zeros for a cell that holds none
    is_odd: Array  # whether the cell is neither blank nor a vector of that many dimensions


def possible_columns(catalogue: Catalogue) -> list[str]:
    """Return the names that a column of vectors may have in this catalogue, the preferred one first."""
    return [catalogue.name_of(name) for name in NAMES]


def vector_column(catalogue: Catalogue) -> str | None:
    """Return the name of the column that holds the items' vectors, if one does."""
    names = filter(catalogue.has, possible_columns(catalogue))
    return next((name for name in names if column_dimensions(catalogue, name)), None)


def column_dimensions(catalogue: Catalogue, name: str) -> int:
    """Return how many numbers a column's vectors hold, or 0 if it holds something else."""
    return dimensions(catalogue.text(name), _is_settled(catalogue, name))


def posted_dimensions(catalogue: Catalogue, name: str, posted: pa.Array) -> int:
    """Return how many numbers the cells that are posted to a column must hold, or 0 if it has no vectors."""
    if catalogue.name_of(name) not in possible_columns(catalogue):
        return 0
    present = catalogue.text(name)
    return dimensions(present if _is_given(present).any() else posted, _is_settled(catalogue, name))


def dimensions(cells: pa.Array, is_asked_for: bool) -> int:
    """Return how many numbers most of these cells hold, or 0 if most are no vectors.

    is_asked_for: whether the cells are meant to be vectors, however short.
    """
    given = np.flatnonzero(_is_given(cells))
    lengths, _ = _numbers(cells.take(given[:: len(given) // _SAMPLE + 1]))
    is_vector = (lengths >= (2 if is_asked_for else _FEWEST_UNASKED)) & (lengths <= MOST_DIMENSIONS)
    return int(np.bincount(lengths[is_vector]).argmax()) if 2 * is_vector.sum() > len(lengths) else 0


def parsed(cells: pa.Array, width: int) -> Parsed:
    """Return the vectors of `width` numbers that these cells hold."""
    vectors, is_odd = np.zeros((len(cells), width), np.float32), _is_given(cells)
    for first in range(0, len(cells) if width else 0, _ROWS_PER_BLOCK):
        lengths, numbers = _numbers(cells[first : first + _ROWS_PER_BLOCK])
        rows = first + np.flatnonzero(lengths == width)
        found = numbers[np.repeat(lengths == width, lengths)].reshape(-1, width)
        vectors[rows] = found / np.linalg.norm(found, axis=1, keepdims=True).clip(min=1e-30)
        is_odd[rows] = False
    return Parsed(vectors, is_odd)


def wanted(width: int) -> str:
    """Return what a cell must be, for an error's message."""
    if width:
        return f"a vector of {width:,} finite numbers, as the others are"
    return f"a vector of 2 to {MOST_DIMENSIONS:,} finite numbers"


def is_cut_short(cells: pa.Array) -> bool:
    """Tell whether some cell is a long array as NumPy prints it, with dots in place of most numbers."""
    return bool(matches(cells, r"\d[\s,]+\.\.\.[\s,]+-?\d").any())


def _is_settled(catalogue: Catalogue, name: str) -> bool:
    """Tell whether this column was taken for the vectors when the catalogue was read."""
    return catalogue.roles.get(VECTOR) == catalogue.name_of(name)


def _is_given(cells: pa.Array) -> Array:
    return ~matches(cells, r"^(\[\]|\{\})?$")


def _numbers(cells: pa.Array) -> tuple[Array, Array]:
    """Return each cell's count of numbers, which is 0 if it holds anything else, and all those numbers."""
    spaced = pc.ascii_trim_whitespace(pc.replace_substring_regex(cells, _PUNCTUATION, " "))
    split = pc.ascii_split_whitespace(spaced)
    texts, row = split.flatten(), np.asarray(split.value_parent_indices())
    numbers = np.array(pc.if_else(matches(texts, _NUMBER), texts, None).cast(pa.float64()))
    is_finite = np.abs(numbers) <= np.finfo(np.float32).max
    is_kept = (np.bincount(row, ~is_finite, len(cells)) == 0)[row]
    return np.bincount(row[is_kept], minlength=len(cells)), numbers[is_kept]

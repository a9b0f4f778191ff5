"""A column's type, and the value that each of its cells has under that type."""

import ast
import json
import re
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.reading import DataSettings
from pipeline.data.amounts import amount_in
from pipeline.data.cleaning import says_missing
from pipeline.data.platforms import is_word
from pipeline.data.times import UNREADABLE, matches, parse_times
from pipeline.kernels import Array

NUMBER, MONEY, TIME, BOOLEAN, TEXT, LIST = "number", "money", "time", "boolean", "text", "list"
BLANK = "blank"  # No cell has a value yet, so the first values will decide.
AMBIGUOUS = "ambiguous"  # as a form
MARKS = {"point": ".", "comma": ","}
PLAIN_FRACTION = r"^-?\d+\.(\d\d?|\d{4,})$"  # Unlike 1.299, it can be read in one way only.
_SEPARATORS = {None: "|", "comma": ",", "semicolon": ";"}
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# pandas saves a list as ['a', 'b'], and a NumPy array as ['a' 'b'].
_PYTHON_LIST = re.compile(rf"\[(?:(?:{_QUOTED}),?\s*)+\]")


class ColumnType(NamedTuple):
    kind: str
    # For numbers and money the decimal mark's name, for times a `time_format`, and for lists the separator's.
    form: str | None = None
    is_declared: bool = False
    has_units: bool = False  # Whether its numbers are written as `500 g` or `15%` are.

    def __str__(self) -> str:
        return f"{self.kind}:{self.form}" if self.form else self.kind


class Column:
    """A column's distinct cells, and what they mean. `codes` gives each row's place among them."""

    def __init__(
        self, cells: pa.Array | pa.ChunkedArray, column_type: ColumnType, time_unit: str | None = None
    ) -> None:
        """`time_unit` says how the column's numbers are read as times, if that is known."""
        self.type, self.time_unit = column_type, time_unit
        self.cells, self.codes = distinct_cells(cells)

    @cached_property
    def is_missing(self) -> Array:
        """Whether each cell says that there is no value. In text, words such as `NA` are values."""
        if self.type.kind in (TEXT, LIST):
            return matches(self.cells, r"^(\\N|\[\])?$")
        return says_missing(self.cells)

    @cached_property
    def texts(self) -> Array:
        """Each cell as it is written, or None if it is missing. An array has `|` between its values."""
        texts = np.array(self.cells.to_pylist(), object)
        if self.type.kind == LIST:
            for at in np.flatnonzero(matches(self.cells, r"^\[")):
                texts[at] = "|".join(self.lists[at])
        texts[self.is_missing] = None
        return texts

    @cached_property
    def lists(self) -> list[list[str]]:
        """Each cell's values. A cell that is no list is its one value."""
        cells, is_list = self.cells.to_pylist(), self.type.kind == LIST
        return [
            [] if is_missing else members(cell, _SEPARATORS[self.type.form]) if is_list else [cell]
            for cell, is_missing in zip(cells, self.is_missing, strict=True)
        ]

    @cached_property
    def values(self) -> Array:
        """Each cell's value as SQL takes it, or None if it is missing or does not fit the type."""
        if self.type.kind == TIME:
            # Where no order of day and month is settled, a date such as 01/02/2024 does not fit.
            is_settled = self.type.form not in (None, AMBIGUOUS)
            settings = DataSettings(time_format=self.type.form if is_settled else "year-first")
            times, _ = parse_times(pa.chunked_array([self.cells]), settings)
            return np.array(spelled_times(pa.array(times, mask=times == UNREADABLE)), object)
        if self.type.kind not in (NUMBER, MONEY, BOOLEAN):
            return self.texts
        values = np.full(len(self.cells), None, object)
        is_whole = matches(self.cells, r"^-?\d{1,18}$")  # A float would lose digits of a long id.
        is_fraction = matches(self.cells, PLAIN_FRACTION)
        values[is_whole] = self.cells.filter(is_whole).cast(pa.int64()).to_pylist()
        values[is_fraction] = self.cells.filter(is_fraction).cast(pa.float64()).to_pylist()
        others = ~is_whole & ~is_fraction & ~self.is_missing
        values[others] = [self._number(cell) for cell in self.cells.filter(others).to_pylist()]
        if self.type.kind == BOOLEAN:
            values[:] = [None if value is None else int(value > 0) for value in values]
        return values

    @cached_property
    def is_odd(self) -> Array:
        """Whether each cell holds something that does not fit the type."""
        return np.asarray(np.array([value is None for value in self.values], bool) & ~self.is_missing)

    def _number(self, cell: str) -> float | None:
        amount = amount_in(cell)
        if amount is None:
            if self.type.kind == MONEY:
                return 0 if cell.lower() == "free" else None
            return stock_word(cell) if (truth := truth_word(cell)) is None else truth
        if amount.unit and not (self.type.has_units or (self.type.kind == MONEY and amount.has_currency)):
            return None
        if self.type.form == AMBIGUOUS and amount.separator:
            return None
        return amount.value(MARKS.get(self.type.form or ""))


def distinct_cells(cells: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, Array]:
    """Return a column's distinct cells, trimmed, and each row's place among them."""
    chunks = cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
    encoded = chunks.cast(pa.large_string()).fill_null("").dictionary_encode().combine_chunks()
    return pc.utf8_trim_whitespace(encoded.dictionary), np.asarray(encoded.indices)


def stock_word(cell: str) -> int | None:
    """Return 1 for words that say that an item can be bought, 0 for the opposite, and otherwise None."""
    return 1 if is_word(cell, "in_stock") else 0 if is_word(cell, "out_of_stock") else None


def truth_word(cell: str) -> int | None:
    """Return 1 for a word that says yes, 0 for one that says no, and otherwise None."""
    return 1 if is_word(cell, "yes") else 0 if is_word(cell, "no") else None


def array_members(cell: str) -> list[str] | None:
    """Return the values of a cell that is an array in JSON or Python, as text, or else None."""
    if cell.startswith("["):
        with suppress(ValueError, RecursionError):
            values = [value for value in json.loads(cell) if value is not None]
            texts = [v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values]
            return [text.encode(errors="replace").decode() for text in texts]
    if _PYTHON_LIST.fullmatch(cell):
        with suppress(ValueError, SyntaxError):
            return array_members(json.dumps([ast.literal_eval(text) for text in re.findall(_QUOTED, cell)]))
    return None


def members(cell: str, separator: str) -> list[str]:
    """Return the values of a list's cell."""
    if (values := array_members(cell)) is None:
        values = cell.split(separator)
    return [text for value in values if (text := value.strip())]


def spelled_times(times: pa.Array) -> list[Any]:
    """Return microseconds in the one spelling that SQLite's date functions read and that sorts as text."""
    # Midnight is the bare date, so that it equals '2024-01-02' and is not after it.
    spelled = times.cast(pa.timestamp("us")).cast(pa.string())
    return list(pc.replace_substring_regex(spelled, r"( 00:00:00)?\.0+$", "").to_pylist())

"""Changes to a catalogue that arrive as typed values. Each is judged alone."""

import json
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.amounts import unambiguous
from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.data.cleaning import says_missing
from pipeline.data.column_types import (
    BLANK,
    BOOLEAN,
    LIST,
    MONEY,
    NUMBER,
    TEXT,
    TIME,
    Column,
    ColumnType,
    array_members,
)
from pipeline.data.conditions import how_to_declare
from pipeline.data.events import checked_id, storable
from pipeline.data.exports.posts import implied_cells
from pipeline.data.exports.stock import availability
from pipeline.data.ids import tidy
from pipeline.data.inference import STOCK_NAME
from pipeline.data.log import Array, Vocabulary
from pipeline.data.names import folded
from pipeline.data.times import matches
from pipeline.data.vectors import cells as vector_cells
from pipeline.errors import InputError

MAX_COLUMNS = 200
MAX_NAME = 100
MAX_TEXT = 20_000
MAX_VALUES = 250
_WANTED = {NUMBER: "a number", MONEY: "a number", TIME: "a time", BOOLEAN: "true or false", TEXT: "text"}


class Change(NamedTuple):
    """One cell. The column `item` only says that the item exists."""

    item: str
    column: str
    value: str


def as_changes(records: Any, known: Vocabulary | None = None, catalogue: Catalogue = EMPTY) -> list[Change]:
    """Return the cells that `records` change. An error names the first bad record by its index from 0.

    Args:
        records: Dictionaries with `item` and any other keys, where None blanks a cell. Or a table, where a
            missing value changes nothing.
        known: Ids are spelled as they are there.
        catalogue: The one that is to be changed. Each value must fit the type of its column there.
    """
    if isinstance(records, pd.DataFrame):
        rows = records.astype(object).to_dict("records")
        records = [{key: value for key, value in row.items() if pd.isna(value) is not True} for row in rows]
    if not isinstance(records, list | tuple):
        raise InputError("items must be a list of objects, each with an item.")
    changes, indices, names = [], [], {"item", *catalogue.columns}
    for index, record in enumerate(records):
        if not isinstance(record, Mapping) or record.get("item") is None:
            raise InputError(f"items.{index}.item: Each must be an object with an item.")
        key = "item"
        try:
            if not (item := checked_id(record["item"], known)):
                raise InputError(f"{record['item']!r:.60} is no id.")
            for key, value in record.items():
                names.add(name := _name(key))
                changes.append(Change(item, name, _cell(name, value, catalogue)))
                indices.append(index)
            if len(names) > MAX_COLUMNS:
                raise InputError(f"A catalogue takes no new columns past {MAX_COLUMNS}.")
        except InputError as error:
            shown = ascii(str(key)[:MAX_NAME])[1:-1]
            raise InputError(f"items.{index}.{shown}: {error}") from None
    _require_types(changes, indices, catalogue)
    return _with_implied(changes, indices)


def as_catalogue(changes: Sequence[Change], onto: Catalogue) -> Catalogue:
    """The table to lay over `onto`. Of two changes to one cell, under any of its names, the later counts."""
    row = {item: at for at, item in enumerate(dict.fromkeys(change.item for change in changes))}
    columns: dict[str, list[str | None]] = {}
    for item, column, value in changes:
        if (name := onto.name_of(column)) != "item":
            if name not in columns:
                columns[name] = [None] * len(row)
            columns[name][row[item]] = value
    return Catalogue.of(list(row), columns)


def _with_implied(changes: Sequence[Change], indices: Sequence[int]) -> list[Change]:
    """Add to each record's changes the stock that they imply. `indices` has each change's record."""
    records: dict[int, list[Change]] = {}
    for index, change in zip(indices, changes, strict=True):
        records.setdefault(index, []).append(change)
    own = list(records.values())
    for at, column, value in implied_cells([{c.column: c.value for c in record} for record in own]):
        own[at].append(own[at][0]._replace(column=column, value=value))
    return [change for record in own for change in record]


def _name(key: Any) -> str:
    if not isinstance(key, str) or not 0 < len(key.strip()) <= MAX_NAME:
        raise InputError(f"A column's name must be text of 1 to {MAX_NAME} characters.")
    return folded(storable(key))


def _cell(name: str, value: Any, catalogue: Catalogue) -> str:
    if name == "item":
        return ""
    if catalogue.name_of(name) in vector_cells.possible_columns(catalogue):
        return _text(value, vector_cells.MOST_DIMENSIONS, vector_cells.MOST_CHARACTERS)
    return _text(value, MAX_VALUES, MAX_TEXT)


def _text(value: Any, most_values: int, most_characters: int) -> str:
    """Return a value as the cell that a file would hold. A list becomes a JSON array."""
    if isinstance(value, list | tuple | np.ndarray):
        if len(value) > most_values:
            raise InputError(f"A list holds at most {most_values:,} values.")
        values = [text for member in value if (text := _scalar(member))]
        text = json.dumps(values, ensure_ascii=False) if values else ""
    else:
        text = unambiguous(_scalar(value)) if isinstance(value, Real | Decimal) else _scalar(value)
    if len(text) > most_characters:
        raise InputError(f"It is longer than {most_characters:,} characters.")
    return text


def _scalar(value: Any) -> str:
    if value is None or isinstance(value, bool | np.bool_):
        return "" if value is None else str(value).lower()
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{value} is not a finite number.")
    if not isinstance(value, str | Real | Decimal) and not hasattr(value, "isoformat"):
        raise InputError("A value must be text, a number, true, false, null, or a list of those.")
    return str(value).removesuffix(".0") if isinstance(value, float) else tidy(storable(str(value)))


def _require_types(changes: Sequence[Change], indices: Sequence[int], catalogue: Catalogue) -> None:
    """Raise an error for the first change that does not fit its column's type."""
    places: dict[str, list[int]] = {}
    for at, change in enumerate(changes):
        if change.value:
            places.setdefault(change.column, []).append(at)
    faults = []
    for name, own in places.items():
        cells = pa.array([changes[at].value for at in own], pa.large_string())
        if width := vector_cells.posted_dimensions(catalogue, name, cells):
            for bad in np.flatnonzero(vector_cells.parsed(cells, width).is_odd):
                raise InputError(f"items.{indices[own[bad]]}.{name}: It is not {vector_cells.wanted(width)}.")
            continue
        faults += [own[bad] for bad in np.flatnonzero(_misfits(catalogue, name, cells))[:1]]
    if not faults:
        return
    _, name, value = changes[min(faults)]
    fault = f"items.{indices[min(faults)]}.{name}: {value!r:.60} is not"
    if name == "available":
        raise InputError(f"{fault} true or false.")
    found = catalogue.type_of(name)
    cure = how_to_declare(name, [TEXT if array_members(value) is None else LIST])
    raise InputError(f"{fault} {_WANTED[found.kind]}, as the column's type is {found}. {cure}")


def _misfits(catalogue: Catalogue, name: str, cells: pa.Array) -> Array:
    """Return whether each cell is one that the column cannot take. It takes any that it holds already."""
    if name == "available":
        return np.isnan(availability(pa.chunked_array([cells])))
    found = catalogue.type_of(name)
    is_list = np.array([array_members(cell) is not None for cell in cells.to_pylist()])
    if found.kind in (BLANK, TEXT, LIST):
        takes_none = found.kind == TEXT and (found.is_declared or catalogue.is_prose(name))
        return np.asarray(is_list & takes_none)
    present, is_stock = catalogue.typed(name), STOCK_NAME.search(name)
    if found.kind == TIME:
        is_odd = _are_no_times(cells, found)
    else:
        posted = Column(cells, found)
        is_odd, has_digits = posted.is_odd[posted.codes], matches(cells, r"\d")
        if found.kind == BOOLEAN and not is_stock:
            is_odd |= has_digits & ~matches(cells, "^[01]$")
        elif found.kind == NUMBER and not is_stock and not has_digits.all():
            is_odd |= ~has_digits & (not set(present.values) <= {0, 1, None})
    return np.asarray(is_odd & ~says_missing(cells) & ~np.asarray(pc.is_in(cells, present.cells), bool))


def _are_no_times(cells: pa.Array, found: ColumnType) -> Array:
    """Return whether a column of times cannot read each cell. A small number is no Unix time."""
    is_odd = matches(cells, r"^-?\d{1,7}(\.\d+)?$") & (found.form != "excel")
    others = Column(cells.filter(~is_odd), found)
    is_odd[~is_odd] = others.is_odd[others.codes]
    return np.asarray(is_odd)

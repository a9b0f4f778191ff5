"""Changes to a catalogue that arrive as typed values. Each is judged alone."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.data.catalogue import Catalogue
from pipeline.data.cleaning import clean_numbers, is_missing
from pipeline.data.events import checked_id, storable
from pipeline.data.exports.posts import implied_cells
from pipeline.data.exports.stock import availability
from pipeline.data.ids import tidy
from pipeline.data.log import Vocabulary
from pipeline.data.names import folded
from pipeline.errors import InputError

MAX_COLUMNS = 200
MAX_NAME = 100
MAX_TEXT = 20_000


class Change(NamedTuple):
    """One cell. The column `item` only says that the item exists."""

    item: str
    column: str
    value: str


def as_changes(records: Any, known: Vocabulary | None = None, columns: Sequence[str] = ()) -> list[Change]:
    """An error names the first bad record by its index from 0.

    Args:
        records: Dictionaries with `item` and any other keys, where None blanks a cell. Or a table, where a
            missing value changes nothing.
        known: Ids are spelled as they are there.
        columns: Those that the catalogue has already.
    """
    if isinstance(records, pd.DataFrame):
        rows = records.astype(object).to_dict("records")
        records = [{key: value for key, value in row.items() if pd.isna(value) is not True} for row in rows]
    if not isinstance(records, list | tuple):
        raise InputError("items must be a list of objects, each with an item.")
    changes, indices, names = [], [], {"item", *columns}
    for index, record in enumerate(records):
        if not isinstance(record, Mapping) or record.get("item") is None:
            raise InputError(f"items.{index}.item: Each must be an object with an item.")
        key = "item"
        try:
            if not (item := checked_id(record["item"], known)):
                raise InputError(f"{record['item']!r:.60} is no id.")
            for key, value in record.items():
                names.add(name := _name(key))
                changes.append(Change(item, name, "" if name == "item" else _text(value)))
                indices.append(index)
            if len(names) > MAX_COLUMNS:
                raise InputError(f"A catalogue takes no new columns past {MAX_COLUMNS}.")
        except InputError as error:
            shown = ascii(str(key)[:MAX_NAME])[1:-1]
            raise InputError(f"items.{index}.{shown}: {error}") from None
    _require_types(changes, indices)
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


def _text(value: Any) -> str:
    if value is None or isinstance(value, bool | np.bool_):
        return "" if value is None else str(value).lower()
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{value} is not a finite number.")
    if not isinstance(value, str | Real | Decimal) and not hasattr(value, "isoformat"):
        raise InputError("A value must be text, a number, true, false or null.")
    if len(text := str(value)) > MAX_TEXT:
        raise InputError(f"It is longer than {MAX_TEXT:,} characters.")
    return text.removesuffix(".0") if isinstance(value, float) else tidy(storable(text))


def _require_types(changes: Sequence[Change], indices: Sequence[int]) -> None:
    faults = []
    for column, wanted in (("available", "true or false"), ("price", "a number")):
        if at := [at for at, change in enumerate(changes) if change.column == column]:
            cells = pa.chunked_array([[changes[each].value for each in at]], pa.string())
            values = availability(cells) if column == "available" else clean_numbers(cells)
            faults += [(at[bad], wanted) for bad in np.flatnonzero(np.isnan(values) & ~is_missing(cells))[:1]]
    if faults:
        first, wanted = min(faults)
        _, column, value = changes[first]
        raise InputError(f"items.{indices[first]}.{column}: {value!r:.60} is not {wanted}.")

"""Reads the optional fields of events from a file's cells, except ratings, which `roles` reads.

A column that was taken for its name alone is left out if its contents disagree, and never stops a run.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.event_fields import OPTIONAL_FIELDS
from pipeline.config.reading import Columns
from pipeline.data import column_types
from pipeline.data.attributes import context_text
from pipeline.data.cells import Cells
from pipeline.data.cleaning import Ids, clean_ids, clean_numbers, is_missing
from pipeline.data.columns import DETAILS
from pipeline.data.ids import NULL_MARKS, NULL_WORDS
from pipeline.data.inference import inferred_type
from pipeline.data.log import Array, Coded, Column, Vocabulary, is_all_blank
from pipeline.data.names import looks_like_date, plain
from pipeline.errors import InputError

_MAX_TYPES = 200
_MAX_POSITION = 10_000


@dataclass
class Details:
    """The optional fields that were read, and what was wrong with their columns."""

    fields: dict[str, Column] = field(default_factory=dict)
    faults: dict[str, Array] = field(default_factory=dict)  # only of columns that a setting names
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def texts(self, name: str) -> Coded | None:
        """Return the column of a field that holds text, if it was read."""
        return column if isinstance(column := self.fields.get(name), Coded) else None


def read_details(cells: Cells, users: Ids, items: Ids, chosen: Columns) -> Details:
    """Read each optional field that has a column among the cells."""
    details = Details()
    for role in (role for role in DETAILS if role in cells.text):
        column, faults, doubt = _READERS[OPTIONAL_FIELDS[role].kind](role, cells.text[role])
        name, is_chosen = cells.columns[role], bool(getattr(chosen, role))
        if role in _DOUBTS and isinstance(column, Coded):
            doubt = _DOUBTS[role](column, users, items, name)
        elif role in _DOUBTS_OF_NUMBERS and isinstance(column, np.ndarray):
            doubt = doubt or _DOUBTS_OF_NUMBERS[role](column, details, items, name)
        if doubt and not is_chosen:
            details.left_out.append(role)
            details.notes.append(f"Left out {name!r} as the {role}: {doubt}. To use it, set columns.{role}.")
            continue
        if not is_all_blank(column):
            details.fields[role] = column
        for why, rows in faults.items():
            if is_chosen:
                details.faults[why] = rows
            elif rows.any():
                details.notes.append(f"{np.count_nonzero(rows):,} row(s) are kept with no {role}: {why}")
    return details


# A field's values, the rows that cannot be read by their reason, and why the column may hold something else.
_Read = tuple[Column, dict[str, Array], str | None]


def _read_numbers(role: str, text: pa.ChunkedArray) -> _Read:
    # Accounts write a return as (2) or 2-.
    text = pc.replace_substring_regex(text, r"^\s*(?:\((.+)\)|(.+)-)\s*$", r"-\1\2")
    text = pc.replace_substring_regex(text, r"(\d)['\pZ](\d{3})", r"\1\2")
    numbers, given = clean_numbers(text), ~is_missing(text)
    if role == "value" and (given & np.isnan(numbers)).any():
        numbers = np.where(np.isnan(numbers), _amounts(text), numbers)
    unread = given & np.isnan(numbers)
    doubt = "it does not hold numbers" if unread.sum() > 0.1 * given.sum() else None
    return numbers, {f"the {role} is not a number": unread}, doubt


def _amounts(text: pa.ChunkedArray) -> Array:
    """Return cells such as `$1,219.50` as numbers, as a catalogue's prices are read, or else NaN."""
    prices = column_types.Column(text, inferred_type("price", text))
    if prices.type.kind != column_types.MONEY:
        return np.full(len(text), np.nan)
    return np.asarray(np.array(prices.values, float)[prices.codes])


def _read_ids(role: str, text: pa.ChunkedArray) -> _Read:
    ids = clean_ids(text)
    return _blanked(ids), {f"the {role} id {why}": rows for why, rows in ids.faults.items()}, None


def _read_labels(role: str, text: pa.ChunkedArray) -> _Read:
    return _blanked(clean_ids(pc.utf8_lower(text))), {}, None


def _read_objects(role: str, text: pa.ChunkedArray) -> _Read:
    cells, codes = column_types.distinct_cells(text)
    texts, is_unread = [""] * len(cells), np.zeros(len(cells), bool)
    for at in np.flatnonzero(~is_missing(pa.chunked_array([cells]))):
        try:
            texts[at] = context_text(cells[at].as_py())
        except InputError:
            is_unread[at] = True
    objects = Coded.of(texts)
    faults = {f"the {role} is not a JSON object of plain values": is_unread[codes]}
    return Coded(objects.vocabulary, objects.codes[codes]), faults, None


def has_text(column: Coded) -> Array:
    """Tell for each row whether it is not blank."""
    return np.asarray((column.vocabulary.ids != "")[column.codes])


def _blanked(ids: Ids) -> Coded:
    """Return the ids, with the empty text in each row that has no usable one."""
    unusable = np.zeros(len(ids.vocabulary), bool)
    unusable[ids.codes[np.logical_or.reduce([ids.blank, *ids.faults.values()])]] = True
    lower = pc.ascii_lower(pa.array(ids.vocabulary.ids, pa.string()))
    unusable |= np.asarray(pc.is_in(lower, pc.ascii_lower(pa.array([*NULL_MARKS, *NULL_WORDS]))))
    if not unusable.any():
        return Coded(ids.vocabulary, ids.codes)
    vocabulary, merged = Vocabulary.encode(np.where(unusable, "", ids.vocabulary.ids))
    return Coded(vocabulary, merged[ids.codes])


def _doubt_of_types(types: Coded, users: Ids, items: Ids, name: str) -> str | None:
    count = len(types.vocabulary)
    if count > min(_MAX_TYPES, max(20, len(types.codes) // 2)):
        return f"it has {count:,} different values"
    if any(map(looks_like_date, types.vocabulary.ids)):
        return "it holds dates"
    if plain(name) == "type" and not _mixed(items.codes, types.codes).any():
        return "each item has only one, so it describes the items"
    return None


def _doubt_of_baskets(baskets: Coded, users: Ids, items: Ids, name: str) -> str | None:
    rows = has_text(baskets) & ~users.blank
    if name != "basket" and rows.any() and _mixed(baskets.codes[rows], users.codes[rows]).mean() > 0.2:
        return "different users share its values"
    return None


def _doubt_of_lists(lists: Coded, users: Ids, items: Ids, name: str) -> str | None:
    rows = has_text(lists)
    if plain(name) in ("list", "listid") or not rows.any():
        return None
    return None if _mixed(lists.codes[rows], items.codes[rows]).any() else "no two items share a value"


def _doubt_of_positions(positions: Array, details: Details, items: Ids, name: str) -> str | None:
    rows = ~np.isnan(positions)
    given = positions[rows]
    if not rows.any():
        return None
    if np.mean((given % 1 != 0) | (given < 0) | (given > _MAX_POSITION)) > 0.1:
        return "its numbers are no places in a list"
    if plain(name) == "position":
        return None
    if "list" not in details.fields and plain(name) in ("rank", "slot"):
        return "the log has no lists"
    is_repeated = rows.sum() >= 5 * len(np.unique(items.codes[rows]))
    if is_repeated and not _mixed(items.codes[rows], given).any():
        return "each item has only one, so it describes the items"
    return None


def _doubt_of_values(values: Array, details: Details, items: Ids, name: str) -> str | None:
    is_on_a_scale = np.isin(values, np.arange(-1, 10.5, 0.5)).all()
    return "it looks like ratings or counts" if plain(name) == "value" and is_on_a_scale else None


def _mixed(groups: Array, values: Array) -> Array:
    """Tell for each row whether its group holds more than one value."""
    one = np.zeros(groups.max() + 1, values.dtype)
    one[groups] = values
    return np.asarray((np.bincount(groups, values != one[groups]) > 0)[groups])


_READERS = {"number": _read_numbers, "id": _read_ids, "label": _read_labels, "object": _read_objects}
# These say why a column of text whose name fits a field may hold something else, or return None.
_DOUBTS: dict[str, Callable[[Coded, Ids, Ids, str], str | None]] = {
    "event": _doubt_of_types,
    "basket": _doubt_of_baskets,
    "list": _doubt_of_lists,
}
_DOUBTS_OF_NUMBERS = {"position": _doubt_of_positions, "value": _doubt_of_values}

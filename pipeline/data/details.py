"""Reads the optional fields of events from a file's cells, except ratings, which `roles` reads.

A column that was taken for its name alone is left out if its contents disagree, and never stops a run.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.event_fields import OPTIONAL_FIELDS
from pipeline.config.reading import Columns
from pipeline.data import column_types
from pipeline.data.attributes import context_text
from pipeline.data.cells import Cells
from pipeline.data.chunks import Chunks
from pipeline.data.cleaning import Ids, are_whole_floats, clean_ids, clean_numbers, is_missing
from pipeline.data.columns import DETAILS
from pipeline.data.ids import FAULTS, NULL_MARKS, NULL_WORDS, TOO_LONG
from pipeline.data.inference import inferred_type
from pipeline.data.log import Array, Coded, Column, Vocabulary, is_all_blank
from pipeline.data.names import looks_like_date, plain
from pipeline.data.roles import IdColumn
from pipeline.data.spill import Spill
from pipeline.data.tallies import MOST_KEPT, Groups, hashes, row_hashes, sampled
from pipeline.errors import InputError

_MAX_TYPES = 200
_MAX_POSITION = 10_000


class _Read(NamedTuple):
    """A field's values in one chunk, and the rows that cannot be read, by their reason."""

    column: Column
    faults: dict[str, Array]


@dataclass
class Details:
    """The optional fields that were read, and what was wrong with their columns."""

    fields: list[str] = field(default_factory=list)  # those in which some row has a value
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    chunks: dict[str, Spill[_Read]] = field(default_factory=dict)
    chosen: list[str] = field(default_factory=list)  # those whose column a setting names

    def chunk(self, at: int) -> tuple[dict[str, Column], dict[str, Array]]:
        """Return one chunk's fields, and its faults in the columns that a setting names."""
        read = {role: chunks[at] for role, chunks in self.chunks.items()}
        faults = {why: rows for role in self.chosen for why, rows in read[role].faults.items()}
        return {role: read[role].column for role in self.fields}, faults

    def texts(self, role: str) -> Iterator[Coded]:
        """Yield each chunk's column of a field that holds text."""
        return (cast(Coded, read.column) for read in self.chunks[role])

    def numbers(self, role: str) -> Iterator[Array]:
        """Yield each chunk's column of a field that holds numbers."""
        return (cast(Array, read.column) for read in self.chunks[role])


def read_details(cells: Cells, users: IdColumn, items: IdColumn, chosen: Columns) -> Details:
    """Read each optional field that has a column among the cells."""
    details = Details()
    for role in (role for role in DETAILS if role in cells.columns):
        name, kind = cells.columns[role], OPTIONAL_FIELDS[role].kind
        chunks, faults, has_values = Spill[_Read](), Counter[str](), False
        for read in _READERS[kind](role, cells.chunks):
            chunks.append(read)
            faults.update({why: int(np.count_nonzero(rows)) for why, rows in read.faults.items()})
            has_values = has_values or not is_all_blank(read.column)
        details.chunks[role] = chunks
        if getattr(chosen, role):
            details.chosen.append(role)
        elif doubt := _doubt(role, faults.total(), details, users, items, name):
            del details.chunks[role]
            details.left_out.append(role)
            details.notes.append(f"Left out {name!r} as the {role}: {doubt}. To use it, set columns.{role}.")
            continue
        else:
            details.notes += [
                f"{n:,} row(s) are kept with no {role}: {why}" for why, n in faults.items() if n
            ]
        if has_values:
            details.fields.append(role)
    return details


def _read_numbers(role: str, chunks: Chunks) -> Iterator[_Read]:
    @cache
    def price_type() -> column_types.ColumnType:
        return inferred_type("price", sampled(map(_plainly_signed, chunks.column(role))))

    for text in map(_plainly_signed, chunks.column(role)):
        numbers, given = clean_numbers(text), ~is_missing(text)
        if role == "value" and (given & np.isnan(numbers)).any() and price_type().kind == column_types.MONEY:
            prices = column_types.Column(text, price_type())  # such as $1,219.50
            numbers = np.where(np.isnan(numbers), np.array(prices.values, float)[prices.codes], numbers)
        yield _Read(numbers, {f"the {role} is not a number": given & np.isnan(numbers)})


def _plainly_signed(text: pa.ChunkedArray) -> pa.ChunkedArray:
    # Accounts write a return as (2) or 2-.
    text = pc.replace_substring_regex(text, r"^\s*(?:\((.+)\)|(.+)-)\s*$", r"-\1\2")
    return pc.replace_substring_regex(text, r"(\d)['\pZ](\d{3})", r"\1\2")


def _read_ids(role: str, chunks: Chunks) -> Iterator[_Read]:
    drops_zeros = _drops_zeros(role, chunks)
    for text in chunks.column(role):
        ids, none = clean_ids(text, None, drops_zeros), np.zeros(len(text), bool)
        yield _Read(
            _blanked(ids), {f"the {role} id {why}": ids.faults.get(why, none) for why in (TOO_LONG, *FAULTS)}
        )


def _read_labels(role: str, chunks: Chunks) -> Iterator[_Read]:
    drops_zeros = _drops_zeros(role, chunks)
    for text in chunks.column(role):
        yield _Read(_blanked(clean_ids(pc.utf8_lower(text), None, drops_zeros)), {})


def _drops_zeros(role: str, chunks: Chunks) -> bool:
    dotted = sampled(text.filter(pc.match_substring(text, ".")) for text in chunks.column(role))
    return are_whole_floats(pc.unique(dotted))


def _read_objects(role: str, chunks: Chunks) -> Iterator[_Read]:
    return (_objects(role, text) for text in chunks.column(role))


def _objects(role: str, text: pa.ChunkedArray) -> _Read:
    cells, codes = column_types.distinct_cells(text)
    texts, is_unread = [""] * len(cells), np.zeros(len(cells), bool)
    for at in np.flatnonzero(~is_missing(pa.chunked_array([cells]))):
        try:
            texts[at] = context_text(cells[at].as_py())
        except InputError:
            is_unread[at] = True
    objects = Coded.of(texts)
    faults = {f"the {role} is not a JSON object of plain values": is_unread[codes]}
    return _Read(Coded(objects.vocabulary, objects.codes[codes]), faults)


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


def _doubt(
    role: str, faults: int, details: Details, users: IdColumn, items: IdColumn, name: str
) -> str | None:
    """Return why a column whose name fits a field may hold something else, or None."""
    if faults and not OPTIONAL_FIELDS[role].is_text:
        given = faults + sum(np.count_nonzero(~np.isnan(numbers)) for numbers in details.numbers(role))
        if faults > 0.1 * given:
            return "it does not hold numbers"
    return _DOUBTS[role](details, users, items, name) if role in _DOUBTS else None


def _doubt_of_types(details: Details, users: IdColumn, items: IdColumn, name: str) -> str | None:
    vocabularies = (pa.array(types.vocabulary.ids, pa.large_string()) for types in details.texts("event"))
    labels = pc.unique(sampled(pa.chunked_array([ids]) for ids in vocabularies))
    if len(labels) > min(_MAX_TYPES, max(20, items.rows.sum() // 2)):
        return f"it has {'at least ' * (len(labels) == MOST_KEPT)}{len(labels):,} different values"
    if any(map(looks_like_date, labels.to_pylist())):
        return "it holds dates"
    pairs = (
        (hashes(ids.codes), row_hashes(types))
        for ids, types in zip(items, details.texts("event"), strict=True)
    )
    if plain(name) == "type" and not Groups.of(pairs).is_mixed.any():
        return "each item has only one, so it describes the items"
    return None


def _doubt_of_baskets(details: Details, users: IdColumn, items: IdColumn, name: str) -> str | None:
    if name == "basket":
        return None
    baskets = Groups.of(
        _only(has_text(column) & ~ids.blank, row_hashes(column), ids.codes)
        for column, ids in zip(details.texts("basket"), users, strict=True)
    )
    is_shared = baskets.rows[baskets.is_mixed].sum() > 0.2 * baskets.rows.sum()
    return "different users share its values" if is_shared else None


def _doubt_of_lists(details: Details, users: IdColumn, items: IdColumn, name: str) -> str | None:
    if plain(name) in ("list", "listid"):
        return None
    lists = Groups.of(
        _only(has_text(column), row_hashes(column), ids.codes)
        for column, ids in zip(details.texts("list"), items, strict=True)
    )
    return "no two items share a value" if len(lists.rows) and not lists.is_mixed.any() else None


def _doubt_of_positions(details: Details, users: IdColumn, items: IdColumn, name: str) -> str | None:
    count = odd = 0
    for positions in details.numbers("position"):
        given = positions[~np.isnan(positions)]
        count += len(given)
        odd += int(np.count_nonzero((given % 1 != 0) | (given < 0) | (given > _MAX_POSITION)))
    if odd > 0.1 * count:
        return "its numbers are no places in a list"
    if not count or plain(name) == "position":
        return None
    if "list" not in details.fields and plain(name) in ("rank", "slot"):
        return "the log has no lists"
    placed = Groups.of(
        _only(~np.isnan(positions), hashes(ids.codes), positions)
        for positions, ids in zip(details.numbers("position"), items, strict=True)
    )
    if placed.rows.mean() >= 5 and not placed.is_mixed.any():
        return "each item has only one, so it describes the items"
    return None


def _doubt_of_values(details: Details, users: IdColumn, items: IdColumn, name: str) -> str | None:
    on_a_scale = (np.isin(values, np.arange(-1, 10.5, 0.5)).all() for values in details.numbers("value"))
    return "it looks like ratings or counts" if plain(name) == "value" and all(on_a_scale) else None


def _only(rows: Array, groups: Array, values: Array) -> tuple[Array, Array]:
    return groups[rows], values[rows]


_READERS = {"number": _read_numbers, "id": _read_ids, "label": _read_labels, "object": _read_objects}
_DOUBTS = {
    "event": _doubt_of_types,
    "basket": _doubt_of_baskets,
    "list": _doubt_of_lists,
    "position": _doubt_of_positions,
    "value": _doubt_of_values,
}

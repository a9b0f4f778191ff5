"""An event's optional type, quantity and basket.

A column that was taken for its name alone is left out if its contents disagree, and never stops a run.
"""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.reading import Columns
from pipeline.data.cells import Cells
from pipeline.data.cleaning import Ids, clean_ids, clean_numbers, is_missing
from pipeline.data.ids import NULL_MARKS, NULL_WORDS
from pipeline.data.log import Array, Coded, Vocabulary
from pipeline.data.names import looks_like_date, plain

_MAX_TYPES = 200


@dataclass
class Details:
    event: Coded | None = None
    quantity: Array | None = None
    basket: Coded | None = None
    faults: dict[str, Array] = field(default_factory=dict)  # only of columns that a setting names
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_details(cells: Cells, users: Ids, items: Ids, chosen: Columns) -> Details:
    details = Details()

    def agrees(role: str, doubt: str | None) -> bool:
        if doubt is None or getattr(chosen, role):
            return True
        name = cells.columns[role]
        details.left_out.append(role)
        details.notes.append(f"Left out {name!r} as the {role}: {doubt}. To use it, set columns.{role}.")
        return False

    def unusable(role: str, why: str, rows: Array) -> None:
        if getattr(chosen, role):
            details.faults[why] = rows
        elif rows.any():
            details.notes.append(f"{np.count_nonzero(rows):,} row(s) are kept with no {role}: {why}")

    if "event" in cells.text:
        types = _blanked(clean_ids(pc.utf8_lower(cells.text["event"])))
        if agrees("event", _doubt_of_types(types, items, cells.columns["event"])):
            details.event = types if any(types.vocabulary.ids) else None
    if "quantity" in cells.text:
        # Accounts write a return as (2) or 2-.
        text = pc.replace_substring_regex(cells.text["quantity"], r"^\s*(?:\((.+)\)|(.+)-)\s*$", r"-\1\2")
        text = pc.replace_substring_regex(text, r"(\d)['\pZ](\d{3})", r"\1\2")
        numbers, given = clean_numbers(text), ~is_missing(text)
        unread = given & np.isnan(numbers)
        if agrees("quantity", "it does not hold numbers" if unread.sum() > 0.1 * given.sum() else None):
            details.quantity = None if np.isnan(numbers).all() else numbers
            unusable("quantity", "the quantity is not a number", unread)
    if "basket" in cells.text:
        ids = clean_ids(cells.text["basket"])
        baskets = _blanked(ids)
        if agrees("basket", _doubt_of_baskets(baskets, users, cells.columns["basket"])):
            details.basket = baskets if any(baskets.vocabulary.ids) else None
            for why, rows in ids.faults.items():
                unusable("basket", f"the basket id {why}", rows)
    return details


def has_text(column: Coded) -> Array:
    return np.asarray((column.vocabulary.ids != "")[column.codes])


def _blanked(ids: Ids) -> Coded:
    """With the empty text in each row that has no usable id."""
    unusable = np.zeros(len(ids.vocabulary), bool)
    unusable[ids.codes[np.logical_or.reduce([ids.blank, *ids.faults.values()])]] = True
    lower = pc.ascii_lower(pa.array(ids.vocabulary.ids, pa.string()))
    unusable |= np.asarray(pc.is_in(lower, pc.ascii_lower(pa.array([*NULL_MARKS, *NULL_WORDS]))))
    if not unusable.any():
        return Coded(ids.vocabulary, ids.codes)
    vocabulary, merged = Vocabulary.encode(np.where(unusable, "", ids.vocabulary.ids))
    return Coded(vocabulary, merged[ids.codes])


def _doubt_of_types(types: Coded, items: Ids, name: str) -> str | None:
    count = len(types.vocabulary)
    if count > min(_MAX_TYPES, max(20, len(types.codes) // 2)):
        return f"it has {count:,} different values"
    if any(map(looks_like_date, types.vocabulary.ids)):
        return "it holds dates"
    if plain(name) == "type" and not _mixed(items.codes, types.codes).any():
        return "each item has only one, so it describes the items"
    return None


def _doubt_of_baskets(baskets: Coded, users: Ids, name: str) -> str | None:
    rows = has_text(baskets) & ~users.blank
    if name != "basket" and rows.any() and _mixed(baskets.codes[rows], users.codes[rows]).mean() > 0.2:
        return "different users share its values"
    return None


def _mixed(groups: Array, values: Array) -> Array:
    """Per row, whether its group holds more than one value."""
    one = np.zeros(groups.max() + 1, values.dtype)
    one[groups] = values
    return np.asarray((np.bincount(groups, values != one[groups]) > 0)[groups])

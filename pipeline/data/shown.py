"""Turns the ways in which files record what was shown into one form: an `impression` row for each item.

It works on cells, so the rows that it adds are cleaned and counted like any other.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.reading import NO_COLUMN, DataSettings
from pipeline.data.cells import Cells
from pipeline.data.cleaning import clean_numbers, is_blank, is_missing
from pipeline.data.columns import MARKED_ITEMS
from pipeline.data.log import Array
from pipeline.data.names import plain
from pipeline.data.platforms import says
from pipeline.data.sources.limits import Limits
from pipeline.data.times import matches

IMPRESSION, CLICK = "impression", "click"
# An item that was only shown has none of these.
_OF_ACTIONS = ("rating", "quantity", "value")
_AGREEMENT = 0.8


def with_impressions(cells: Cells, settings: DataSettings) -> Cells:
    """Return the cells, with rows in place of the columns `clicked` and `shown` and of marked item lists."""
    event_setting = dict(settings.columns)["event"] or ""
    if event_setting.lower() == NO_COLUMN:
        return _without(_without(cells, "clicked"), "shown")
    limits = Limits(settings)
    if matches(cells.text["item"][:100], rf"^\s*{MARKED_ITEMS}\s*$").mean() > _AGREEMENT:
        cells = _from_marked_items(cells, limits)
    if "clicked" in cells.text:
        cells = _without(cells, "event") if not event_setting and _has_item_types(cells) else cells
        cells = _from_clicked(cells, limits, is_chosen=bool(dict(settings.columns)["clicked"]))
    return _from_shown(cells, limits) if "shown" in cells.text else cells


def _has_item_types(cells: Cells) -> bool:
    """Tell whether the event column is a bare `type` with one value for each item, as in article or video."""
    if plain(cells.columns.get("event", "")) != "type":
        return False
    pairs = pa.table({role: cells.text[role] for role in ("item", "event")}).group_by(["item", "event"])
    return bool(len(pairs.aggregate([])) == len(pc.unique(cells.text["item"])))


def _from_marked_items(cells: Cells, limits: Limits) -> Cells:
    """Return a row for each item of cells such as `N7-1 N9-0`, with its mark in the column `clicked`."""
    owner, items = _entries(pc.utf8_split_whitespace(pc.utf8_trim_whitespace(cells.text["item"])))
    cells = _taken(cells, owner, limits)
    marks = pc.if_else(matches(items, "-[01]$"), pc.utf8_slice_codeunits(items, -1), "")
    text = {"item": pc.replace_substring_regex(items, "-[01]$", ""), "clicked": marks}
    return replace(cells, text=cells.text | text, columns=cells.columns | {"clicked": cells.columns["item"]})


def _from_clicked(cells: Cells, limits: Limits, is_chosen: bool) -> Cells:
    """Make each row that says yes or no an impression, and add a click after each that says yes.

    A column that a setting names is never doubted, and may count clicks.
    """
    flags = cells.text["clicked"]
    numbers = clean_numbers(flags)
    yes = (numbers > 0 if is_chosen else numbers == 1) | says(flags, "yes")
    is_shown, has_clicks = ~is_missing(flags), False
    is_odd = is_shown & ~yes & (numbers != 0) & ~says(flags, "no")
    is_flag = np.isnan(numbers[is_odd]).all() and is_odd.sum() <= (1 - _AGREEMENT) * is_shown.sum()
    if "event" in cells.text:
        types = pc.utf8_lower(cells.text["event"])
        is_shown &= is_blank(types) | matches(types, IMPRESSION)
        has_clicks = bool(matches(types, CLICK).any())
    doubt = _doubt_of_ignored(cells, is_shown & ~yes) if is_flag else "it holds more than yes and no"
    if doubt and not is_chosen:
        return _without(cells, "clicked", doubt)

    gets_click = is_shown & yes & (not has_clicks)
    owner = np.repeat(np.arange(len(cells)), 1 + (gets_click & ~_is_malformed(cells)))
    is_click = np.diff(owner, prepend=-1) == 0
    note = f"Took {is_shown.sum():,} rows as impressions, and added a click for {is_click.sum():,} of them."
    if odd := np.count_nonzero(is_odd & is_shown):
        note += f" {odd:,} row(s) say neither yes nor no, and count as not clicked."
    cells = _typed(_taken(cells, owner, limits), is_click, CLICK)
    return _as_impressions(cells, is_shown[owner] & ~is_click, "clicked", note)


def _doubt_of_ignored(cells: Cells, rows: Array) -> str | None:
    """Return why these rows may not be of items that were shown and not clicked, or None."""
    if not rows.any():
        return "no row is of an item that was shown and not clicked"
    for role in (role for role in _OF_ACTIONS if role in cells.text):
        if np.mean(np.nan_to_num(clean_numbers(cells.text[role]))[rows] != 0) > 1 - _AGREEMENT:
            return f"rows that were not clicked have a {role}"
    return None


def _from_shown(cells: Cells, limits: Limits) -> Cells:
    """Add an impression for each item of cells such as `7|9|12`, which list what was shown with a row."""
    cell = pc.replace_substring_regex(cells.text["shown"], r"""^\s*\[|\]\s*$|["']""", "")
    separator = next((sign for sign in (r"\|", ",", ";") if matches(cell, sign).any()), r"\s+")
    owner, items = _entries(pc.split_pattern_regex(cell, separator))
    items = pc.utf8_trim_whitespace(items)
    kept = ~(is_missing(cell) | _is_malformed(cells))[owner] & ~is_blank(items)
    owner, items = owner[kept], items.filter(kept)
    holders = owner[np.asarray(pc.equal(items, pc.utf8_trim_whitespace(cells.text["item"]).take(owner)))]
    lists = len(np.unique(owner))
    if len(owner) == lists or len(np.unique(holders)) < _AGREEMENT * lists:
        return _without(cells, "shown", "its cells are no lists that hold their rows' items")

    rows = np.concatenate([np.arange(len(cells)), owner])
    order = np.argsort(rows, kind="stable")
    is_added, item = order >= len(cells), pa.chunked_array([*cells.text["item"].chunks, *items.chunks])
    cells = _taken(cells, rows[order], limits)
    # The row's position is that of its own item, and the order in a cell need not be the order shown.
    text = _blanked(cells.text, is_added, ("position",)) | {"item": item.take(order)}
    note = f"Added {len(owner):,} impressions for the items that {cells.columns['shown']!r} lists."
    return _as_impressions(replace(cells, text=text), is_added, "shown", note)


def _entries(lists: pa.ChunkedArray) -> tuple[Array, pa.ChunkedArray]:
    """Return the row of each entry of these lists, and the entries."""
    lengths = np.asarray(pc.list_value_length(lists))
    return np.repeat(np.arange(len(lists)), lengths), pc.list_flatten(lists)


def _taken(cells: Cells, rows: Array, limits: Limits) -> Cells:
    """Return these rows, which rise and hold every row at least once."""
    limits.check_rows(f"{cells.source} with its impressions", len(rows))
    malformed = {at: cells.malformed[rows[at]] for at in np.flatnonzero(_is_malformed(cells)[rows]).tolist()}
    return replace(
        cells,
        text={role: column.take(rows) for role, column in cells.text.items()},
        row=cells.row[rows],
        file_ends=np.searchsorted(rows, cells.file_ends),
        malformed=malformed,
    )


def _is_malformed(cells: Cells) -> Array:
    return np.isin(np.arange(len(cells)), list(cells.malformed))


def _typed(cells: Cells, rows: Array, name: str) -> Cells:
    blank = pa.chunked_array([pa.repeat(pa.scalar("", pa.large_string()), len(cells))])
    return replace(cells, text=cells.text | {"event": pc.if_else(rows, name, cells.text.get("event", blank))})


def _as_impressions(cells: Cells, rows: Array, role: str, note: str) -> Cells:
    """Make these rows impressions. Their type stands for the role's column, if the file has no other."""
    cells = _typed(cells, rows, IMPRESSION)
    return replace(
        cells,
        text=_blanked({name: text for name, text in cells.text.items() if name != role}, rows, _OF_ACTIONS),
        columns=cells.columns | {"event": cells.columns.get("event", cells.columns[role])},
        notes=[f"{note} To read the rows as they are, set columns.event=none.", *cells.notes],
    )


def _blanked(
    text: dict[str, pa.ChunkedArray], rows: Array, roles: tuple[str, ...]
) -> dict[str, pa.ChunkedArray]:
    return text | {role: pc.if_else(rows, "", text[role]) for role in roles if role in text}


def _without(cells: Cells, role: str, doubt: str | None = None) -> Cells:
    if role not in cells.text:
        return cells
    name = cells.columns[role]
    return replace(
        cells,
        text={other: text for other, text in cells.text.items() if other != role},
        columns={other: taken for other, taken in cells.columns.items() if other != role},
        unused=[*cells.unused, name],
        notes=[*cells.notes, *[f"Took no impressions from {name!r}: {doubt}."] * bool(doubt)],
    )

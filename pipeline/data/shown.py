"""Turns the ways in which files record what was shown into one form: an `impression` row for each item.

It works on cells, so the rows that it adds are cleaned and counted like any other.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.reading import NO_COLUMN, DataSettings
from pipeline.data.cells import Cells
from pipeline.data.chunks import Chunk, Texts, blanks
from pipeline.data.cleaning import clean_numbers, is_blank, is_missing
from pipeline.data.columns import MARKED_ITEMS
from pipeline.data.log import Array, Coded
from pipeline.data.names import plain
from pipeline.data.platforms import says
from pipeline.data.sources.limits import Limits
from pipeline.data.spill import Spill
from pipeline.data.tallies import Groups, row_hashes
from pipeline.data.times import matches

IMPRESSION, CLICK = "impression", "click"
# An item that was only shown has none of these.
_OF_ACTIONS = ("rating", "quantity", "value")
_AGREEMENT = 0.8
_FIRST_ROWS = 100  # that tell whether items are marked lists


def with_impressions(cells: Cells, settings: DataSettings) -> Cells:
    """Return the cells, with rows in place of the columns `clicked` and `shown` and of marked item lists."""
    event_setting = dict(settings.columns)["event"] or ""
    if event_setting.lower() == NO_COLUMN:
        return _without(_without(cells, "clicked"), "shown")
    if matches(_first_items(cells), rf"^\s*{MARKED_ITEMS}\s*$").mean() > _AGREEMENT:
        cells = _expanded(cells, map(_from_marked_items, cells), settings)
        cells = replace(cells, columns=cells.columns | {"clicked": cells.columns["item"]})
    if "clicked" in cells.columns:
        cells = _without(cells, "event") if not event_setting and _has_item_types(cells) else cells
        cells = _from_clicked(cells, settings)
    return _from_shown(cells, settings) if "shown" in cells.columns else cells


def _first_items(cells: Cells) -> pa.ChunkedArray:
    first = blanks(0)
    for items in cells.chunks.column("item"):
        first = pa.chunked_array([*first.chunks, *items.chunks])[:_FIRST_ROWS]
        if len(first) == _FIRST_ROWS:
            break
    return first


def _has_item_types(cells: Cells) -> bool:
    """Tell whether the event column is a bare `type` with one value for each item, as in article or video."""
    if plain(cells.columns.get("event", "")) != "type":
        return False
    items, types = (
        (row_hashes(Coded.of(text.to_pandas())) for text in cells.chunks.column(role))
        for role in ("item", "event")
    )
    return not Groups.of(zip(items, types, strict=True)).is_mixed.any()


def _from_marked_items(chunk: Chunk) -> Chunk:
    """Return a row for each item of cells such as `N7-1 N9-0`, with its mark in the column `clicked`."""
    owner, items = _entries(pc.utf8_split_whitespace(pc.utf8_trim_whitespace(chunk.text["item"])))
    marks = pc.if_else(matches(items, "-[01]$"), pc.utf8_slice_codeunits(items, -1), "")
    chunk = chunk.take(owner)
    text = {"item": pc.replace_substring_regex(items, "-[01]$", ""), "clicked": marks}
    return replace(chunk, text=chunk.text | text)


class _Flags(NamedTuple):
    """What the column `clicked` says in one chunk."""

    is_shown: Array
    is_clicked: Array  # of those


def _from_clicked(cells: Cells, settings: DataSettings) -> Cells:
    """Make each row that says yes or no an impression, and add a click after each that says yes.

    A column that a setting names is never doubted, and may count clicks.
    """
    is_chosen, counts = bool(dict(settings.columns)["clicked"]), Counter[str]()
    roles = [role for role in ("clicked", "event", *_OF_ACTIONS) if role in cells.columns]
    flags = Spill(_flags(chunk, is_chosen, counts) for chunk in cells.chunks.each(roles))
    if not is_chosen and (doubt := _doubt_of_flags(counts)):
        return _without(cells, "clicked", doubt)

    def with_clicks(chunk: Chunk, flags: _Flags) -> Chunk:
        owner = np.repeat(np.arange(len(chunk)), 1 + (flags.is_clicked & (not counts["click events"])))
        is_click = np.diff(owner, prepend=-1) == 0
        chunk = _typed(chunk.take(owner), is_click, CLICK)
        return _as_impressions(chunk, flags.is_shown[owner] & ~is_click, "clicked")

    rows = _expanded(cells, map(with_clicks, cells, flags), settings)
    clicks = len(rows) - len(cells)
    note = f"Took {counts['shown']:,} rows as impressions, and added a click for {clicks:,} of them."
    if odd := counts["odd and shown"]:
        note += f" {odd:,} row(s) say neither yes nor no, and count as not clicked."
    return _with_event_column(rows, "clicked", note)


def _flags(chunk: Chunk, is_chosen: bool, counts: Counter[str]) -> _Flags:
    """Return the chunk's flags, and add its rows of each kind to `counts`."""
    flags = chunk.text["clicked"]
    numbers = clean_numbers(flags)
    yes = (numbers > 0 if is_chosen else numbers == 1) | says(flags, "yes")
    is_shown = is_given = ~is_missing(flags)
    is_odd = is_given & ~yes & (numbers != 0) & ~says(flags, "no")
    kinds = {"given": is_given, "odd": is_odd, "odd numbers": is_odd & ~np.isnan(numbers)}
    if "event" in chunk.text:
        types = pc.utf8_lower(chunk.text["event"])
        is_shown = is_given & (is_blank(types) | matches(types, IMPRESSION))
        kinds["click events"] = matches(types, CLICK)
    kinds |= {"shown": is_shown, "odd and shown": is_odd & is_shown, "ignored": is_shown & ~yes}
    for role in (role for role in _OF_ACTIONS if role in chunk.text):
        kinds[f"ignored with a {role}"] = kinds["ignored"] & (
            np.nan_to_num(clean_numbers(chunk.text[role])) != 0
        )
    counts.update({kind: int(np.count_nonzero(rows)) for kind, rows in kinds.items()})
    return _Flags(is_shown, is_shown & yes & ~chunk.is_malformed)


def _doubt_of_flags(counts: Counter[str]) -> str | None:
    """Return why the column may not say which of the items that were shown were clicked, or None."""
    if counts["odd numbers"] or counts["odd"] > (1 - _AGREEMENT) * counts["given"]:
        return "it holds more than yes and no"
    if not counts["ignored"]:
        return "no row is of an item that was shown and not clicked"
    for role in _OF_ACTIONS:
        if counts[f"ignored with a {role}"] / counts["ignored"] > 1 - _AGREEMENT:
            return f"rows that were not clicked have a {role}"
    return None


def _from_shown(cells: Cells, settings: DataSettings) -> Cells:
    """Add an impression for each item of cells such as `7|9|12`, which list what was shown with a row."""
    found = (
        sign
        for sign in ("|", ",", ";")
        if any(pc.any(pc.match_substring(cell, sign)).as_py() for cell in cells.chunks.column("shown"))
    )
    separator = next(map(re.escape, found), r"\s+")
    entries, added, lists, holders = Spill[tuple[Array, pa.ChunkedArray]](), 0, 0, 0
    for chunk in cells.chunks.each(("item", "shown")):
        owner, items = _shown_entries(chunk, separator)
        is_own = np.asarray(pc.equal(items, pc.utf8_trim_whitespace(chunk.text["item"]).take(owner)), bool)
        entries.append((owner, items))
        added += len(owner)
        lists += len(np.unique(owner))
        holders += len(np.unique(owner[is_own]))
    if added == lists or holders < _AGREEMENT * lists:
        return _without(cells, "shown", "its cells are no lists that hold their rows' items")

    rows = _expanded(
        cells, (_with_entries(chunk, *own) for chunk, own in zip(cells, entries, strict=True)), settings
    )
    note = f"Added {added:,} impressions for the items that {cells.columns['shown']!r} lists."
    return _with_event_column(rows, "shown", note)


def _shown_entries(chunk: Chunk, separator: str) -> tuple[Array, pa.ChunkedArray]:
    cell = pc.replace_substring_regex(chunk.text["shown"], r"""^\s*\[|\]\s*$|["']""", "")
    owner, items = _entries(pc.split_pattern_regex(cell, separator))
    items = pc.utf8_trim_whitespace(items)
    kept = ~(is_missing(cell) | chunk.is_malformed)[owner] & ~is_blank(items)
    return owner[kept], items.filter(kept)


def _with_entries(chunk: Chunk, owner: Array, items: pa.ChunkedArray) -> Chunk:
    rows = np.concatenate([np.arange(len(chunk)), owner])
    order = np.argsort(rows, kind="stable")
    is_added, item = order >= len(chunk), pa.chunked_array([*chunk.text["item"].chunks, *items.chunks])
    others = {role: text for role, text in chunk.text.items() if role not in ("item", "shown")}
    chunk = replace(chunk, text=others).take(rows[order])
    # The row's position is that of its own item, and the order in a cell need not be the order shown.
    text = _blanked(chunk.text, is_added, ("position",)) | {"item": item.take(order)}
    return _as_impressions(replace(chunk, text=text), is_added, "shown")


def _entries(lists: pa.ChunkedArray) -> tuple[Array, pa.ChunkedArray]:
    """Return the row of each entry of these lists, and the entries."""
    lengths = np.asarray(pc.list_value_length(lists))
    return np.repeat(np.arange(len(lists)), lengths), pc.list_flatten(lists)


def _expanded(cells: Cells, chunks: Iterable[Chunk], settings: DataSettings) -> Cells:
    """Return the cells with these rows in place of their own, unless there are too many."""
    limits = Limits(settings)

    def counted(chunk: Chunk) -> Chunk:
        limits.count_rows(f"{cells.source} with its impressions", len(chunk))
        return chunk

    return cells.with_rows(map(counted, chunks))


def _typed(chunk: Chunk, rows: Array, name: str) -> Chunk:
    types = pc.if_else(rows, name, chunk.text.get("event", blanks(len(chunk))))
    return replace(chunk, text=chunk.text | {"event": types})


def _as_impressions(chunk: Chunk, rows: Array, role: str) -> Chunk:
    """Make these rows impressions, and drop the role's column."""
    text = {name: text for name, text in _typed(chunk, rows, IMPRESSION).text.items() if name != role}
    return replace(chunk, text=_blanked(text, rows, _OF_ACTIONS))


def _with_event_column(cells: Cells, role: str, note: str) -> Cells:
    """Note that the role's column became rows. It stands for their type, if the file has no other."""
    columns = cells.columns | {"event": cells.columns.get("event", cells.columns[role])}
    notes = [f"{note} To read the rows as they are, set columns.event=none.", *cells.notes]
    return replace(cells, columns=columns, spent=(*cells.spent, role), notes=notes)


def _blanked(text: Texts, rows: Array, roles: tuple[str, ...]) -> Texts:
    return text | {role: pc.if_else(rows, "", text[role]) for role in roles if role in text}


def _without(cells: Cells, role: str, doubt: str | None = None) -> Cells:
    if role not in cells.columns:
        return cells
    name = cells.columns[role]
    return replace(
        cells,
        columns={other: taken for other, taken in cells.columns.items() if other != role},
        unused=[*cells.unused, name],
        notes=[*cells.notes, *[f"Took no impressions from {name!r}: {doubt}."] * bool(doubt)],
    )

"""Reads users, items, times and ratings from a log's cells, and finds the rows that lack them."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pipeline.config.reading import DataSettings
from pipeline.data.cells import Cells
from pipeline.data.cleaning import Ids, clean_ids, clean_numbers, is_blank, is_missing
from pipeline.data.columns import setting_line
from pipeline.data.details import Details, has_text
from pipeline.data.ids import GUEST_WORDS, MISSING_WORDS, as_ids
from pipeline.data.log import Array, Coded, Vocabulary
from pipeline.data.missing import missing_ids
from pipeline.data.names import NAMES, by_sureness
from pipeline.data.times import matches, parse_times
from pipeline.errors import InputError

# For each role: the setting that names its ids for none, and the words that may be such ids.
_NO_IDS = {"user": ("guest_ids", GUEST_WORDS), "item": ("no_item_ids", MISSING_WORDS)}


def read_user_ids(cells: Cells, settings: DataSettings, known: Vocabulary | None, notes: list[str]) -> Ids:
    """Return the users, with blanks for the ids that stand for no user."""
    users = clean_ids(cells.text["user"], known)
    blank = users.blank | _standing_for_none("user", users, settings, known, notes)
    if blank.mean() > 0.1 and (others := by_sureness(NAMES["user"], cells.unused)):
        other = setting_line("user", cells.unused[others[0][0]])
        notes.append(f"{blank.mean():.0%} of the rows have no user. If another column has theirs: {other}")
    return replace(users, blank=blank)


def read_item_ids(cells: Cells, settings: DataSettings, known: Vocabulary | None, notes: list[str]) -> Ids:
    """Return the items, with blanks for the ids that stand for no item."""
    items = clean_ids(cells.text["item"], known)
    if known is None and _are_lists(items.vocabulary.ids[:: len(items.vocabulary) // 1000 + 1]):
        raise InputError(
            f"In {cells.source}, each cell of {cells.columns['item']!r} is a list of ids, and not one item. "
            "Give each item a row of its own, or check columns.item."
        )
    return replace(items, blank=items.blank | _standing_for_none("item", items, settings, known, notes))


def _are_lists(cells: Iterable[str]) -> bool:
    """Tell whether most cells hold several codes, which come first in some cells and later in others.

    In an id with several parts, such as a style and a size, each part keeps its place.
    """
    split = [re.split(r"[\s,;|]+", cell) for cell in cells]
    lists = [parts for parts in split if len(parts) > 1 and all(re.search(r"\d", part) for part in parts)]
    if 2 * len(lists) <= len(split) or max(map(len, lists)) < 3:
        return False
    first, later = {parts[0] for parts in lists}, {part for parts in lists for part in parts[1:]}
    # Parts that are plain numbers coincide by chance, unless their count varies too.
    is_telling = len(set(map(len, lists))) > 1 or not all(map(str.isdecimal, first))
    # A mark such as -1 for a click may follow each id.
    first, later = ({re.sub("-[01]$", "", part) for part in parts} for parts in (first, later))
    return is_telling and 2 * len(first & later) > len(first)


def _standing_for_none(
    role: str, ids: Ids, settings: DataSettings, known: Vocabulary | None, notes: list[str]
) -> Array:
    """Return which rows have an id that stands for none, by the role's setting or else by the column."""
    setting, words = _NO_IDS[role]
    if given := getattr(settings, setting):
        return np.isin(ids.codes, ids.vocabulary.lookup(as_ids(() if given == ("none",) else given)))
    # A few fresh events cannot show which words stand out, and the log has settled the ids that it holds.
    found = missing_ids(ids, words if known is None else ())
    found = found[[known is None or text not in known for text in ids.vocabulary.ids[found]]]
    for code in found:
        text, rows = ids.vocabulary.ids[code], np.count_nonzero(ids.codes == code)
        notes.append(
            f"Took the {role} {text!r}, with {rows:,} rows, to mean no {role}. "
            f"If it is one, set {setting}=none."
        )
    return np.isin(ids.codes, found)


def read_times(cells: Cells, settings: DataSettings, notes: list[str]) -> Array:
    if re.search(r"(^|[\W_])(?i:utc|gmt)|(?i:utc|gmt)\W*$", cells.columns["timestamp"]):
        settings = settings.model_copy(update={"timezone": "UTC"})
    times, spelling = parse_times(cells.text["timestamp"], settings)
    zone = "" if spelling.startswith("Unix") else f", in {settings.timezone} unless they name a zone"
    notes.append(f"Times: read as {spelling}{zone}")
    return times


def read_ratings(cells: Cells, settings: DataSettings, notes: list[str]) -> tuple[Array | None, Array]:
    """Return the ratings, with NaN where a row has none, and the rows whose rating cannot be read."""
    if "rating" not in cells.text:
        others = ", ".join(repr(name[:40]) for name in cells.unused[:12])
        notes.append(
            "Ratings: none." + (f" If one of {others} holds them, set columns.rating." * bool(others))
        )
        return None, np.zeros(len(cells), bool)
    ratings, unrated = clean_numbers(cells.text["rating"]), is_missing(cells.text["rating"])
    unread, zeros = np.isnan(ratings) & ~unrated, np.count_nonzero(ratings == 0)
    # On a scale that starts at 0, its lowest step is about as rare as the next.
    if zeros >= max(0.05 * len(cells), 10) and not settings.rating_scale and np.nanmin(ratings) == 0:
        top = np.nanmax(ratings)
        if top >= 4 and zeros > 3 * np.count_nonzero((ratings > 0) & (ratings <= max(1, top / 10))):
            unrated |= ratings == 0
            ratings[unrated] = np.nan
            notes.append(
                f"Took {zeros:,} ratings of 0 to mean not rated. If not, set rating_scale=0,{top:g}."
            )
    if unrated.any():
        notes.append(f"Ratings: {np.count_nonzero(unrated):,} of {len(cells):,} rows have none")
    return (None if np.isnan(ratings).all() else ratings), unread


def itemless(cells: Cells, items: Ids, details: Details) -> Array:
    """Return the rows that say that they have no item, or whose type never has one, as with a search."""
    if not items.blank.any():
        return items.blank
    rows = ~is_blank(cells.text["item"]) & ~matches(cells.text["item"], r"\\N")
    if types := details.texts("event"):
        rows |= has_text(types) & ~np.isin(types.codes, types.codes[~items.blank])
    return np.asarray(items.blank & rows)


def with_guests(
    users: Ids, basket: Coded | None, faults: Iterable[Array], ratings: Array | None
) -> tuple[Coded, Array]:
    """Return each row's user, and which rows are kept as a guest's. A row with any fault is not."""
    if basket is None or not users.blank.any():
        return Coded(users.vocabulary, users.codes), np.zeros(len(users.codes), bool)
    is_guest = users.blank & has_text(basket)
    for rows in faults:
        is_guest &= ~rows
    if ratings is not None and len(usual := ratings[~users.blank & ~np.isnan(ratings)]):
        is_guest &= ~((ratings < usual.min()) | (ratings > usual.max()))
    return Coded(users.vocabulary, users.codes).with_guests(is_guest, basket), is_guest

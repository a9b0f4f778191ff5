"""What a log's cells say for each role, and which rows have no user, item or rating."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pipeline.config.reading import DataSettings
from pipeline.data.cells import Cells
from pipeline.data.cleaning import Ids, clean_ids, clean_numbers, is_blank, is_missing
from pipeline.data.columns import setting_line
from pipeline.data.details import Details, has_text
from pipeline.data.ids import GUEST_WORDS, as_ids
from pipeline.data.log import Array, Coded, Vocabulary
from pipeline.data.names import NAMES, by_sureness
from pipeline.data.times import matches, parse_times


def read_user_ids(cells: Cells, settings: DataSettings, known: Vocabulary | None, notes: list[str]) -> Ids:
    """With the ids that stand for no user as blanks."""
    users = clean_ids(cells.text["user"], known)
    guests = users.vocabulary.lookup(as_ids(settings.guest_ids))
    counts = np.bincount(users.codes[~users.blank], minlength=len(users.vocabulary))
    busiest = users.vocabulary.ids[counts.argmax()]
    if not settings.guest_ids and known is None and busiest.lower() in GUEST_WORDS and len(counts) >= 10:
        second, most = np.partition(counts, -2)[-2:]
        if most >= max(4 * second, 20):
            guests = np.array([counts.argmax()])
            notes.append(
                f"Took the user {busiest!r}, with {most:,} rows, to mean no user. "
                "If it is one, set guest_ids=none."
            )
    blank = users.blank | np.isin(users.codes, guests)
    if blank.mean() > 0.1 and (others := by_sureness(NAMES["user"], cells.unused)):
        other = setting_line("user", cells.unused[others[0][0]])
        notes.append(f"{blank.mean():.0%} of the rows have no user. If another column has theirs: {other}")
    return replace(users, blank=blank)


def read_times(cells: Cells, settings: DataSettings, notes: list[str]) -> Array:
    if re.search(r"(^|[\W_])(?i:utc|gmt)|(?i:utc|gmt)\W*$", cells.columns["timestamp"]):
        settings = settings.model_copy(update={"timezone": "UTC"})
    times, spelling = parse_times(cells.text["timestamp"], settings)
    zone = "" if spelling.startswith("Unix") else f", in {settings.timezone} unless they name a zone"
    notes.append(f"Times: read as {spelling}{zone}")
    return times


def read_ratings(cells: Cells, settings: DataSettings, notes: list[str]) -> tuple[Array | None, Array]:
    """The ratings, with NaN where a row has none, and the rows whose rating cannot be read."""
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
    """Rows that say that they have no item, and those of a type that never has one, such as a search."""
    if not items.blank.any():
        return items.blank
    rows = ~is_blank(cells.text["item"]) & ~matches(cells.text["item"], r"\\N")
    if types := details.event:
        rows |= has_text(types) & ~np.isin(types.codes, types.codes[~items.blank])
    return np.asarray(items.blank & rows)


def with_guests(
    users: Ids, basket: Coded | None, faults: Iterable[Array], ratings: Array | None
) -> tuple[Coded, Array]:
    """Each row's user, and the rows kept as a guest's. One with any fault stays a row with no user."""
    if basket is None or not users.blank.any():
        return Coded(users.vocabulary, users.codes), np.zeros(len(users.codes), bool)
    is_guest = users.blank & has_text(basket)
    for rows in faults:
        is_guest &= ~rows
    if ratings is not None and len(usual := ratings[~users.blank & ~np.isnan(ratings)]):
        is_guest &= ~((ratings < usual.min()) | (ratings > usual.max()))
    return Coded(users.vocabulary, users.codes).with_guests(is_guest, basket), is_guest

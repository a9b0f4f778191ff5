"""Reads users, items, times and ratings from a log's cells. Each column is understood as a whole."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.config.reading import DataSettings
from pipeline.data.cells import Cells
from pipeline.data.cleaning import Ids, clean_distinct_ids, clean_numbers, is_missing
from pipeline.data.columns import setting_line
from pipeline.data.ids import GUEST_WORDS, MISSING_WORDS, as_ids
from pipeline.data.log import Array, Vocabulary
from pipeline.data.missing import missing_ids
from pipeline.data.names import NAMES, by_sureness
from pipeline.data.spill import Spill
from pipeline.data.tallies import encoded
from pipeline.data.times import settled_times, time_candidates
from pipeline.errors import InputError

# For each role: the setting that names its ids for none, and the words that may be such ids.
_NO_IDS = {"user": ("guest_ids", GUEST_WORDS), "item": ("no_item_ids", MISSING_WORDS)}


@dataclass(frozen=True)
class IdColumn:
    """The ids of a whole column. All its chunks share one vocabulary."""

    distinct: Ids  # of each distinct cell
    rows: Array  # how many rows have each of those cells
    places: Spill[Array]  # for each chunk, its rows' places among them

    @classmethod
    def of(cls, columns: Iterable[pa.ChunkedArray], known: Vocabulary | None) -> "IdColumn":
        distinct, places = encoded(columns)
        return cls(clean_distinct_ids(distinct.cells, known), distinct.counts, places)

    def __iter__(self) -> Iterator[Ids]:
        return map(self.distinct.take, self.places)

    @property
    def blanks(self) -> int:
        """The number of rows that have no id."""
        return int(self.rows[self.distinct.blank].sum())


def read_user_ids(
    cells: Cells, settings: DataSettings, known: Vocabulary | None, notes: list[str]
) -> IdColumn:
    """Return the users, with blanks for the ids that stand for no user."""
    users = _with_blanks("user", IdColumn.of(cells.chunks.column("user"), known), settings, known, notes)
    if (share := users.blanks / len(cells)) > 0.1 and (others := by_sureness(NAMES["user"], cells.unused)):
        other = setting_line("user", cells.unused[others[0][0]])
        notes.append(f"{share:.0%} of the rows have no user. If another column has theirs: {other}")
    return users


def read_item_ids(
    cells: Cells, settings: DataSettings, known: Vocabulary | None, notes: list[str]
) -> IdColumn:
    """Return the items, with blanks for the ids that stand for no item."""
    items = IdColumn.of(cells.chunks.column("item"), known)
    ids = items.distinct.vocabulary.ids
    if known is None and _are_lists(ids[:: len(ids) // 1000 + 1]):
        raise InputError(
            f"In {cells.source}, each cell of {cells.columns['item']!r} is a list of ids, and not one item. "
            "Give each item a row of its own, or check columns.item."
        )
    return _with_blanks("item", items, settings, known, notes)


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


def _with_blanks(
    role: str, column: IdColumn, settings: DataSettings, known: Vocabulary | None, notes: list[str]
) -> IdColumn:
    """Make blanks of the ids that stand for none, by the role's setting or else by the column."""
    (setting, words), ids = _NO_IDS[role], column.distinct
    if given := getattr(settings, setting):
        found = ids.vocabulary.lookup(as_ids(() if given == ("none",) else given))
    else:
        # A few fresh events cannot show which words stand out, and the log has settled the ids that it holds.
        found = missing_ids(ids, column.rows, words if known is None else ())
        found = found[[known is None or text not in known for text in ids.vocabulary.ids[found]]]
        for code in found:
            text, rows = ids.vocabulary.ids[code], column.rows[ids.codes == code].sum()
            notes.append(
                f"Took the {role} {text!r}, with {rows:,} rows, to mean no {role}. "
                f"If it is one, set {setting}=none."
            )
    return replace(column, distinct=replace(ids, blank=ids.blank | np.isin(ids.codes, found)))


def read_times(cells: Cells, settings: DataSettings, notes: list[str]) -> Spill[Array]:
    """Return each chunk's times, with UNREADABLE where a row has none."""
    if re.search(r"(^|[\W_])(?i:utc|gmt)|(?i:utc|gmt)\W*$", cells.columns["timestamp"]):
        settings = settings.model_copy(update={"timezone": "UTC"})
    candidates = Spill(time_candidates(column, settings) for column in cells.chunks.column("timestamp"))
    times, spelling = settled_times(candidates, settings)
    zone = "" if spelling.startswith("Unix") else f", in {settings.timezone} unless they name a zone"
    notes.append(f"Times: read as {spelling}{zone}")
    return Spill(times)


class Ratings(NamedTuple):
    """The ratings of one chunk."""

    values: Array  # NaN where a row has none
    is_unread: Array  # where the cell holds something else


def read_ratings(cells: Cells, settings: DataSettings, notes: list[str]) -> Spill[Ratings] | None:
    """Return each chunk's ratings, or None if the source has no such column."""
    if "rating" not in cells.columns:
        others = ", ".join(repr(name[:40]) for name in cells.unused[:12])
        notes.append(
            "Ratings: none." + (f" If one of {others} holds them, set columns.rating." * bool(others))
        )
        return None
    chunks = Spill(map(_ratings, cells.chunks.column("rating")))

    def count(test: Callable[[Array], Array]) -> int:
        return sum(int(np.count_nonzero(test(chunk.values))) for chunk in chunks)

    # On a scale that starts at 0, its lowest step is about as rare as the next.
    if (zeros := count(lambda values: values == 0)) >= max(
        0.05 * len(cells), 10
    ) and not settings.rating_scale:
        low, top = number_range(chunk.values for chunk in chunks)
        if (
            low == 0
            and top >= 4
            and zeros > 3 * count(lambda values: (values > 0) & (values <= max(1, top / 10)))
        ):
            chunks = Spill(
                Ratings(np.where(values == 0, np.nan, values), unread) for values, unread in chunks
            )
            notes.append(
                f"Took {zeros:,} ratings of 0 to mean not rated. If not, set rating_scale=0,{top:g}."
            )
    if unrated := sum(np.count_nonzero(np.isnan(values) & ~is_unread) for values, is_unread in chunks):
        notes.append(f"Ratings: {unrated:,} of {len(cells):,} rows have none")
    return chunks


def _ratings(column: pa.ChunkedArray) -> Ratings:
    values = clean_numbers(column)
    is_unread = np.isnan(values)
    return Ratings(values, is_unread & ~is_missing(column) if is_unread.any() else is_unread)


def number_range(chunks: Iterable[Array]) -> tuple[float, float]:
    """Return the lowest and the highest number. Both are NaN if there is none."""
    low = high = np.nan
    for values in chunks:
        low, high = np.fmin.reduce(values, initial=low), np.fmax.reduce(values, initial=high)
    return float(low), float(high)

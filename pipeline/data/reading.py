"""Reads a source into an event log, and accounts for every row."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.config.reading import DataSettings
from pipeline.data import named, roles
from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.data.cells import Cells, gather
from pipeline.data.chunks import ALL_ROWS
from pipeline.data.columns import EVENTS, LOG
from pipeline.data.described import ROLES, Kept, described, require_chosen
from pipeline.data.details import read_details
from pipeline.data.extent import Extent
from pipeline.data.facts import ReadingFacts, error_with_rows, share_to_allow
from pipeline.data.faults import NO_ITEM, NO_USER, Judge
from pipeline.data.lists import read_catalogue
from pipeline.data.log import Array, Coded, EventLog, iso_time
from pipeline.data.parting import Sorter
from pipeline.data.parts import PART_EVENTS, PartedLog
from pipeline.data.place import Place
from pipeline.data.shown import IMPRESSION, with_impressions
from pipeline.data.sources import Source
from pipeline.data.spill import Spill, spilled
from pipeline.data.times import latest_plausible
from pipeline.data.vectors.models import with_embedding_model
from pipeline.errors import InputError

# A column of such a name may differ between a row and its repeat, as a request's id does after a retry.
_OFTEN_UNRELATED = ("list", "position", "value")
_EXAMPLES = 5
_CURES = {
    "timestamp": "Check columns.timestamp, or give the format with --set time_format=FORMAT.",
    "rating": "Check columns.rating, or ignore ratings with --set columns.rating=none.",
    "user": "Check columns.user.",
    "item": "Check columns.item, and give each item a row of its own.",
}


@dataclass(frozen=True, eq=False)
class Reading:
    """A source's events, and what became of its other rows.

    Those of a large source are on disk until nothing refers to the reading or to its parts.
    """

    parts: PartedLog  # all the events. Each part has the declared rating scale, and none has a catalogue.
    source: str
    columns: dict[str, str]
    # read = kept + repeats + set_aside, and set_aside = rejected + no_user + no_item. Of those kept, `guest`
    # have a basket and no user. `filtered` rows are not read. These last three appear only above zero.
    counts: dict[str, int]
    set_aside: Spill[pd.DataFrame]  # every such row: file, row, reason and its cells. It has a table or more.
    notes: list[str]
    catalogue: Catalogue | None = None  # what the source itself says of its items
    tags: pd.DataFrame | None = None
    posted: Place | None = None  # how far the event store was read, if it is the source

    @cached_property
    def log(self) -> EventLog:
        """All events at once, with the catalogue. A run takes the `parts`."""
        return replace(self.parts.whole(), catalogue=self.catalogue)

    @property
    def rejects(self) -> pd.DataFrame:
        """All rows set aside at once."""
        return pd.concat(self.set_aside, ignore_index=True)

    @cached_property
    def extent(self) -> Extent:
        return Extent.of(self.parts)

    def summary(self) -> list[str]:
        extent, counts, parts = self.extent, self.counts, self.parts.parts
        lines = [
            f"Source: {self.source}",
            "Columns: " + ", ".join(f"{role} = {name!r}" for role, name in self.columns.items()),
            f"Rows: {counts['read']:,} read = {counts['kept']:,} kept + {counts['repeats']:,} repeats"
            f" + {counts['set_aside']:,} set aside",
        ]
        if counts["set_aside"]:
            no_item = f", {counts['no_item']:,} about no item" if "no_item" in counts else ""
            lines.append(
                f"Set aside: {counts['rejected']:,} rejected, {counts['no_user']:,} with no user{no_item}"
            )
        if "filtered" in counts:
            lines.append(f"Left out by where: {counts['filtered']:,} more rows")
        if guests := extent.guests:
            lines.append(f"Guests: {counts['guest']:,} of the rows kept, in {guests:,} baskets with no user")
        lines.append(f"Users: {extent.users:,}; items: {extent.items:,}")
        lines.append(f"Time span: {iso_time(parts[0].first)} to {iso_time(parts[-1].last)}")
        if extent.scale:
            declared = " (declared)" if extent.declared_scale else ""
            lines.append(f"Rating scale: {extent.scale[0]:g} to {extent.scale[1]:g}{declared}")
        return lines + self.notes

    @cached_property
    def facts(self) -> ReadingFacts:
        reasons, examples = _tally(rows[~rows["reason"].isin([NO_USER, NO_ITEM])] for rows in self.set_aside)
        return ReadingFacts(
            source=self.source,
            columns=self.columns,
            counts=self.counts,
            reasons=reasons,
            examples=examples,
            summary=self.summary(),
        )


def read_source(
    source: Source,
    settings: DataSettings,
    downloads: Path | None = None,
    has_catalogue: bool = False,
    most_rows: int | None = None,
) -> Reading:
    """Read every row that can be read. Validation decides whether too many were bad.

    has_catalogue: whether `columns.title` and `columns.category` may name a catalogue's columns instead.
    most_rows: how many rows are worked on at once, and how many events a part may have.
    """
    most_rows = most_rows or PART_EVENTS
    layout = replace(LOG, shared=ROLES if has_catalogue else ())
    if isinstance(source, str) and named.is_named(source):
        if odd := [key for key in ("table", "query", "sheet") if getattr(settings, key)]:
            raise InputError(f"The setting {odd[0]} does not apply to {source}. Remove it, or use where.")
        public = named.fetch(source, settings, downloads)
        cells = replace(gather(public.ratings, layout, public.settings, most_rows), source=source)
        reading = _clean(cells, settings)
        return replace(reading, catalogue=public.titles, tags=public.tags)
    if settings.mirror:
        raise InputError("The setting mirror applies only to a named set, such as movielens:1m. Remove it.")
    reading = _clean(gather(source, layout, settings, most_rows), settings)
    pa.default_memory_pool().release_unused()  # Arrow would keep the cells' memory from the fits.
    return reading


def read_log(source: Source | EventLog, items: Source | None = None, **settings: Any) -> EventLog:
    """Return the log in a file, folder, address, database or DataFrame.

    items: the catalogue, from any such source.
    settings: the data settings.
    """
    parsed = DataSettings.parse(settings)
    log = _read_log(source, parsed, has_catalogue=items is not None)
    if items is not None:
        catalogue = read_catalogue(items, parsed, log.items)
        require_chosen(parsed.columns, log.catalogue, catalogue)
        log = replace(log, catalogue=catalogue.filled_from(log.catalogue))
    if model := parsed.catalogue.embedding_model:
        log = replace(log, catalogue=with_embedding_model(log.catalogue or EMPTY, model))
    return log


def _read_log(source: Source | EventLog, parsed: DataSettings, has_catalogue: bool) -> EventLog:
    if isinstance(source, EventLog):
        if odd := [key for key in ("where", "table", "query", "sheet") if getattr(parsed, key)]:
            raise InputError(f"The setting {odd[0]} does not apply to a log that is read already.")
        return replace(source, declared_scale=parsed.rating_scale) if parsed.rating_scale else source
    reading = read_source(source, parsed, has_catalogue=has_catalogue, most_rows=ALL_ROWS)
    if reading.log.is_guest.all():
        raise InputError(f"No row of {reading.source} has a user. {_CURES['user']}")
    if (share := reading.facts.rejected_share) > parsed.max_rejected_share:
        raise _bad_rows(
            reading, f"Mend them, or leave them out with max_rejected_share={share_to_allow(share)}."
        )
    return _trusted(reading)


def read_events(source: Source, settings: DataSettings, known: EventLog | None = None) -> EventLog | None:
    """Return fresh events for the log `known`, which was read with `settings`, or None if there are none.

    Each event counts for its user's list, so a single bad row is an error.
    """
    cells = gather(source, EVENTS, settings)
    if not len(cells):
        return None
    reading = _clean(cells, settings, known)
    if reading.counts["rejected"]:
        raise _bad_rows(reading, "Mend or remove them.")
    return _trusted(reading)


def _bad_rows(reading: Reading, cure: str) -> InputError:
    facts = reading.facts
    return error_with_rows(f"{facts.bad_rows()} {cure}", facts.examples)


def _trusted(reading: Reading) -> EventLog:
    """Return a log that no validation step will see, after a check of its times."""
    if reading.log.time[-1] > latest_plausible():
        raise InputError(
            f"Times in {reading.source} run into the future, to {iso_time(reading.log.time[-1])}. "
            + _CURES["timestamp"]
        )
    if reading.counts["set_aside"]:
        logging.getLogger(__name__).warning("%s: %s. %s.", reading.source, *reading.summary()[2:4])
    return reading.log


def _clean(cells: Cells, settings: DataSettings, known: EventLog | None = None) -> Reading:
    if not len(cells):
        raise InputError(f"{cells.source} is empty: it has no rows of data. Check the export that wrote it.")
    cells, notes = with_impressions(cells, settings), list[str]()
    users = roles.read_user_ids(cells, settings, None if known is None else known.users, notes)
    items = roles.read_item_ids(cells, settings, None if known is None else known.items, notes)
    details = read_details(cells, users, items, settings.columns)
    cells = replace(cells, unused=[*cells.unused, *(cells.columns[role] for role in details.left_out)])
    times = roles.read_times(cells, settings, notes)
    ratings = roles.read_ratings(cells, settings, notes)

    sorter, kept, set_aside = Sorter(cells.chunks.most), Spill[Kept](), Spill[pd.DataFrame]()
    reasons = Counter[str]()
    for at, judged in enumerate(Judge(cells, users, items, times, ratings, details, settings)):
        good, aside = np.flatnonzero(judged.reason < 0), np.flatnonzero(judged.reason >= 0)
        rejects = cells.describe(aside, at).drop(columns=list(ROLES), errors="ignore")
        rejects.insert(2, "reason", pa.array(judged.reasons).take(judged.reason[aside]).to_pandas())
        set_aside.append(rejects)
        reasons.update({str(why): int(n) for why, n in rejects["reason"].value_counts().items()})
        sorter.add(judged.log, good)
        if cells.columns.keys() & ROLES:
            kept.append(Kept(good, judged.log.item[good], judged.who()[good]))
    if reasons.total() == len(cells):
        raise _nothing_readable(cells.source, set_aside)
    catalogue = described(cells, items.distinct.vocabulary, kept, settings.columns)

    nobody = users.distinct.codes[users.distinct.blank]
    ignored = [name for name in _OFTEN_UNRELATED if not getattr(settings.columns, name)]
    parts = spilled(
        _without_repeats(with_guests(log, np.isin(log.user, nobody)).ordered(), ignored)
        for log in sorter.stretches()
    )
    counts = {
        "read": len(cells),
        "kept": len(parts),
        "repeats": len(cells) - reasons.total() - len(parts),
        "set_aside": reasons.total(),
        "rejected": reasons.total() - reasons[NO_USER] - reasons[NO_ITEM],
        "no_user": reasons[NO_USER],
    }
    guest = sum(int(log.is_guest[log.user].sum()) for log in parts.logs()) if len(nobody) else 0
    counts |= +Counter(no_item=reasons[NO_ITEM], guest=guest, filtered=cells.filtered)
    left_out = [*details.left_out, *(role for role in ROLES if not (catalogue and catalogue.has(role)))]
    columns = {role: name for role, name in cells.columns.items() if role not in left_out}
    notes += details.notes + _file_notes(cells)
    return Reading(parts, cells.source, columns, counts, set_aside, notes, catalogue)


def with_guests(log: EventLog, rows: Array) -> EventLog:
    """Return the log with the guest of its basket as the user of each of these rows."""
    if log.basket is None or not rows.any():
        return log
    user = Coded(log.users, log.user).take(slice(None)).with_guests(rows, log.basket)
    return replace(log, users=user.vocabulary, user=user.codes)


def _without_repeats(log: EventLog, ignored: list[str]) -> EventLog:
    """Return the log with the first of the events that differ only in these fields. Impressions all stay."""
    others = {name: column for name, column in log.fields.items() if name not in ignored}
    if len(others) == len(log.fields):
        return log
    keys = {"time": log.time, "user": log.user, "item": log.item}
    is_as_next = np.logical_and.reduce([key[1:] == key[:-1] for key in keys.values()])
    is_tied = np.append(is_as_next, False) | np.append(False, is_as_next)
    if log.event:
        is_tied &= (log.event.vocabulary.ids != IMPRESSION)[log.event.codes]
    keys |= {name: column.codes if isinstance(column, Coded) else column for name, column in others.items()}
    is_repeat = is_tied.copy()
    is_repeat[is_tied] = pd.DataFrame({name: key[is_tied] for name, key in keys.items()}).duplicated()
    return log.take(~is_repeat) if is_repeat.any() else log


def _file_notes(cells: Cells) -> list[str]:
    notes = [f"Files: {len(cells.files):,}"] if len(cells.files) > 1 else []
    return notes + cells.notes[:10] + (["(and more such notes)"] if len(cells.notes) > 10 else [])


def _tally(tables: Iterable[pd.DataFrame]) -> tuple[dict[str, int], list[dict[str, str]]]:
    """Return the count of each reason, and a few rows that show them."""
    counts, first = Counter[str](), pd.DataFrame()
    for rows in tables:
        counts.update({str(why): int(n) for why, n in rows["reason"].value_counts(sort=False).items()})
        first = pd.concat([first, rows]).groupby("reason", sort=False).head(_EXAMPLES)
    reasons = dict(counts.most_common())
    examples = first.groupby("reason", sort=False).head(max(_EXAMPLES // max(len(reasons), 1), 1))
    return reasons, [{str(k): str(v)[:200] for k, v in row.items()} for row in examples.to_dict("records")]


def _nothing_readable(source: str, rejects: Iterable[pd.DataFrame]) -> InputError:
    reasons, examples = _tally(rejects)
    commonest = next(iter(reasons))
    cure = next(
        (cure for role, cure in _CURES.items() if role in commonest), "Check the separator and quotes."
    )
    counted = "; ".join(f"{why} ({count:,})" for why, count in reasons.items())
    return error_with_rows(f"No row of {source} can be used: {counted}. {cure}", examples)

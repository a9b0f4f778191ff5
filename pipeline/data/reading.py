"""From a source to an event log, with an account of every row."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.config.reading import DataSettings
from pipeline.data import named
from pipeline.data.cells import Cells, gather
from pipeline.data.cleaning import clean_ids, clean_numbers, is_blank
from pipeline.data.columns import EVENTS, LOG
from pipeline.data.facts import ReadingFacts, share_to_allow, show_row
from pipeline.data.log import Array, EventLog, iso_time
from pipeline.data.sources import Source
from pipeline.data.times import UNREADABLE, far_ahead, latest_plausible, parse_times, placeholders
from pipeline.errors import InputError

NO_USER = "no user"
MALFORMED = "the row does not fit the table's columns"
FAR_AHEAD = "the timestamp is over a year after the rest of the log"
FUTURE = "the timestamp is in the future"
PLACEHOLDER = "the timestamp is a placeholder"
_CURES = {
    "timestamp": "Check columns.timestamp, or give the format with --set time_format=FORMAT.",
    "rating": "Check columns.rating, or ignore ratings with --set columns.rating=none.",
    "user": "Check columns.user.",
    "item": "Check columns.item.",
}


@dataclass(frozen=True, eq=False)
class Reading:
    log: EventLog
    source: str
    columns: dict[str, str]
    counts: dict[str, int]  # read = kept + repeats + set_aside, and set_aside = rejected + no_user
    rejects: pd.DataFrame  # every row set aside: file, row, reason and its cells
    notes: list[str]
    titles: dict[str, str] = field(default_factory=dict)
    tags: pd.DataFrame | None = None

    def summary(self) -> list[str]:
        log, counts = self.log, self.counts
        lines = [
            f"Source: {self.source}",
            "Columns: " + ", ".join(f"{role} = {name!r}" for role, name in self.columns.items()),
            f"Rows: {counts['read']:,} read = {counts['kept']:,} kept + {counts['repeats']:,} repeats"
            f" + {counts['set_aside']:,} set aside",
        ]
        if counts["set_aside"]:
            lines.append(f"Set aside: {counts['rejected']:,} rejected, {counts['no_user']:,} with no user")
        lines.append(f"Users: {len(log.users):,}; items: {len(log.items):,}")
        lines.append(f"Time span: {iso_time(log.time[0])} to {iso_time(log.time[-1])}")
        if log.scale:
            declared = " (declared)" if log.declared_scale else ""
            lines.append(f"Rating scale: {log.scale[0]:g} to {log.scale[1]:g}{declared}")
        return lines + self.notes

    @cached_property
    def facts(self) -> ReadingFacts:
        reasons, examples = _tally(self.rejects[self.rejects["reason"] != NO_USER])
        return ReadingFacts(
            source=self.source,
            columns=self.columns,
            counts=self.counts,
            reasons=reasons,
            examples=examples,
            summary=self.summary(),
        )


def read_source(source: Source, settings: DataSettings, downloads: Path | None = None) -> Reading:
    """Reads whatever can be read. Whether too many rows were bad is for validation to say."""
    if isinstance(source, str) and named.is_named(source):
        public = named.fetch(source, settings, downloads)
        cells = replace(gather(public.ratings, LOG, public.settings), source=source)
        return replace(_clean(cells, settings), titles=public.titles, tags=public.tags)
    return _clean(gather(source, LOG, settings), settings)


def read_log(source: Source | EventLog, **settings: Any) -> EventLog:
    """The log in a file, folder, address, database or DataFrame. Keywords are the data settings."""
    parsed = DataSettings.parse(settings)
    if isinstance(source, EventLog):
        return replace(source, declared_scale=parsed.rating_scale) if parsed.rating_scale else source
    return _trusted(read_source(source, parsed), parsed)


def read_events(source: Source, settings: DataSettings) -> EventLog | None:
    """Fresh events for a model whose log was read with `settings`. None if the table has no rows."""
    cells = gather(source, EVENTS, settings)
    return _trusted(_clean(cells, settings), settings) if len(cells) else None


def _trusted(reading: Reading, settings: DataSettings) -> EventLog:
    """For a log that no validation step will see."""
    facts = reading.facts
    if facts.rejected_share > settings.max_rejected_share:
        cure = f"Mend them, or leave them out with max_rejected_share={share_to_allow(facts.rejected_share)}."
        raise InputError("\n  ".join([f"{facts.bad_rows()} {cure}", *map(show_row, facts.examples)]))
    if reading.log.time[-1] > latest_plausible():
        raise InputError(
            f"Times in {reading.source} run into the future, to {iso_time(reading.log.time[-1])}. "
            + _CURES["timestamp"]
        )
    if facts.counts["set_aside"]:
        logging.getLogger(__name__).warning("%s: %s. %s.", reading.source, *reading.summary()[2:4])
    return reading.log


def _clean(cells: Cells, settings: DataSettings) -> Reading:
    if not len(cells):
        raise InputError(f"{cells.source} is empty: it has no rows of data. Check the export that wrote it.")
    users, items = clean_ids(cells.text["user"]), clean_ids(cells.text["item"])
    times, spelling = parse_times(cells.text["timestamp"], settings)
    ratings = clean_numbers(cells.text["rating"]) if "rating" in cells.text else None

    malformed = np.zeros(len(cells), bool)
    malformed[list(cells.malformed)] = True
    no_user = users.blank | np.isin(users.codes, users.vocabulary.lookup(settings.guest_ids))
    # A row gets the first reason that applies.
    faults = {MALFORMED: malformed, NO_USER: no_user, "no item": items.blank}
    for role, ids in (("user", users), ("item", items)):
        faults |= {f"the {role} id {why}": rows for why, rows in ids.faults.items()}
    faults |= _unreadable(cells, "timestamp", times == UNREADABLE, "the timestamp is not a time")
    if ratings is not None:
        faults |= _unreadable(cells, "rating", np.isnan(ratings), "the rating is not a number")
        if settings.rating_scale and settings.off_scale == "reject":
            low, high = settings.rating_scale
            faults["the rating is off the scale"] = (ratings < low) | (ratings > high)
    # A few impossible times are strays. Many stay in the log, where validation names them.
    timed = ~no_user & (times != UNREADABLE)
    for why, rows in ((FUTURE, times > latest_plausible()), (PLACEHOLDER, placeholders(times))):
        if np.count_nonzero(rows & timed) <= settings.max_rejected_share * np.count_nonzero(~no_user):
            faults[why] = rows
    faults[FAR_AHEAD] = far_ahead(times, timed & (times <= latest_plausible()))
    reason = np.full(len(cells), -1, np.int8)
    for number, rows in reversed(list(enumerate(faults.values()))):
        reason[rows] = number

    good, aside = reason < 0, np.flatnonzero(reason >= 0)
    rejects = cells.describe(aside)
    rejects.insert(2, "reason", pa.array(list(faults)).take(reason[aside]).to_pandas())
    if not good.any():
        raise _nothing_readable(cells.source, rejects)
    scale = None if ratings is None else settings.rating_scale
    log = EventLog(users.vocabulary, items.vocabulary, users.codes, items.codes, times, ratings, scale)
    log = log.ordered(np.flatnonzero(good))
    guests = int(np.count_nonzero(reason == list(faults).index(NO_USER)))
    counts = {
        "read": len(cells),
        "kept": len(log),
        "repeats": len(cells) - len(aside) - len(log),
        "set_aside": len(aside),
        "rejected": len(aside) - guests,
        "no_user": guests,
    }
    return Reading(log, cells.source, cells.columns, counts, rejects, _notes(cells, spelling, settings))


def _unreadable(cells: Cells, role: str, rows: Array, why: str) -> dict[str, Array]:
    return {f"no {role}": is_blank(cells.text[role]), why: rows} if rows.any() else {}


def _notes(cells: Cells, spelling: str, settings: DataSettings) -> list[str]:
    zone = "" if spelling.startswith("Unix") else f", in {settings.timezone} unless they name a zone"
    notes = [f"Times: read as {spelling}{zone}"]
    if "rating" not in cells.text:
        others = ", ".join(repr(name[:40]) for name in cells.unused[:12])
        hint = f" If one of {others} holds them, set columns.rating." if others else ""
        notes.append(f"Ratings: none, so D-LDA ranks and TemporalMF is skipped.{hint}")
    if len(cells.files) > 1:
        notes.append(f"Files: {len(cells.files):,}")
    return notes + cells.notes[:10] + (["(and more such notes)"] if len(cells.notes) > 10 else [])


def _tally(rejects: pd.DataFrame) -> tuple[dict[str, int], list[dict[str, str]]]:
    """The count of each reason, and a few rows that show them."""
    reasons = {str(why): int(count) for why, count in rejects["reason"].value_counts().items()}
    examples = rejects.groupby("reason", sort=False).head(max(5 // max(len(reasons), 1), 1))
    return reasons, [{str(k): str(v)[:200] for k, v in row.items()} for row in examples.to_dict("records")]


def _nothing_readable(source: str, rejects: pd.DataFrame) -> InputError:
    reasons, examples = _tally(rejects)
    commonest = next(iter(reasons))
    cure = next(
        (cure for role, cure in _CURES.items() if role in commonest), "Check the separator and quotes."
    )
    counted = "; ".join(f"{why} ({count:,})" for why, count in reasons.items())
    return InputError(
        "\n  ".join([f"No row of {source} can be used: {counted}. {cure}", *map(show_row, examples)])
    )

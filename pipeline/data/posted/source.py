"""Reads a run's source, which may be the posted events, alone or after a history."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.config.event_fields import OPTIONAL_FIELDS
from pipeline.config.project import with_secrets
from pipeline.config.settings import POSTED, Settings
from pipeline.data.faults import FAR_AHEAD, NO_ITEM, NO_USER, PLACEHOLDER
from pipeline.data.log import Array, EventLog
from pipeline.data.parting import Sorter, merged
from pipeline.data.parts import PART_EVENTS, PartedLog, with_fields
from pipeline.data.posted.chunks import History, as_logs, in_chunks, standing_for_none, wanted_rows
from pipeline.data.posted.ratings import CURES, Fit, Scale, fitting_ratings, outside
from pipeline.data.posted.store import EventStore
from pipeline.data.reading import Reading, read_source
from pipeline.data.spill import Spill, spilled
from pipeline.data.times import are_recent, is_placeholder, last_usual_time
from pipeline.data.validation.new_events import misplaced_events
from pipeline.data.validation.outline import Outline
from pipeline.errors import InputError

MISPLACED = "the user and the item look swapped or shifted"
_CURES = CURES | {MISPLACED: "If they are right, run once with --accept-data-change."}


class NothingPosted(InputError):
    """There is no event to train on yet."""


def read_data(
    settings: Settings,
    downloads: Path | None = None,
    previous: PartedLog | None = None,
    most_rows: int = PART_EVENTS,
) -> Reading:
    """Return the log that the settings `data` and `history` name.

    previous: the last accepted snapshot. Posted events that do not continue it are set aside.
    most_rows: as in `read_source`.
    """

    def read(source: str) -> Reading:
        return read_source(with_secrets(source), settings, downloads, bool(settings.items), most_rows)

    if settings.data != POSTED:
        if settings.history:
            raise InputError(f"The setting history applies only with data={POSTED}. Remove it.")
        return read(settings.data or "")
    with closing(EventStore(settings.name)) as store:
        head, tables = store.head(), Spill(in_chunks(store.all_tables(), most_rows))
    earlier = read(settings.history) if settings.history else None
    if not tables and earlier:
        return replace(earlier, posted=head, notes=[*earlier.notes, "Posted events: none yet"])
    if not tables:
        raise NothingPosted(
            f"No event has been posted under the name {settings.name!r} to {store.label}. "
            "Post some to `temporec serve`, or give the --name that it serves."
        )
    previous = None if settings.accept_data_change else previous
    return replace(_reading(tables, earlier, previous, settings, most_rows), posted=head)


def _reading(
    tables: Spill[pa.Table],
    earlier: Reading | None,
    previous: PartedLog | None,
    settings: Settings,
    most: int,
) -> Reading:
    """Return the history, if any, and then the posted events."""
    history, stored = History.of(earlier.parts if earlier else PartedLog([])), sum(map(len, tables))
    tables, notes = wanted_rows(tables, settings, has_history=earlier is not None)
    logs, known = as_logs(tables, settings, history), Outline.of(previous or history.parts)
    reasons = Spill(_reasons(logs, settings, history, known))
    sound = _sorted(logs, reasons, most)
    new = spilled(map(history.without_copies, sound.logs()))

    @lru_cache(1)
    def whole(allowed: Scale) -> PartedLog:
        return merged([history.parts, spilled(log.take(~outside(log, allowed)) for log in new.logs())], most)

    fit = fitting_ratings(sound, history, known, bool(previous), settings.rating_scale, whole)
    parts, rejects = whole(fit.allowed), Spill(_rejects(logs, reasons, fit))
    aside = Counter(why for rows in rejects for why in rows["reason"])
    notes += [
        f"Posted events set aside, because {why}: {count:,}. {_CURES.get(why, '')}".strip()
        for why, count in aside.items()
        if why not in (NO_USER, NO_ITEM)
    ]
    if not parts:
        why = notes or ["Check where, posted_where and guest_ids."]
        raise InputError(" ".join([f"None of the {stored:,} posted events is left.", *why]))

    read, added = sum(map(len, logs)), len(parts) - len(history.parts)
    guest = sum(int(np.sum(log.is_guest[log.user] & ~outside(log, fit.allowed))) for log in new.logs())
    rejected = aside.total() - aside[NO_USER] - aside[NO_ITEM]
    counts = Counter(earlier.counts if earlier else {})
    counts.update(read=read, kept=added, repeats=read - aside.total() - added)
    counts.update(set_aside=aside.total(), rejected=rejected, no_user=aside[NO_USER])
    counts.update(+Counter(rejected_posts=rejected, no_item=aside[NO_ITEM]))
    counts.update(+Counter(guest=guest, filtered=stored - read))
    if earlier is None:
        return Reading(parts, POSTED, _columns(parts), dict(counts), rejects, notes)
    return replace(
        earlier,
        parts=parts,
        source=f"{earlier.source}, then {POSTED}",
        counts=dict(counts),
        set_aside=_with_same_columns(earlier.set_aside, rejects) if aside else earlier.set_aside,
        notes=[*earlier.notes, *notes, f"Posted events: {read:,}, of which {added:,} are added"],
    )


def _reasons(logs: Spill[EventLog], settings: Settings, history: History, known: Outline) -> Iterator[Array]:
    """Yield why each event is set aside whatever its rating, or the empty text if it is not."""
    times = Spill(log.time for log in chain(logs, history.parts.logs()))
    last, is_recent = last_usual_time(times, sum(map(len, times))), are_recent(times)
    misplaced = misplaced_events(logs, known) if known and not settings.accept_data_change else None
    for at, log in enumerate(logs):
        reason = np.full(len(log), "", dtype=object)
        reason[log.time > last] = FAR_AHEAD
        reason[is_placeholder(log.time) & is_recent] = PLACEHOLDER
        reason[np.isin(log.item, standing_for_none(log.items, settings.no_item_ids))] = NO_ITEM
        reason[np.isin(log.user, standing_for_none(log.users, settings.guest_ids))] = NO_USER
        if log.basket is None:
            reason[log.is_guest[log.user]] = NO_USER
        if misplaced:
            reason[(reason == "") & misplaced[at]] = MISPLACED
        yield reason


def _sorted(logs: Iterable[EventLog], reasons: Iterable[Array], most: int) -> PartedLog:
    """Return the events that have no reason against them."""
    sorter = Sorter(most, shares_ids=False)
    for log, reason in zip(logs, reasons, strict=True):
        sorter.add(log, np.flatnonzero(reason == ""))
    return spilled(log.ordered() for log in sorter.stretches())


def _rejects(logs: Iterable[EventLog], reasons: Iterable[Array], fit: Fit) -> Iterator[pd.DataFrame]:
    """Yield a table of each chunk's rows that are set aside."""
    first = 1
    for log, reason in zip(logs, reasons, strict=True):
        reason[(reason == "") & outside(log, fit.allowed)] = fit.reason
        aside = np.flatnonzero(reason != "")
        cells = with_fields(log.take(aside), log.fields).to_frame().astype("str").fillna("")
        yield pd.DataFrame({"file": POSTED, "row": first + aside, "reason": reason[aside], **cells})
        first += len(log)


def _with_same_columns(*kinds: Spill[pd.DataFrame]) -> Spill[pd.DataFrame]:
    columns = list(dict.fromkeys(column for tables in kinds for column in tables[0].columns))
    return Spill(rows.reindex(columns=columns, fill_value="") for rows in chain(*kinds))


def _columns(parts: PartedLog) -> dict[str, str]:
    """Return each role that the posted events have, under its own name."""
    fields = {name for log in parts.logs() for name in log.fields}
    roles = ["user", "item", *fields & {"rating"}, "timestamp", *(n for n in OPTIONAL_FIELDS if n in fields)]
    return {role: role for role in roles}

"""Reads a run's source, which may be the posted events, alone or after a history."""

from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.event_fields import OPTIONAL_FIELDS
from pipeline.config.project import with_secrets
from pipeline.config.reading import NO_COLUMN
from pipeline.config.settings import POSTED, Settings
from pipeline.data.events import FIELDS
from pipeline.data.faults import FAR_AHEAD, NO_ITEM, NO_USER, PLACEHOLDER
from pipeline.data.ids import NULL_MARKS, as_ids
from pipeline.data.log import Array, Coded, Column, EventLog, Vocabulary, is_all_blank
from pipeline.data.parts import PartedLog, joined
from pipeline.data.posted.overlap import held_by
from pipeline.data.posted.ratings import CURES, unfitting_ratings
from pipeline.data.posted.store import EventStore
from pipeline.data.reading import Reading, read_source
from pipeline.data.spill import Spill
from pipeline.data.times import last_usual_time, placeholders
from pipeline.data.validation.new_events import misplaced_events
from pipeline.data.where import columns_in, rows_meeting
from pipeline.errors import InputError

MISPLACED = "the user and the item look swapped or shifted"
_CURES = CURES | {MISPLACED: "If they are right, run once with --accept-data-change."}


class NothingPosted(InputError):
    """There is no event to train on yet."""


def read_data(settings: Settings, downloads: Path | None = None, previous: EventLog | None = None) -> Reading:
    """Return the log that the settings `data` and `history` name.

    previous: the last accepted snapshot. Posted events that do not continue it are set aside.
    """
    if settings.data != POSTED:
        if settings.history:
            raise InputError(f"The setting history applies only with data={POSTED}. Remove it.")
        return read_source(with_secrets(settings.data or ""), settings, downloads, bool(settings.items))
    with closing(EventStore(settings.name)) as store:
        head, table = store.head(), store.everything()
    earlier = None
    if settings.history:
        earlier = read_source(with_secrets(settings.history), settings, downloads, bool(settings.items))
    if not len(table) and earlier:
        return replace(earlier, posted=head, notes=[*earlier.notes, "Posted events: none yet"])
    if not len(table):
        raise NothingPosted(
            f"No event has been posted under the name {settings.name!r} to {store.label}. "
            "Post some to `temporec serve`, or give the --name that it serves."
        )
    return replace(_reading(table, earlier, previous, settings), posted=head)


def _reading(
    table: pa.Table, earlier: Reading | None, previous: EventLog | None, settings: Settings
) -> Reading:
    """Return the history, if any, and then the posted events. They are typed, so nothing is guessed."""
    before = earlier.log if earlier else None
    wanted, notes = _wanted(table, settings, has_history=earlier is not None)
    table = table.filter(wanted)
    log = _log(table, settings, before)
    reason = _reasons(log, settings, before, previous)
    notes += _notes_on(reason)
    aside = np.flatnonzero(reason != "")
    rejects = log.take(aside).to_frame().astype("str")
    rejects = pd.DataFrame({"file": POSTED, "row": aside + 1, "reason": reason[aside], **rejects})
    log = _added(log, reason == "", before)
    if not before and not len(log):
        why = notes or ["Check where, posted_where and guest_ids."]
        raise InputError(" ".join([f"None of the {len(wanted):,} posted events is left.", *why]))

    no_user, no_item = (int(np.sum(reason == why)) for why in (NO_USER, NO_ITEM))
    rejected = len(aside) - no_user - no_item
    counts = Counter(earlier.counts if earlier else {})
    counts.update(read=len(table), kept=len(log), repeats=len(table) - len(aside) - len(log))
    counts.update(set_aside=len(aside), rejected=rejected, no_user=no_user)
    counts.update(+Counter(rejected_posts=rejected, no_item=no_item))
    counts.update(+Counter(guest=int(log.is_guest[log.user].sum()), filtered=len(wanted) - len(table)))
    if earlier is None:
        columns = {str(name): str(name) for name in log.to_frame().columns}
        return Reading(PartedLog.of(log), POSTED, columns, dict(counts), Spill([rejects]), notes)
    return replace(
        earlier,
        parts=PartedLog.of(replace(_joined(earlier.log, log), catalogue=None)),
        source=f"{earlier.source}, then {POSTED}",
        counts=dict(counts),
        set_aside=Spill([pd.concat([earlier.rejects, rejects]).fillna("")])
        if len(aside)
        else earlier.set_aside,
        notes=[*earlier.notes, *notes, f"Posted events: {len(table):,}, of which {len(log):,} are added"],
    )


def _wanted(table: pa.Table, settings: Settings, has_history: bool) -> tuple[Array, list[str]]:
    """Return whether each row meets `where` and `posted_where`, and notes for the user."""
    wanted = _meeting(table, settings, "posted_where")
    try:
        columns_in(settings.where or "1", FIELDS)
    except InputError:
        if not has_history:
            raise
        return wanted, ["where names columns that only the history has, and applies to it."]
    return wanted & _meeting(table, settings, "where"), []


def _meeting(table: pa.Table, settings: Settings, setting: str) -> Array:
    """Return whether each row meets the condition that this setting holds, if any."""
    if not (condition := getattr(settings, setting)):
        return np.ones(len(table), bool)
    names = [FIELDS[at] for at in columns_in(condition, FIELDS, setting)]
    table = table.set_column(2, "timestamp", table["timestamp"].cast(pa.timestamp("us")))
    texts = {
        name: pc.utf8_trim_whitespace(table[name].cast(pa.large_string())).fill_null("") for name in names
    }
    plain = settings.model_copy(update={"time_format": None})
    return next(rows_meeting(condition, lambda: [texts], [len(table)], plain, setting))


def _log(table: pa.Table, settings: Settings, before: EventLog | None) -> EventLog:
    """Return the table's events in its order, with ids spelled as in the history."""

    def ids(name: str, known: Vocabulary | None) -> Coded:
        column = Coded.of(table[name].to_pandas())
        if known is None:
            return column
        spelled = Coded.of([known.spelling(text) for text in column.vocabulary.ids])
        return Coded(spelled.vocabulary, spelled.codes[column.codes])

    fields: dict[str, Column] = {}
    for name, field in OPTIONAL_FIELDS.items():
        if (getattr(settings.columns, name) or "").lower() != NO_COLUMN:
            column = ids(name, None) if field.is_text else np.array(table[name])
            if not is_all_blank(column):
                fields[name] = column

    users, items = (before.users, before.items) if before else (None, None)
    user, item = ids("user", users), ids("item", items)
    nobody = np.isin(user.codes, _standing_for_none(user.vocabulary, settings.guest_ids))
    if isinstance(basket := fields.get("basket"), Coded) and nobody.any():
        user = user.with_guests(nobody & (basket.vocabulary.ids != "")[basket.codes], basket)
    scale = settings.rating_scale if "rating" in fields else None
    return EventLog.of(user, item, np.array(table["timestamp"]), fields, scale)


def _reasons(log: EventLog, settings: Settings, before: EventLog | None, previous: EventLog | None) -> Array:
    """Return why each event is set aside, or the empty text if it is kept."""
    reason = np.full(len(log), "", dtype=object)
    times = np.concatenate([log.time, before.time]) if before else log.time
    reason[log.time > last_usual_time([times], len(times))] = FAR_AHEAD
    reason[placeholders(times)[: len(log)]] = PLACEHOLDER
    reason[np.isin(log.item, _standing_for_none(log.items, settings.no_item_ids))] = NO_ITEM
    reason[np.isin(log.user, _standing_for_none(log.users, settings.guest_ids))] = NO_USER
    if log.basket is None:
        reason[log.is_guest[log.user]] = NO_USER
    if (earlier := previous or before) and not settings.accept_data_change:
        reason[(reason == "") & misplaced_events(log, earlier)] = MISPLACED

    rows = np.flatnonzero(reason == "")
    sound = log.take(rows)

    def whole(aside: Array) -> EventLog:
        added = _added(sound, ~aside, before)
        return _joined(before, added) if before else added

    why, aside = unfitting_ratings(sound, before, previous, settings, whole)
    reason[rows[aside]] = why
    return reason


def _standing_for_none(ids: Vocabulary, given: tuple[str, ...]) -> Array:
    """Return the codes of the `given` ids, or else of marks such as NULL, which earlier servers stored."""
    return ids.lookup(() if given == ("none",) else as_ids(given or NULL_MARKS))


def _notes_on(reason: Array) -> list[str]:
    counts = Counter(reason[~np.isin(reason, ("", NO_USER, NO_ITEM))])
    return [
        f"Posted events set aside, because {why}: {count:,}. {_CURES.get(why, '')}".strip()
        for why, count in counts.items()
    ]


def _added(posted: EventLog, kept: Array, before: EventLog | None) -> EventLog:
    """Return the `kept` events that the history lacks, in order of time."""
    log = posted.ordered(np.flatnonzero(kept))
    return log.take(~held_by(before, log)) if before else log


def _joined(*logs: EventLog) -> EventLog:
    """Return one log with the events of all."""
    return joined(logs).ordered()

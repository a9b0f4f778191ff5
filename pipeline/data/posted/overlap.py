"""Finds the posted events that a log from elsewhere, such as a warehouse's export, has too.

Such a copy is no exact duplicate, as a warehouse may keep fewer or more fields, and times only to the second
or the millisecond.
"""

from collections import defaultdict

import numpy as np

from pipeline.data.log import SECOND, UNKNOWN, Array, Coded, Column, EventLog
from pipeline.data.parts import PartedLog

_MILLISECOND = SECOND // 1000


def held_by(log: EventLog, events: EventLog) -> Array:
    """Tell for each of `events`, which may be in any order, whether `log` has it.

    The log's event must have the same user and item, and the same time exactly, cut or rounded. It must also
    agree in each field that the posted event gives and the log has a column for.
    """
    held = np.zeros(len(events), bool)
    if not len(log) or not len(events) or events.time.min() >= log.time[-1] + SECOND:
        return held
    user = log.users.lookup(events.users.ids)[events.user]
    item = log.items.lookup(events.items.ids)[events.item]
    sought = np.flatnonzero((user != UNKNOWN) & (item != UNKNOWN))
    pairs, time = user[sought].astype(np.int64) * len(log.items) + item[sought], events.time[sought]
    forms = [time, *((time + up) // u * u for u in (_MILLISECOND, SECOND) for up in (0, u // 2))]

    rows = _rows_at(log, np.unique(forms))
    their_pairs = log.user[rows].astype(np.int64) * len(log.items) + log.item[rows]
    is_near = np.isin(their_pairs, pairs)
    rows, their_pairs = rows[is_near], their_pairs[is_near]
    rows_by_key: dict[tuple[int, int], list[int]] = defaultdict(list)
    for row, pair, moment in zip(rows.tolist(), their_pairs.tolist(), log.time[rows].tolist(), strict=True):
        rows_by_key[pair, moment].append(row)
    matches = [
        (at, row)
        for at, pair, moments in zip(
            sought.tolist(), pairs.tolist(), np.transpose(forms).tolist(), strict=True
        )
        for moment in set(moments)
        for row in rows_by_key.get((pair, moment), ())
    ]
    ours, theirs = np.array(matches, np.int64).reshape(-1, 2).T
    for name in events.fields.keys() & log.fields.keys():
        posted = _values(events.fields[name], ours)
        is_blank = posted == "" if posted.dtype == object else np.isnan(posted)
        agrees = is_blank | (posted == _values(log.fields[name], theirs))
        ours, theirs = ours[agrees], theirs[agrees]
    held[ours] = True
    return held


def held_by_parts(log: PartedLog, events: EventLog) -> Array:
    """Do what `held_by` does, loading only the parts that lie within a second of some event."""
    held = np.zeros(len(events), bool)
    for part in log.parts:
        if (near := (events.time >= part.first - SECOND) & (events.time <= part.last + SECOND)).any():
            held[near] |= held_by(part.load(), events.take(near))
    return held


def _rows_at(log: EventLog, times: Array) -> Array:
    """Return the rows of the log that have one of these distinct times."""
    start, stop = np.searchsorted(log.time, times), np.searchsorted(log.time, times, side="right")
    counts = stop - start
    return np.asarray(np.repeat(stop - np.cumsum(counts), counts) + np.arange(counts.sum()))


def _values(column: Column, rows: Array) -> Array:
    """Return the texts or the numbers in these rows."""
    return np.asarray(
        column.vocabulary.ids[column.codes[rows]] if isinstance(column, Coded) else column[rows]
    )

"""Finds the posted events that a log from elsewhere, such as a warehouse's export, has too.

Such a copy is no exact duplicate, as a warehouse may keep fewer or more fields, and times only to the second
or the millisecond.
"""

from collections import defaultdict

import numpy as np

from pipeline.data.events import FIELDS
from pipeline.data.log import SECOND, UNKNOWN, Array, EventLog
from pipeline.data.posted.rows import Row, rows_of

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
    theirs: dict[tuple[int, int], list[Row]] = defaultdict(list)
    for pair, row in zip(their_pairs[is_near].tolist(), rows_of(log.take(rows[is_near])), strict=True):
        theirs[pair, row[2]].append(row)
    ours = zip(pairs.tolist(), np.transpose(forms).tolist(), rows_of(events.take(sought)), strict=True)
    kept = [FIELDS.index(name) for name in log.fields]
    held[sought] = [
        any(_agrees(row, other, kept) for moment in moments for other in theirs.get((pair, moment), ()))
        for pair, moments, row in ours
    ]
    return held


def _rows_at(log: EventLog, times: Array) -> Array:
    start, stop = np.searchsorted(log.time, times), np.searchsorted(log.time, times, side="right")
    counts = stop - start
    return np.asarray(np.repeat(stop - np.cumsum(counts), counts) + np.arange(counts.sum()))


def _agrees(posted: Row, other: Row, fields: list[int]) -> bool:
    return all(posted[at] in (other[at], "", None) for at in fields)

"""Puts a large log in order, in time that grows little faster than the log."""

from itertools import pairwise

import numpy as np

from pipeline.data.log import Array, EventLog

_STRETCH = 32_768


def ordered_rows(log: EventLog, rows: Array) -> Array:
    """`rows` in the order of `EventLog.ordered`, without exact repeats.

    One sort by time does most of the work. Ties are then settled in stretches that fit the cache.
    """
    rows = rows[np.argsort(log.time[rows])]
    time = log.time[rows]
    edges = np.searchsorted(time, time[::_STRETCH])
    kept = []
    for start, stop in pairwise([*np.unique(edges), len(rows)]):
        part = rows[start:stop]
        keys = [time[start:stop], log.user[part].astype(np.int64) * len(log.items) + log.item[part]]
        keys += [] if log.rating is None else [log.rating[part]]
        order = np.lexsort(keys[::-1])
        repeat = np.logical_and.reduce([np.diff(key[order]) == 0 for key in keys])
        kept.append(part[order[np.append(True, ~repeat)]])
    return np.concatenate(kept)

"""The events of a log from which the statistics of items are fitted."""

from dataclasses import replace

import numpy as np

from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.data.window import EARLIER_PER_EVENT
from pipeline.kernels.order import offsets
from pipeline.models.base import MOST_REPEATS, without_many_repeats
from pipeline.models.histories import Histories
from pipeline.models.popularity import recency_weights
from pipeline.ranking.state.state import State

_HALF_LIFE = 0.25  # as a share of the log
_TIMES_FOR_AGES = 10_000


def is_counted(state: State) -> Array:
    """Tell which events show interest.

    Only a few count for one user and item, so one account decides little.
    """
    return _is_counted(state.log, state.feedback.weight(state.log))


def _is_counted(log: EventLog, weight: Array) -> Array:
    kept = np.zeros(len(log), dtype=bool)
    kept[without_many_repeats(log, np.flatnonzero(weight > 0), weight, MOST_REPEATS)] = True
    return kept


def counted_histories(state: State) -> Histories:
    """Return every user's counted events, weighted by how recent they are."""
    kept, recency = is_counted(state), np.zeros(len(state.log), np.float32)
    recency[kept] = recency_weights(state.log.time[kept], _HALF_LIFE)
    return Histories.of(replace(state.log, weight=recency), kept)


def longer_histories(state: State) -> Histories:
    """Return `counted_histories`, and further rows with the newest events from before the log.

    Links between items need more events than anything else, and little memory for each.
    """
    log, own = state.log, counted_histories(state)
    if log.earlier is None:
        return own
    columns = [(own.lengths, own.item, own.time)]
    for earlier in log.earlier.newest(EARLIER_PER_EVENT * len(log)):
        item = log.items.lookup(earlier.items.ids)[earlier.item]
        kept = _is_counted(earlier, state.feedback.weight(earlier)) & (item != UNKNOWN)
        columns.append((np.bincount(earlier.user[kept]), item[kept], earlier.time[kept]))
    lengths, item, time = map(np.concatenate, zip(*columns, strict=True))
    del own, columns
    times = np.sort(time[:: len(time) // _TIMES_FOR_AGES + 1])
    weight = recency_weights(times, _HALF_LIFE)[np.searchsorted(times[:-1], time)]
    user, no_ratings = np.full(len(lengths), UNKNOWN, np.int32), np.broadcast_to(np.nan, len(item))
    return Histories(user, offsets(lengths), item, time, no_ratings, weight, np.zeros(len(item), bool))

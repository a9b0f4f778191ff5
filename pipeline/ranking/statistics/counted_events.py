"""The events of a log from which the statistics of items are fitted."""

from dataclasses import replace

import numpy as np

from pipeline.data.log import Array
from pipeline.models.base import MOST_REPEATS, without_many_repeats
from pipeline.models.histories import Histories
from pipeline.models.popularity import recency_weights
from pipeline.ranking.state.state import State

_HALF_LIFE = 0.25  # as a share of the log


def is_counted(state: State) -> Array:
    """Tell which events show interest.

    Only a few count for one user and item, so one account decides little.
    """
    log, weight = state.log, state.feedback.weight(state.log)
    kept = np.zeros(len(log), dtype=bool)
    kept[without_many_repeats(log, np.flatnonzero(weight > 0), weight, MOST_REPEATS)] = True
    return kept


def counted_histories(state: State) -> Histories:
    """Return every user's counted events, weighted by how recent they are."""
    kept, recency = is_counted(state), np.zeros(len(state.log), np.float32)
    recency[kept] = recency_weights(state.log.time[kept], _HALF_LIFE)
    return Histories.of(replace(state.log, weight=recency), kept)

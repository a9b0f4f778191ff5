"""Lowers the items that a user keeps ignoring. It is not learned, so it works on any log."""

import numpy as np

from pipeline.data.log import Array
from pipeline.ranking.queries import Queries
from pipeline.ranking.state.exposure import IGNORED
from pipeline.ranking.statistics.matches import Matches

_FREE_IMPRESSIONS = 3
_PER_IMPRESSION = 0.4  # in log-odds: each further one takes a third off the item's odds


def fatigue(queries: Queries, items: Array) -> Array | None:
    """Return the log-odds that each of `items` (queries × items) loses, or None if none loses any."""
    if not queries.state.impressions.size:
        return None
    start, item, values = queries.exposure
    excess = values[:, IGNORED, None] - _FREE_IMPRESSIONS
    if not (excess > 0).any():
        return None
    loss = np.zeros((1, *items.shape), np.float32)
    Matches(start, item, _PER_IMPRESSION * excess.clip(min=0)).look_up(queries, items, loss)
    return np.asarray(loss[0])

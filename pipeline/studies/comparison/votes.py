"""Sparse votes as scores for every item."""

import numpy as np
from scipy.sparse import csr_array

from pipeline.data.log import Array, EventLog


def last_resort(log: EventLog) -> Array:
    """Return scores below 0, of which the popular items' are highest."""
    return np.asarray(-1 / np.bincount(log.item), dtype=np.float32)


def with_ties_broken(votes: csr_array, rest: Array) -> Array:
    """Return the votes as dense scores. Items without a vote get their score in `rest`."""
    scores = votes.toarray()
    return np.where(scores > 0, scores, rest)

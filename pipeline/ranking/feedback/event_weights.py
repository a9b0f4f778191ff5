"""A type of event weighs as much as it tells of what its user has later."""

import numpy as np

from pipeline.data.log import Array, EventLog
from pipeline.kernels.order import stable_order
from pipeline.models.directions import audience_directions
from pipeline.models.histories import Histories

_MOST_USERS = 20_000
_DIRECTIONS = 32
_SHRINKAGE = 100  # events' worth of belief that a type is like the rest
_BOUNDS = 0.1, 5.0
_EVENTS_PER_BLOCK = 1 << 16


def learn_weights(log: EventLog, is_target: Array) -> dict[str, float]:
    """For each type, how like its items are to their users' later targets, relative to the mean over events.

    Likeness is a cosine in the leading directions of who had what, less that of two random events.
    """
    assert log.event
    if len(log.event.vocabulary) == 1 or np.count_nonzero(~log.is_guest) < 2:
        return dict.fromkeys(log.event.vocabulary.ids, 1.0)
    rows = log.some_users(_MOST_USERS)
    log, is_target = log.take(rows), is_target[rows]
    assert log.event
    order = stable_order(log.user)
    everyone, kind, is_target = Histories.of(log), log.event.codes[order], is_target[order]
    pair = np.unique(everyone.row.astype(np.int64) << 32 | everyone.item, return_inverse=True)[1]
    # Half the users give the directions, and the others are measured, so that no event vouches for itself.
    is_measured = everyone.row % 2 == 0
    vectors = audience_directions(everyone.only(~is_measured), len(log.items), _DIRECTIONS)
    vectors = vectors - vectors[everyone.item].mean(axis=0)

    # Each user's item is a target once, at its first such event, and says nothing about itself.
    targets = np.flatnonzero(is_target)
    targets = np.sort(targets[np.unique(pair[targets], return_index=True)[1]])
    place = np.full(pair.max() + 1, -1)
    place[pair[targets]] = targets
    totals = np.zeros((len(targets) + 1, vectors.shape[1]))
    np.cumsum(vectors[everyone.item[targets]], axis=0, out=totals[1:])
    later = everyone.tied_runs[1]
    low, high = np.searchsorted(targets, later), np.searchsorted(targets, everyone.start[everyone.row + 1])
    itself = place[pair] >= later
    count, likeness = high - low - itself, np.zeros(len(kind))
    for first in range(0, len(kind), _EVENTS_PER_BLOCK):
        at = slice(first, first + _EVENTS_PER_BLOCK)
        own = vectors[everyone.item[at]]
        likeness[at] = np.einsum("ek,ek->e", own, totals[high[at]] - totals[low[at]] - own * itself[at, None])

    # Once for each user, item and type, so that one account cannot decide it.
    told = np.flatnonzero(is_measured & (count > 0))
    told = told[np.unique(pair[told] * len(log.event.vocabulary) + kind[told], return_index=True)[1]]
    likeness, kind, types = likeness[told] / count[told], kind[told], log.event.vocabulary.ids
    if not len(told) or likeness.mean() <= 0:
        return dict.fromkeys(types, 1.0)
    sums, counts = (np.bincount(kind, values, len(types)) for values in (likeness / likeness.mean(), None))
    weights = ((sums + _SHRINKAGE) / (counts + _SHRINKAGE)).clip(*_BOUNDS)
    return dict(zip(types, weights.round(2).tolist(), strict=True))

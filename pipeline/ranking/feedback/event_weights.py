"""Learns a weight for each type of event, from how well such events predict their users' later targets."""

import numpy as np

from pipeline.data.log import Array, EventLog
from pipeline.kernels.order import stable_order
from pipeline.models.directions import audience_directions
from pipeline.models.histories import Histories

_MOST_USERS = 20_000
_DIRECTIONS = 32
_SHRINKAGE = 100  # Each type counts as having so many further events of the average weight.
_BOUNDS = 0.1, 5.0
_EVENTS_PER_BLOCK = 1 << 16


def learn_weights(log: EventLog, is_target: Array) -> dict[str, float]:
    """Return each type's weight: how similar its items are to their users' later targets.

    Similarity is the cosine of the items' SVD embeddings, less that of two random events. The weights are
    relative to the mean over events.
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
    # Half the users give the embeddings and the others are measured, so that no event confirms itself.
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
    count, similarity = high - low - itself, np.zeros(len(kind))
    for first in range(0, len(kind), _EVENTS_PER_BLOCK):
        at = slice(first, first + _EVENTS_PER_BLOCK)
        own = vectors[everyone.item[at]]
        similarity[at] = np.einsum(
            "ek,ek->e", own, totals[high[at]] - totals[low[at]] - own * itself[at, None]
        )

    # Once for each user, item and type, so that one account cannot decide it.
    measured = np.flatnonzero(is_measured & (count > 0))
    measured = measured[
        np.unique(pair[measured] * len(log.event.vocabulary) + kind[measured], return_index=True)[1]
    ]
    similarity, kind, types = similarity[measured] / count[measured], kind[measured], log.event.vocabulary.ids
    if not len(measured) or similarity.mean() <= 0:
        return dict.fromkeys(types, 1.0)
    sums, counts = (
        np.bincount(kind, values, len(types)) for values in (similarity / similarity.mean(), None)
    )
    weights = ((sums + _SHRINKAGE) / (counts + _SHRINKAGE)).clip(*_BOUNDS)
    return dict(zip(types, weights.round(2).tolist(), strict=True))

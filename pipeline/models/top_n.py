"""The best few items of each row of scores."""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.models.histories import Histories
from pipeline.models.threads import kernel

_STRIDE = 32


class Lists(NamedTuple):
    """Rows × n, best first. A list that comes out short is padded with UNKNOWN."""

    item: Array
    score: Array


def top_n(scores: Array, n: int, seen: Histories | None = None, barred: Array | None = None) -> Lists:
    """Leaves out each row's `seen` items and the `barred` positions. May overwrite `scores`.

    Equal scores go to the item that comes first in the vocabulary.
    """
    scores = np.require(scores, np.float32, ["C", "W"])
    if barred is not None:
        scores[:, barred] = -np.inf
    if seen is not None:
        _strike(scores, seen.start, seen.item)
    shape = len(scores), min(n, scores.shape[1])
    lists = Lists(np.full(shape, UNKNOWN, dtype=np.int32), np.full(shape, -np.inf, dtype=np.float32))
    _select(scores, *lists)
    return lists


@kernel
def _strike(scores: Array, start: Array, item: Array) -> None:
    for row in range(len(scores)):
        for event in range(start[row], start[row + 1]):
            scores[row, item[event]] = -np.inf


@kernel
def _select(scores: Array, best_item: Array, best_score: Array) -> None:
    n = best_item.shape[1]
    for row in range(len(scores)):
        items, values = best_item[row], best_score[row]
        for item in range(scores.shape[1]):
            score = scores[row, item]
            if score > values[n - 1]:
                at = n - 1
                while at and values[at - 1] < score:
                    items[at], values[at] = items[at - 1], values[at - 1]
                    at -= 1
                items[at], values[at] = item, score

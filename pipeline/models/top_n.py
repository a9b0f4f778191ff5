"""The best few items of each row of scores."""

from typing import Any, NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.arrays import writable
from pipeline.kernels.simd import LANES, any_above, count_below, larger, load, store
from pipeline.kernels.threads import inlined, kernel, subroutine
from pipeline.models.histories import Histories

_MOST_KEPT, _LOWEST = 256, np.finfo(np.float32).min


class Lists(NamedTuple):
    """Rows × n, best first. A list that comes out short is padded with UNKNOWN."""

    item: Array
    score: Array


def top_n(scores: Array, n: int, seen: Histories | None = None, barred: Array | None = None) -> Lists:
    """Return each row's best `n` items, less its `seen` ones and the `barred`. May overwrite `scores`.

    Equal scores go to the item that comes first in the vocabulary.
    """
    scores = writable(scores, np.float32)
    if barred is not None:
        scores[:, barred] = -np.inf
    if seen is not None:
        _strike(scores, seen.start, seen.item)
    shape = len(scores), min(n, scores.shape[1])
    lists = Lists(np.empty(shape, dtype=np.int32), np.empty(shape, dtype=np.float32))
    _select_rows(scores, *lists)
    return lists


@kernel
def _strike(scores: Array, start: Array, item: Array) -> None:
    for row in range(len(scores)):
        for event in range(start[row], start[row + 1]):
            scores[row, item[event]] = -np.inf


@kernel
def _select_rows(scores: Array, best_item: Array, best_score: Array) -> None:
    n = best_item.shape[1]
    tops, kept = np.empty(2 * LANES * (n // LANES + 1), np.float32), np.empty(_MOST_KEPT + LANES, np.int32)
    values = np.empty(len(kept), np.float32)
    for row in range(len(scores)):
        count = _contenders(scores[row], n, tops, kept, values) if 0 < n <= _MOST_KEPT // 2 else 0
        if not n <= count <= _MOST_KEPT:
            select(scores[row], best_item[row], best_score[row])
            continue
        for at in range(count):  # Counting has no branch to mispredict, as a heap has.
            rank = np.int32(0)
            for other in range(count):
                rank += (values[other] > values[at]) | ((values[other] == values[at]) & (other < at))
            if rank < n:
                best_item[row, rank], best_score[row, rank] = kept[at], values[at]


@inlined
def _contenders(scores: Array, n: int, tops: Array, kept: Array, values: Array) -> int:
    """Keep a few items that include the best `n`: those that reach the n-th best of some groups' `tops`."""
    for at in range(len(tops)):
        tops[at] = -np.inf
    count, threshold, whole = 0, _LOWEST, len(scores) - LANES + 1
    for first in range(0, whole, LANES):
        at = first % len(tops)
        store(tops, at, larger(load(scores, first), load(tops, at)))
    for top in tops:
        below = 0
        for at in range(0, len(tops), LANES):
            below += count_below(load(tops, at), top)
        threshold = max(threshold, top if len(tops) - below >= n else threshold)
    for first in range(0, len(scores), LANES):
        if count <= _MOST_KEPT and (first >= whole or count_below(load(scores, first), threshold) < LANES):
            for item in range(first, min(first + LANES, len(scores))):
                kept[np.uint64(count)], values[np.uint64(count)] = item, scores[np.uint64(item)]
                count += scores[np.uint64(item)] >= threshold
    return count


@kernel
def select(scores: Array, items: Array, values: Array) -> None:
    """Fill `items` and `values` with the best of float32 `scores`, through a heap with the worst on top."""
    n = len(items)
    for at in range(n):
        items[at], values[at] = UNKNOWN, -np.inf
    for first in range(0, len(scores), LANES):
        if first + LANES > len(scores) or any_above(load(scores, first), values[0]):
            for item in range(first, min(first + LANES, len(scores))):
                if scores[item] > values[0]:
                    _replace_worst(items, values, n, item, scores[item])
    for size in range(n - 1, 0, -1):
        worst_item, worst_value = items[0], values[0]
        _replace_worst(items, values, size, np.int64(items[size]), values[size])
        items[size], values[size] = worst_item, worst_value


@subroutine
def _replace_worst(items: Array, values: Array, size: int, item: Any, value: float) -> None:
    at, child = 0, 1
    while child < size:
        if child + 1 < size:
            left, right = values[child], values[child + 1]
            child += (right < left) | ((right == left) & (items[child + 1] > items[child]))
        if values[child] > value or (values[child] == value and items[child] < item):
            break
        items[at], values[at] = items[child], values[child]
        at, child = child, 2 * child + 1
    items[at], values[at] = item, value

"""From signals to scores: a weighted sum, plus one small layer through which signals interact."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pipeline.data.log import Array
from pipeline.models.ranker.signals import ITEM_SIGNALS, PAIR_SIGNALS, SIGNALS, USER_SIGNALS, Evidence
from pipeline.models.threads import kernel

_ITEM, _USER, _PAIR = (
    [at for at, name in enumerate(SIGNALS) if name in part]
    for part in (ITEM_SIGNALS, USER_SIGNALS, PAIR_SIGNALS)
)
_ITEMS_PER_PASS = 768  # so that a row's signals stay in the first-level cache


class Weights(NamedTuple):
    """score = signals · linear + max(0, signals · hidden + bias) · output"""

    linear: Array
    hidden: Array
    bias: Array
    output: Array

    def apply(self, table: Array) -> Array:
        return np.asarray(table @ self.linear + np.maximum(table @ self.hidden + self.bias, 0) @ self.output)


@dataclass(frozen=True, eq=False)
class Scorer:
    """`Weights.apply` over the whole catalogue, with the items' part of the sums worked out once."""

    weights: Weights
    items: Array

    @cached_property
    def _matrix(self) -> Array:
        """Signals × (the linear sum, then the hidden units)."""
        return np.column_stack([self.weights.linear, self.weights.hidden])

    @cached_property
    def _item_part(self) -> Array:
        return np.ascontiguousarray((self.items @ self._matrix[_ITEM] + np.insert(self.weights.bias, 0, 0)).T)

    def scores(self, evidence: Evidence) -> Array:
        scores = np.empty_like(evidence.pairs[0])
        user_part = evidence.users @ self._matrix[_USER]
        _score(self._item_part, user_part, self._matrix[_PAIR], self.weights.output, evidence.pairs, scores)
        if evidence.repeats:
            row, item, _ = evidence.repeats
            scores[row, item] = self.weights.apply(evidence.table(row, item))
        return scores


@kernel
def _score(
    item_part: Array, user_part: Array, weights: Array, output: Array, pairs: tuple[Array, ...], scores: Array
) -> None:
    a, b, c, d, e, f, g = pairs
    items, zero = scores.shape[1], np.float32(0)
    for first in range(0, items, _ITEMS_PER_PASS):
        low, high = np.uint64(first), np.uint64(min(first + _ITEMS_PER_PASS, items))
        for row in range(len(scores)):
            for unit in range(len(item_part)):
                base, scale = user_part[row, unit], output[unit - 1] if unit else zero
                wa, wb, wc = weights[0, unit], weights[1, unit], weights[2, unit]
                wd, we, wf, wg = weights[3, unit], weights[4, unit], weights[5, unit], weights[6, unit]
                for i in range(low, high):
                    total = item_part[unit, i] + base + wa * a[row, i] + wb * b[row, i]
                    total += (
                        wc * c[row, i] + wd * d[row, i] + we * e[row, i] + wf * f[row, i] + wg * g[row, i]
                    )
                    if unit == 0:
                        scores[row, i] = total
                    else:
                        scores[row, i] += scale * (total if total > zero else zero)

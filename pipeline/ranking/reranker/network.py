"""From features to scores: a weighted sum, plus one small layer through which features interact."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.data.log import Array
from pipeline.errors import InputError
from pipeline.kernels.simd import LANES
from pipeline.kernels.threads import inlined, kernel
from pipeline.ranking.components import Components
from pipeline.ranking.features.base import Horizon


class Weights(NamedTuple):
    """score = features · linear + ramp(features · hidden + bias) · output"""

    linear: Array
    hidden: Array
    bias: Array
    output: Array


class Reranker(NamedTuple):
    """Weights by feature name. A feature that it does not name has no effect."""

    features: Array
    weights: Weights
    mean: Array  # per feature: over the candidates that it was trained on
    # Each feature is held to the range that training saw. Beyond it, the network would only extrapolate.
    low: Array
    high: Array

    @classmethod
    def prior(cls, components: Components, horizon: Horizon) -> "Reranker":
        """Return the reranker that has learned nothing."""
        linear, nothing = prior_weights(components, horizon), np.zeros(0, np.float32)
        weights = Weights(linear, np.zeros((len(linear), 0), np.float32), nothing, nothing)
        unbounded = np.full(len(linear), np.inf, np.float32)
        return cls(np.array(components.features), weights, 0 * linear, -unbounded, unbounded).trimmed()

    def trimmed(self) -> "Reranker":
        """Return the same reranker without the features that have no weight."""
        linear, hidden, bias, output = self.weights
        kept = (linear != 0) | hidden.any(axis=1)
        weights = Weights(linear[kept], hidden[kept], bias, output)
        return Reranker(self.features[kept], weights, self.mean[kept], self.low[kept], self.high[kept])


def prior_weights(components: Components, horizon: Horizon) -> Array:
    """Return the weight that each of the components' features has before training."""
    weights = [
        group.priors.get(horizon, {}).get(name, 0) for group in components.groups for name in group.features
    ]
    return np.array(weights, np.float32)


class Network:
    """A reranker, ready to score tables whose features are in a given order."""

    def __init__(self, reranker: Reranker, features: Sequence[str]) -> None:
        if missing := set(reranker.features.tolist()) - set(features):
            raise InputError(
                f"This model was trained with the feature {missing.pop()!r}, which its group no longer has. "
                "Train again, or go back to the code that it was trained with."
            )
        self.reranker, reranker = reranker, reranker.trimmed()
        self.rows = np.array([features.index(name) for name in reranker.features.tolist()], np.int64)
        self.mean, (linear, hidden, bias, output) = reranker.mean, reranker.weights
        parts = reranker.low, reranker.high, np.vstack([hidden.T, linear]), bias, output
        self._arrays: list[Array] = [self.rows, *(np.array(part, np.float32, order="C") for part in parts)]

    def score(self, values: Array, queries: Array, count: Array, scores: Array) -> None:
        """Write into `scores` those of the first `count` candidates of each of these `queries`.

        `values` holds features × queries × candidates, and `scores` queries × candidates.
        """
        rows, low, high, layer, bias, output = self._arrays
        _score(rows, low, high, layer, bias, output, values, queries, count, scores)


@inlined
def ramp(value: np.float32) -> tuple[np.float32, np.float32]:
    """Return max(0, value) with its corner rounded, which makes fits more alike, and its slope."""
    zero, one = np.float32(0), np.float32(1)
    slope = min(max((value + one) * np.float32(0.5), zero), one)
    return slope * slope + max(value - one, zero), slope


@kernel
def _score(
    rows: Array,
    low: Array,
    high: Array,
    layer: Array,
    bias: Array,
    output: Array,
    values: Array,
    queries: Array,
    count: Array,
    scores: Array,
) -> None:
    """`layer` holds a row of weights for each hidden unit, and then the linear weights."""
    room = values.shape[2] + LANES
    input_room, unit_room = np.zeros(len(rows) * room, np.float32), np.zeros(len(layer) * room, np.float32)
    for query in queries:
        # In whole lanes, so that a candidate's score is rounded alike wherever it stands.
        size, width = count[query], (count[query] // LANES + 1) * LANES
        inputs = input_room[: len(rows) * width].reshape((len(rows), width))
        units = unit_room[: len(layer) * width].reshape((len(layer), width))
        for feature, row in enumerate(rows):
            source, target, least, most = values[row, query], inputs[feature], low[feature], high[feature]
            for at in range(size):
                target[at] = min(max(source[at], least), most)
        if len(rows):
            np.dot(layer, inputs, units)
        total = units[-1]
        for unit in range(len(bias)):
            shift, weight, own = bias[unit], output[unit], units[unit]
            for at in range(width):
                total[at] += weight * ramp(own[at] + shift)[0]
        for at in range(size):
            scores[query, at] = total[at]

"""From features to scores: a weighted sum, plus one small layer through which features interact."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline.data.log import Array
from pipeline.errors import InputError
from pipeline.kernels.arrays import writable
from pipeline.kernels.simd import LANES, add, larger, load, multiply, prefetch, spread, store
from pipeline.kernels.threads import inlined, kernel
from pipeline.ranking.components import Components
from pipeline.ranking.features.base import Horizon

# The kernel keeps the sums of so many hidden units for so many candidates in the processor's registers.
_UNITS, _CANDIDATES = 4, 2 * LANES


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
        idle = 0, -len(bias) % _UNITS  # Units without weights fill the last group.
        hidden, bias, output = np.pad(hidden, ((0, 0), idle)), np.pad(bias, idle), np.pad(output, idle)
        parts = reranker.low, reranker.high, linear, hidden, bias, output
        self._arrays: list[Array] = [self.rows, *(np.array(part, np.float32, order="C") for part in parts)]

    def score(self, values: Array, queries: Array, count: Array, scores: Array) -> None:
        """Write into `scores` those of the first `count` candidates of each of these `queries`.

        `values` holds features × queries × candidates, and `scores` queries × candidates.
        """
        rows, low, high, linear, hidden, bias, output = self._arrays
        values = writable(values, np.float32)
        _score(rows, low, high, linear, hidden, bias, output, values, queries, count, scores)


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
    linear: Array,
    hidden: Array,
    bias: Array,
    output: Array,
    values: Array,
    queries: Array,
    count: Array,
    scores: Array,
) -> None:
    """It works in whole lanes, so a candidate's score is rounded alike wherever it stands."""
    width = values.shape[2]
    room = (width // _CANDIDATES + 1) * _CANDIDATES
    inputs, totals = np.zeros((len(rows), room), np.float32), np.empty(room, np.float32)
    for query in queries:
        size = count[query]
        whole = min(size + LANES - 1, width) // LANES * LANES
        for feature, row in enumerate(rows):
            first, least, most = (row * values.shape[1] + query) * width, low[feature], high[feature]
            for at in range(0, whole, LANES):
                prefetch(values, first + width + at)  # for the next query
                lanes = larger(load(values, first + at), spread(least))
                store(inputs, feature * room + at, _smaller(lanes, spread(most)))
            for at in range(whole, size):
                inputs[feature, at] = min(max(values[row, query, at], least), most)
        for at in range(0, size, _CANDIDATES):
            left = right = spread(0)
            for feature in range(len(rows)):
                pair = load(inputs, feature * room + at), load(inputs, feature * room + at + LANES)
                left, right = _plus((left, right), linear[feature], pair)
            for unit in range(0, len(bias), _UNITS):
                left, right = _plus_units((left, right), inputs, at, hidden, bias, output, unit)
            store(totals, at, left)
            store(totals, at + LANES, right)
        for at in range(size):
            scores[query, at] = totals[at]


@inlined
def _plus_units(
    totals: Any, inputs: Array, at: int, hidden: Array, bias: Array, output: Array, unit: int
) -> Any:
    """Return the `totals` of the candidates from `at` on, plus the outputs of four units from `unit` on."""
    first, second, third, fourth = (
        (spread(bias[unit]), spread(bias[unit])),
        (spread(bias[unit + 1]), spread(bias[unit + 1])),
        (spread(bias[unit + 2]), spread(bias[unit + 2])),
        (spread(bias[unit + 3]), spread(bias[unit + 3])),
    )
    for feature in range(len(inputs)):
        place, own = feature * inputs.shape[1] + at, np.uint64(unit)
        pair = load(inputs, place), load(inputs, place + LANES)
        first = _plus(first, hidden[feature, own], pair)
        second = _plus(second, hidden[feature, own + np.uint64(1)], pair)
        third = _plus(third, hidden[feature, own + np.uint64(2)], pair)
        fourth = _plus(fourth, hidden[feature, own + np.uint64(3)], pair)
    totals = _plus(totals, output[unit], _ramps(first))
    totals = _plus(totals, output[unit + 1], _ramps(second))
    totals = _plus(totals, output[unit + 2], _ramps(third))
    return _plus(totals, output[unit + 3], _ramps(fourth))


@inlined
def _plus(sums: Any, weight: np.float32, pair: Any) -> Any:
    """Return a pair of lanes plus `weight` times another."""
    return add(sums[0], multiply(spread(weight), pair[0])), add(sums[1], multiply(spread(weight), pair[1]))


@inlined
def _ramps(pair: Any) -> Any:
    return _ramp_in_lanes(pair[0]), _ramp_in_lanes(pair[1])


@inlined
def _ramp_in_lanes(values: Any) -> Any:
    slope = _smaller(larger(multiply(add(values, spread(1)), spread(0.5)), spread(0)), spread(1))
    return add(multiply(slope, slope), larger(add(values, spread(-1)), spread(0)))


@inlined
def _smaller(one: Any, other: Any) -> Any:
    return multiply(larger(multiply(one, spread(-1)), multiply(other, spread(-1))), spread(-1))

"""From features to scores: a weighted sum, plus one small layer through which features interact."""

from typing import Literal, NamedTuple

import numpy as np

from pipeline.config.ranker import RankerSettings
from pipeline.data.log import Array
from pipeline.kernels.threads import inlined, kernel
from pipeline.ranking.features import FEATURES

# Lists for the time to come, or the very next item or basket.
Horizon = Literal["later", "next"]
HORIZONS: tuple[Horizon, ...] = ("later", "next")

# What the weights are with nothing to learn from, and what they are drawn toward with little.
_OWN = {"had": 1.0, "had_lately": 1.0, "against": -2.0}
_PRIORS = {
    "later": {"count_4": 0.3, "returning_short": 0.15, "returning_long": 0.15, "taste_rank": 0.15}
    | {"together": 0.5, "following": 0.3, **_OWN},
    "next": {"count_1": 0.15, "count_2": 0.15, "count_4": 0.25, "taste_rank": 0.1}
    | {"together_last": 0.5, "following_last": 0.5, "near_live": 0.5, "next_live": 0.3, **_OWN},
}


class Weights(NamedTuple):
    """score = features · linear + ramp(features · hidden + bias) · output"""

    linear: Array
    hidden: Array
    bias: Array
    output: Array


class Reranker(NamedTuple):
    weights: Weights
    usual: Array  # each feature's mean over candidates

    @classmethod
    def prior(cls, horizon: Horizon, settings: RankerSettings) -> "Reranker":
        linear = np.array([_PRIORS[horizon].get(name, 0) for name in FEATURES], np.float32) * used_features(
            settings
        )
        nothing = np.zeros(0, np.float32)
        return cls(Weights(linear, np.zeros((len(linear), 0), np.float32), nothing, nothing), 0 * linear)

    def scores(self, table: Array) -> Array:
        """The last two axes of `table` are FEATURES and candidates."""
        linear, hidden, bias, output = self.weights
        tables = table if table.ndim == 3 else table[None]
        scores = linear @ tables
        _add_units(scores, hidden.T @ tables, bias, output)
        return np.asarray(scores if table.ndim == 3 else scores[0])


@inlined
def ramp(value: np.float32) -> tuple[np.float32, np.float32]:
    """max(0, value) with its corner rounded, which makes fits more alike. Also its slope."""
    zero, one = np.float32(0), np.float32(1)
    slope = min(max((value + one) * np.float32(0.5), zero), one)
    return slope * slope + max(value - one, zero), slope


@kernel
def _add_units(scores: Array, units: Array, bias: Array, output: Array) -> None:
    for row in range(len(scores)):
        for unit in range(len(bias)):
            shift, weight = bias[unit], output[unit]
            for at in range(scores.shape[1]):
                scores[row, at] += weight * ramp(units[row, unit, at] + shift)[0]


def used_features(settings: RankerSettings) -> Array:
    return np.array([getattr(settings, group, True) for group in FEATURES.values()])

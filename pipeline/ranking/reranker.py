"""From features to scores: a weighted sum, plus one small layer through which features interact."""

from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from pipeline.config.ranker import RankerSettings
from pipeline.data.log import Array
from pipeline.kernels.threads import inlined, kernel
from pipeline.models.histories import offsets, spans
from pipeline.ranking.features import FEATURES, ITEM_FEATURES, MODEL_AT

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
_BATCH = 64
_STEPS = 7  # times the root of the number of questions
_RATE = 0.012
_PENALTY = 8.0
_MEMBERS = 2  # networks from different starts, whose mean is a little more accurate, and steadier
# A few best-sellers make up much of any window. Blurring their features keeps them from being memorised.
_BLUR = 0.15
# A model's features vary with its seed. Scaled down, they get a weight only where they earn it.
_MODEL_SCALE = 0.3
# The future is less like the windows than they are like each other, so only this share of a fit is kept.
_TRUST = {"later": 0.8, "next": 0.9}


class Examples(NamedTuple):
    """Questions whose candidates held a target, each with those targets and a sample of the others."""

    table: Array  # candidates × FEATURES
    offset: Array  # the prior's score, raised by how many candidates a sampled one stands for
    gain: Array  # what a high rank is worth
    lengths: Array  # per question: its candidates
    targets: int  # of all questions that were asked
    found: int  # how many of them were candidates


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
        linear = np.array([_PRIORS[horizon].get(name, 0) for name in FEATURES], np.float32) * _used(settings)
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
def _ramp(value: np.float32) -> tuple[np.float32, np.float32]:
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
                scores[row, at] += weight * _ramp(units[row, unit, at] + shift)[0]


def _used(settings: RankerSettings) -> Array:
    return np.array([getattr(settings, group, True) for group in FEATURES.values()])


def train(
    parts: list[Examples], horizon: Horizon, settings: RankerSettings, seed: int
) -> tuple[Reranker, list[float]]:
    """A correction to the prior, by Adam on a softmax loss, and its curve."""
    prior, rng = Reranker.prior(horizon, settings), np.random.default_rng(seed)
    # A view for each question, as one copy of all would double the memory.
    tables = [part.table[low:high] for part in parts for low, high in pairwise(offsets(part.lengths))]
    if not tables:
        return prior, []
    offset, gain, lengths = map(
        np.concatenate, zip(*((p.offset, p.gain, p.lengths) for p in parts), strict=True)
    )
    questions, start, size = len(lengths), offsets(lengths), min(_BATCH, len(lengths))
    gain *= questions / gain.sum()
    some = np.concatenate([part.table[:: -(-len(gain) // 50_000)] for part in parts], dtype=np.float64)
    mean = some.mean(axis=0).astype(np.float32)
    # A feature that never varied teaches nothing, and must not get a weight by chance.
    varies = np.ptp(some, axis=0) > 0
    scale = ((_used(settings) & varies) / (some.std(axis=0) + 0.05)).astype(np.float32)
    scale[MODEL_AT:] *= _MODEL_SCALE
    blur = rng.standard_normal((4096, len(mean)), dtype=np.float32) * np.float32(_BLUR)
    blur *= (scale > 0) & (np.arange(len(mean)) < ITEM_FEATURES)
    blur -= mean * scale

    units, curves, members = settings.hidden_units, [], []
    steps = 30 + round(_STEPS * questions**0.5)
    for _ in range(_MEMBERS if units else 1):
        order = np.concatenate([rng.permutation(questions) for _ in range(-(-steps * size // questions))])
        hidden = rng.normal(0, 0.5 * len(mean) ** -0.5, (len(mean), units)).astype(np.float32)
        weights = Weights(
            np.zeros_like(mean), hidden, np.zeros(units, np.float32), np.zeros(units, np.float32)
        )
        adam, losses = _Adam(weights, _PENALTY / questions), []
        for step, batch in enumerate(order[: steps * size].reshape(steps, size), 1):
            rows = spans(start[batch], lengths[batch])
            table = np.concatenate([tables[question] for question in batch.tolist()])
            _standardise(table, scale, blur, int(rng.integers(len(blur))))
            loss, slopes = gradient(weights, table, offset[rows], gain[rows], offsets(lengths[batch]))
            adam.step(slopes, step, _RATE * min(1, 2 * (1 - step / steps)))
            losses.append((loss * size, gain[rows].sum()))
        members.append(weights)
        # By gain and not by question, or the curve would mostly show which batches had many targets.
        curves.append([np.divide(*part.sum(axis=0)) for part in np.array_split(losses, 10)])

    linears, *layers = zip(*members, strict=True)
    hidden, bias, output = (np.concatenate(parts, axis=-1) for parts in layers)
    share, hidden = _TRUST[horizon] / len(members), hidden * scale[:, None]
    unscaled = (
        prior.weights.linear + share * sum(linears) * scale,
        hidden,
        bias - mean @ hidden,
        share * output,
    )
    return Reranker(Weights(*unscaled), mean), np.mean(curves, axis=0).tolist()


class _Adam:
    def __init__(self, weights: Weights, penalty: float) -> None:
        self._weights, self._penalty = weights, penalty
        self._speeds, self._squares = ([np.zeros_like(part) for part in weights] for _ in range(2))

    def step(self, slopes: Weights, step: int, rate: float) -> None:
        for part, slope, speed, square in zip(
            self._weights, slopes, self._speeds, self._squares, strict=True
        ):
            slope += self._penalty * part
            speed += 0.1 * (slope - speed)
            square += 0.01 * (slope**2 - square)
            part -= rate * speed / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
            # A unit that dies away leaves numbers so small that arithmetic on them is slow.
            part *= abs(part) > 1e-9


def gradient(
    weights: Weights, table: Array, offset: Array, gain: Array, start: Array
) -> tuple[float, Weights]:
    """The mean over questions of -Σ gain × log softmax(score + offset), and its gradient."""
    units = table @ weights.hidden
    loss, slope, output = _backward(table @ weights.linear + offset, units, weights, gain, start)
    return loss, Weights(slope @ table, table.T @ units, np.ones_like(slope) @ units, output)


@kernel
def _standardise(table: Array, scale: Array, shift: Array, first: int) -> None:
    for row in range(len(table)):
        noise = np.uint64((first + row) % len(shift))
        for feature in range(len(scale)):
            table[row, feature] = table[row, feature] * scale[feature] + shift[noise, feature]


@kernel
def _backward(
    scores: Array, units: Array, weights: Weights, gain: Array, start: Array
) -> tuple[float, Array, Array]:
    """The loss, and its slopes in the scores and the output weights. `units` becomes the slope in them."""
    bias, output, zero = weights.bias, weights.output, np.float32(0)
    slope, output_slope, loss = np.empty_like(scores), np.zeros_like(output), 0.0
    for question in range(len(start) - 1):
        rows = range(np.uint64(start[question]), np.uint64(start[question + 1]))
        best, total, gains = np.float32(-np.inf), zero, zero
        for at in rows:
            score = scores[at]
            for unit in range(len(bias)):
                score += _ramp(units[at, unit] + bias[unit])[0] * output[unit]
            scores[at], best = score, max(best, score)
        for at in rows:
            slope[at] = np.exp(max(scores[at] - best, np.float32(-30)))
            total, gains = total + slope[at], gains + gain[at]
        whole = best + np.log(total)
        for at in rows:
            loss += gain[at] * (whole - scores[at])
            own = slope[at] = (slope[at] / total * gains - gain[at]) / np.float32(len(start) - 1)
            for unit in range(len(bias)):
                value, rise = _ramp(units[at, unit] + bias[unit])
                output_slope[unit] += own * value
                units[at, unit] = own * output[unit] * rise
    return loss / (len(start) - 1), slope, output_slope

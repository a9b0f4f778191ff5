"""Fits a reranker to examples."""

from typing import NamedTuple

import numpy as np

from pipeline.config.ranker import RankerSettings
from pipeline.data.log import Array
from pipeline.kernels.order import offsets
from pipeline.kernels.threads import kernel
from pipeline.ranking.features import FEATURES, ITEM_FEATURES, MODEL_AT
from pipeline.ranking.reranker import Horizon, Reranker, Weights, ramp, used_features
from pipeline.ranking.samples import Examples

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
_ROWS_FOR_MOMENTS = 20_000


class _Batch(NamedTuple):
    """Room for any batch's candidates. Question q has the rows start[q]:start[q + 1]."""

    table: Array
    offset: Array
    gain: Array
    start: Array


def train(
    windows: list[Examples], horizon: Horizon, settings: RankerSettings, seed: int
) -> tuple[Reranker, list[float]]:
    """A correction to the prior, by Adam on a softmax loss, and its curve."""
    prior, rng = Reranker.prior(horizon, settings), np.random.default_rng(seed)
    windows = [window for window in windows if len(window.lengths)]
    if not windows:
        return prior, []
    mean, scale = _moments(windows)
    scale *= used_features(settings)
    scale[MODEL_AT:] *= _MODEL_SCALE
    blur = rng.standard_normal((4096, len(mean)), dtype=np.float32) * np.float32(_BLUR)
    blur *= (scale > 0) & (np.arange(len(mean)) < ITEM_FEATURES)
    blur -= mean * scale

    count = _MEMBERS if settings.hidden_units else 1
    members, curves = zip(
        *(_member(windows, scale, blur, settings.hidden_units, rng) for _ in range(count)), strict=True
    )
    linears, *layers = zip(*members, strict=True)
    hidden, bias, output = (np.concatenate(parts, axis=-1) for parts in layers)
    share, hidden = _TRUST[horizon] / len(members), hidden * scale[:, None]
    linear = prior.weights.linear + share * sum(linears) * scale
    weights = Weights(linear, hidden, bias - mean @ hidden, share * output)
    return Reranker(weights, mean), np.mean(curves, axis=0).tolist()


def _moments(windows: list[Examples]) -> tuple[Array, Array]:
    """Each feature's mean, and the factor that standardises it."""
    step, parts = -(-sum(len(window.gain) for window in windows) // _ROWS_FOR_MOMENTS), []
    for window in windows:
        question = np.repeat(np.arange(len(window.lengths)), window.lengths)[::step]
        parts.append(window.table[::step] * window.unit[question])
    some = np.concatenate(parts, dtype=np.float64)
    # A feature that never varied teaches nothing, and must not get a weight by chance.
    scale = (np.ptp(some, axis=0) > 0) / (some.std(axis=0) + 0.05)
    return some.mean(axis=0).astype(np.float32), scale.astype(np.float32)


def _member(
    windows: list[Examples], scale: Array, blur: Array, units: int, rng: np.random.Generator
) -> tuple[Weights, list[float]]:
    """On standardised features."""
    starts, ends = [offsets(w.lengths) for w in windows], offsets(np.array([len(w.lengths) for w in windows]))
    questions, features = int(ends[-1]), len(FEATURES)
    size, steps = min(_BATCH, questions), 30 + round(_STEPS * questions**0.5)
    per_gain = np.float32(questions / sum(window.gain.sum(dtype=np.float64) for window in windows))
    order = np.concatenate([rng.permutation(questions) for _ in range(-(-steps * size // questions))])

    flat, slopes, speeds, squares = np.zeros((4, (features + 2) * units + features), np.float32)
    linear, hidden, bias, output = np.split(flat, np.cumsum([features, features * units, units]))
    weights, losses = Weights(linear, hidden.reshape(features, units), bias, output), []
    hidden[:] = rng.normal(0, 0.5 * features**-0.5, len(hidden))
    rows = size * max(int(window.lengths.max()) for window in windows)
    offset, gain = np.empty((2, rows), np.float32)
    batch = _Batch(np.empty((rows, features), np.float32), offset, gain, np.zeros(size + 1, np.int64))
    for step, chosen in enumerate(np.sort(order[: steps * size].reshape(steps, size)), 1):
        noise = int(rng.integers(len(blur)))
        for window, start, first in zip(windows, starts, ends[:-1].tolist(), strict=True):
            _gather(window, start, first, chosen, scale, blur, noise, batch)
        table, offset, gain = (column[: batch.start[-1]] for column in batch[:3])
        gain *= per_gain
        loss, found = gradient(weights, table, offset, gain, batch.start)
        np.concatenate(found, axis=None, out=slopes)
        rate = _RATE * min(1, 2 * (1 - step / steps))
        _adam(flat, slopes, speeds, squares, _PENALTY / questions, step, rate)
        losses.append((loss * size, gain.sum()))
    # By gain and not by question, or the curve would mostly show which batches had many targets.
    return weights, [np.divide(*part.sum(axis=0)) for part in np.array_split(losses, 10)]


@kernel
def _gather(
    window: Examples,
    start: Array,
    first: int,
    chosen: Array,
    scale: Array,
    shift: Array,
    noise: int,
    batch: _Batch,
) -> None:
    """Put in those of the `chosen` questions that are this window's, which are numbered from `first`."""
    factor, table = np.empty_like(scale), window.table
    for number in range(len(chosen)):
        question, to = chosen[number] - first, np.uint64(batch.start[number])
        if not 0 <= question < len(window.lengths):
            continue
        for feature in range(len(scale)):
            factor[feature] = window.unit[question, feature] * scale[feature]
        for row in range(np.uint64(start[question]), np.uint64(start[question + 1])):
            blurred = (np.uint64(noise) + to) % np.uint64(len(shift))
            for feature in range(len(scale)):
                batch.table[to, feature] = table[row, feature] * factor[feature] + shift[blurred, feature]
            batch.offset[to], batch.gain[to] = window.offset[row], window.gain[row]
            to += np.uint64(1)
        batch.start[number + 1] = to


@kernel
def _adam(
    weights: Array, slopes: Array, speeds: Array, squares: Array, penalty: float, step: int, rate: float
) -> None:
    rate, filled = rate / (1 - 0.9**step), 1 - 0.99**step
    for at in range(len(weights)):
        slope = slopes[at] + penalty * weights[at]
        speeds[at] += 0.1 * (slope - speeds[at])
        squares[at] += 0.01 * (slope**2 - squares[at])
        weight = weights[at] - rate * speeds[at] / (np.sqrt(squares[at] / filled) + 1e-8)
        # A unit that dies away leaves numbers so small that arithmetic on them is slow.
        weights[at] = weight if abs(weight) > 1e-9 else 0


def gradient(
    weights: Weights, table: Array, offset: Array, gain: Array, start: Array
) -> tuple[float, Weights]:
    """The mean over questions of -Σ gain × log softmax(score + offset), and its gradient."""
    units = table @ weights.hidden
    loss, slope, output = _backward(table @ weights.linear + offset, units, weights, gain, start)
    return loss, Weights(slope @ table, table.T @ units, np.ones_like(slope) @ units, output)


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
                score += ramp(units[at, unit] + bias[unit])[0] * output[unit]
            scores[at], best = score, max(best, score)
        for at in rows:
            slope[at] = np.exp(max(scores[at] - best, np.float32(-30)))
            total, gains = total + slope[at], gains + gain[at]
        whole = best + np.log(total)
        for at in rows:
            loss += gain[at] * (whole - scores[at])
            own = slope[at] = (slope[at] / total * gains - gain[at]) / np.float32(len(start) - 1)
            for unit in range(len(bias)):
                value, rise = ramp(units[at, unit] + bias[unit])
                output_slope[unit] += own * value
                units[at, unit] = own * output[unit] * rise
    return loss / (len(start) - 1), slope, output_slope

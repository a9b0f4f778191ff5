"""Fits a reranker to examples."""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import Array
from pipeline.kernels.order import offsets
from pipeline.kernels.threads import kernel
from pipeline.ranking.components import Components
from pipeline.ranking.features.base import Horizon
from pipeline.ranking.reranker.network import Reranker, Weights, prior_weights, ramp
from pipeline.ranking.reranker.samples import Examples

_BATCH = 64
_RATE = 0.012
_INPUT_NOISE = 0.15  # A few best-sellers make up much of any window, and must not be memorised.
# A model's features vary with its seed. Scaled down, they get a weight only where they earn it.
_MODEL_SCALE = 0.3
_ROWS_FOR_MOMENTS = 20_000
_DRIFT = 0.25  # of its range, by which a feature may go beyond it, as the log grows
_UNUSUAL_USERS = 0.025  # of the queries, at either end of a feature


class _Schedule(NamedTuple):
    steps: int  # times the root of the number of queries
    penalty: float
    members: int  # networks from different starts, whose mean is a little more accurate, and steadier
    # The future is less like the windows than they are like each other, so only this share of a fit is kept.
    trust: float


# A given list has few candidates, so its steps are cheap.
_SCHEDULES = {
    "later": _Schedule(steps=7, penalty=8, members=2, trust=0.8),
    "next": _Schedule(steps=7, penalty=8, members=2, trust=0.9),
    "given": _Schedule(steps=20, penalty=16, members=3, trust=1),
}


class _Batch(NamedTuple):
    """Room for any batch's candidates. Query q has the rows start[q]:start[q + 1]."""

    table: Array
    offset: Array
    gain: Array
    start: Array


def train(
    windows: list[Examples], components: Components, horizon: Horizon, hidden_units: int, seed: int
) -> tuple[Reranker, list[float]]:
    """Fit a correction to the prior by Adam on a softmax loss, and return the reranker and the
    loss's curve.
    """
    windows, rng = [window for window in windows if len(window.lengths)], np.random.default_rng(seed)
    if not windows:
        return Reranker.prior(components, horizon), []
    features = [(group, name) for group in components.groups for name in group.features]
    (mean, scale), (low, high) = _moments(windows), _ranges(windows)
    scale[[group.uses_model for group, _ in features]] *= _MODEL_SCALE
    if horizon == "given":
        scale *= np.array([group.scale_in_given_lists for group, _ in features], np.float32)
    scale[[name in group.retired for group, name in features]] = 0
    noise = rng.standard_normal((4096, len(mean)), dtype=np.float32) * np.float32(_INPUT_NOISE)
    noise *= (scale > 0) & [name in group.item_features for group, name in features]
    noise -= mean * scale

    # Features that can get no weight are left out, to save time.
    schedule, used = _SCHEDULES[horizon], np.flatnonzero(scale)
    windows = [w._replace(table=w.table.take(used, axis=1), unit=w.unit.take(used, axis=1)) for w in windows]
    count = schedule.members if hidden_units else 1
    members, curves = zip(
        *(_member(windows, used, scale, noise, hidden_units, schedule, rng) for _ in range(count)),
        strict=True,
    )
    linears, *layers = zip(*members, strict=True)
    hidden, bias, output = (np.concatenate(parts, axis=-1) for parts in layers)
    share, hidden = schedule.trust / len(members), hidden * scale[:, None]
    linear = prior_weights(components, horizon) + share * sum(linears) * scale
    weights = Weights(linear, hidden, bias - mean @ hidden, share * output)
    # A feature that never varied has only its prior weight, which holds at any value.
    low, high = np.where(scale > 0, low, -np.inf), np.where(scale > 0, high, np.inf)
    reranker = Reranker(np.array(components.features), weights, mean, low, high)
    return reranker.trimmed(), np.mean(curves, axis=0).tolist()


def _moments(windows: list[Examples]) -> tuple[Array, Array]:
    """Return each feature's mean, and the factor that standardises it."""
    step, parts = -(-sum(len(window.gain) for window in windows) // _ROWS_FOR_MOMENTS), []
    for window in windows:
        query = np.repeat(np.arange(len(window.lengths)), window.lengths)[::step]
        parts.append(window.table[::step] * window.unit[query])
    some = np.concatenate(parts, dtype=np.float64)
    # A feature that never varied teaches nothing, and must not get a weight by chance.
    scale = (np.ptp(some, axis=0) > 0) / (some.std(axis=0) + 0.05)
    return some.mean(axis=0).astype(np.float32), scale.astype(np.float32)


def _ranges(windows: list[Examples]) -> tuple[Array, Array]:
    """Return the lowest and the highest value of each feature at which the network can be trusted."""
    extremes = [_extremes(window, offsets(window.lengths)) for window in windows]
    low, high = (np.concatenate(parts) for parts in zip(*extremes, strict=True))
    bounds = np.array([low.min(axis=0), high.max(axis=0)])
    bounds += np.array([[-_DRIFT], [_DRIFT]], np.float32) * (bounds[1] - bounds[0])
    # A feature of the user alone has one value for a whole query, so its extremes rest on a user or two.
    is_of_user = (low == high).all(axis=0)
    usual = np.quantile(low, [_UNUSUAL_USERS, 1 - _UNUSUAL_USERS], axis=0)
    is_of_user &= usual[0] < usual[1]  # A flag that few users have would otherwise be lost.
    bounds[:, is_of_user] = usual[:, is_of_user]
    return bounds[0], bounds[1]


@kernel
def _extremes(window: Examples, start: Array) -> tuple[Array, Array]:
    """Return queries × features, twice: the lowest and the highest value among each query's candidates."""
    low, high = np.full_like(window.unit, np.inf), np.full_like(window.unit, -np.inf)
    for query in range(len(window.lengths)):
        least, most, unit = low[query], high[query], window.unit[query]
        for row in range(start[query], start[query + 1]):
            for feature in range(len(unit)):
                value = np.float32(window.table[row, feature]) * unit[feature]
                least[feature], most[feature] = min(least[feature], value), max(most[feature], value)
    return low, high


def _member(
    windows: list[Examples],
    used: Array,
    scale: Array,
    noise: Array,
    units: int,
    schedule: _Schedule,
    rng: np.random.Generator,
) -> tuple[Weights, list[float]]:
    """Train one network on standardised features, and return its weights and its curve.

    The windows hold only the `used` features. The others get weights of 0.
    """
    all_features, scale, noise = len(scale), scale[used], noise.take(used, axis=1)
    starts, ends = [offsets(w.lengths) for w in windows], offsets(np.array([len(w.lengths) for w in windows]))
    queries, features = int(ends[-1]), len(scale)
    size, steps = min(_BATCH, queries), 30 + round(schedule.steps * queries**0.5)
    per_gain = np.float32(queries / sum(window.gain.sum(dtype=np.float64) for window in windows))
    order = np.concatenate([rng.permutation(queries) for _ in range(-(-steps * size // queries))])

    flat, slopes, speeds, squares = np.zeros((4, (features + 2) * units + features), np.float32)
    linear, hidden, bias, output = np.split(flat, np.cumsum([features, features * units, units]))
    weights, losses = Weights(linear, hidden.reshape(features, units), bias, output), []
    weights.hidden[:] = rng.normal(0, 0.5 * all_features**-0.5, (all_features, units))[used]
    rows = size * max(int(window.lengths.max()) for window in windows)
    offset, gain = np.empty((2, rows), np.float32)
    batch = _Batch(np.empty((rows, features), np.float32), offset, gain, np.zeros(size + 1, np.int64))
    for step, chosen in enumerate(np.sort(order[: steps * size].reshape(steps, size)), 1):
        noise_row = int(rng.integers(len(noise)))
        for window, start, first in zip(windows, starts, ends[:-1].tolist(), strict=True):
            _gather(window, start, first, chosen, scale, noise, noise_row, batch)
        table, offset, gain = (column[: batch.start[-1]] for column in batch[:3])
        gain *= per_gain
        loss, found = gradient(weights, table, offset, gain, batch.start)
        np.concatenate(found, axis=None, out=slopes)
        rate = _RATE * min(1, 2 * (1 - step / steps))
        _adam(flat, slopes, speeds, squares, schedule.penalty / queries, step, rate)
        losses.append((loss * size, gain.sum()))
    linear, hidden = np.zeros(all_features, np.float32), np.zeros((all_features, units), np.float32)
    linear[used], hidden[used] = weights.linear, weights.hidden
    # By gain and not by query, or the curve would mostly show which batches had many targets.
    curve = [np.divide(*part.sum(axis=0)) for part in np.array_split(losses, 10)]
    return Weights(linear, hidden, bias, output), curve


@kernel
def _gather(
    window: Examples,
    start: Array,
    first: int,
    chosen: Array,
    scale: Array,
    noise: Array,
    noise_row: int,
    batch: _Batch,
) -> None:
    """Put into the batch those of the `chosen` queries that are this window's, which are numbered
    from `first`.
    """
    factor, table = np.empty_like(scale), window.table
    for number in range(len(chosen)):
        query, to = chosen[number] - first, np.uint64(batch.start[number])
        if not 0 <= query < len(window.lengths):
            continue
        for feature in range(len(scale)):
            factor[feature] = window.unit[query, feature] * scale[feature]
        for row in range(np.uint64(start[query]), np.uint64(start[query + 1])):
            shift = (np.uint64(noise_row) + to) % np.uint64(len(noise))
            for feature in range(len(scale)):
                batch.table[to, feature] = table[row, feature] * factor[feature] + noise[shift, feature]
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
    """Return the mean over queries of -Σ gain × log softmax(score + offset), and its gradient."""
    units = table @ weights.hidden
    loss, slope, output = _backward(table @ weights.linear + offset, units, weights, gain, start)
    return loss, Weights(slope @ table, table.T @ units, np.ones_like(slope) @ units, output)


@kernel
def _backward(
    scores: Array, units: Array, weights: Weights, gain: Array, start: Array
) -> tuple[float, Array, Array]:
    """Return the loss, and its slopes in the scores and the output weights.

    `units` becomes the slope in them.
    """
    bias, output, zero = weights.bias, weights.output, np.float32(0)
    slope, output_slope, loss = np.empty_like(scores), np.zeros_like(output), 0.0
    for query in range(len(start) - 1):
        rows = range(np.uint64(start[query]), np.uint64(start[query + 1]))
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

"""Learning the weights from what users really had next."""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.models.histories import Histories
from pipeline.models.ranker.scorer import Scorer, Weights
from pipeline.models.ranker.signals import ITEM_SIGNALS, SIGNALS, Evidence
from pipeline.models.top_n import top_n

# What the weights are with nothing to learn from, and what they are drawn toward with little.
_PRIOR = {
    "trend": 0.4,
    "returning_64th": 0.25,
    "returning_4th": 0.2,
    "taste": 0.3,
    "like_last": 0.2,
    "like_liked": 0.2,
    "together": 0.5,
    "following": 0.3,
    "had": 1.0,
    "times_lately": 1.0,
}
_CANDIDATES = 144
_STRAYS = 16  # of the candidates, drawn at random so that far-fetched items cannot score high unnoticed
_BATCH = 64
_MOST_STEPS = 350
_RATE = 0.012
_PENALTY = 12.0
# A few best-sellers make up much of any window. Blurring item signals keeps them from being learned by heart.
_BLUR = 0.15
# The future is less like the windows than they are like each other, so only this share of a lesson is kept.
_TRUST = 0.8


class Lessons(NamedTuple):
    """For each user, the items that the prior ranks first, of which the user had some next."""

    table: Array  # users × candidates × SIGNALS
    prior: Array  # users × candidates: the prior's scores; far below the rest where candidates ran out
    gain: Array  # users × candidates: what a high rank is worth


def prior_weights(used: Array) -> Weights:
    linear = np.array([_PRIOR.get(name, 0) for name in SIGNALS], dtype=np.float32) * used
    nothing = np.zeros(0, dtype=np.float32)
    return Weights(linear, np.zeros((len(SIGNALS), 0), dtype=np.float32), nothing, nothing)


def draw_lessons(
    evidence: Evidence, seen: Histories | None, gain: Array, prior: Weights, rng: np.random.Generator
) -> Lessons:
    """`gain` is rows × items. Users with no gain among their candidates are left out."""
    rows, items = gain.shape
    scores = Scorer(prior, evidence.items).scores(evidence)
    scores[np.arange(rows)[:, None], rng.integers(0, items, (rows, _STRAYS))] = np.inf
    item = top_n(scores, _CANDIDATES, seen).item
    item = np.pad(item, [(0, 0), (0, _CANDIDATES - item.shape[1])], constant_values=UNKNOWN)
    gain = np.take_along_axis(gain, item, axis=1) * (item != UNKNOWN)
    useful = np.flatnonzero(gain.any(axis=1))
    table = evidence.table(np.repeat(useful, _CANDIDATES), item[useful].ravel())
    table = table.reshape(len(useful), _CANDIDATES, len(SIGNALS))
    return Lessons(
        table, np.where(item[useful] == UNKNOWN, np.float32(-50), table @ prior.linear), gain[useful]
    )


def learn(
    lessons: Lessons, prior: Weights, used: Array, units: int, rng: np.random.Generator
) -> tuple[Weights, Array, list[float]]:
    """A correction to the prior, by Adam. Returns the weights, the signals' means and the loss curve."""
    table, prior_scores, gain = lessons
    users, candidates, signals = table.shape
    some = table[:: -(-users // 1000)].reshape(-1, signals).astype(np.float64)
    mean, scale = some.mean(axis=0).astype(np.float32), (used / (some.std(axis=0) + 0.05)).astype(np.float32)
    gain = gain / gain.sum(axis=1).mean()
    size = min(_BATCH, users)
    blur = rng.standard_normal((4 * size, candidates, signals), dtype=np.float32) * np.float32(_BLUR)
    blur *= used & (np.arange(signals) < len(ITEM_SIGNALS))
    blur -= mean * scale

    hidden = rng.normal(0, signals**-0.5, (signals, units)).astype(np.float32)
    weights = Weights(np.zeros_like(mean), hidden, np.zeros(units, np.float32), np.zeros(units, np.float32))
    speeds, squares = ([np.zeros_like(part) for part in weights] for _ in range(2))
    steps, losses = min(_MOST_STEPS, 50 + 20 * users // size), []
    order = np.concatenate([rng.permutation(users) for _ in range(-(-steps * size // users))])
    for step, batch in enumerate(order[: steps * size].reshape(steps, size), 1):
        standard = table[batch] * scale + blur[rng.integers(3 * size) :][:size]
        loss, slopes = gradient(weights, Lessons(standard, prior_scores[batch], gain[batch]))
        losses.append(loss)
        rate = _RATE * min(1, 2 * (1 - step / steps))
        for part, slope, speed, square in zip(weights, slopes, speeds, squares, strict=True):
            slope += _PENALTY / users * part
            speed += 0.1 * (slope - speed)
            square += 0.01 * (slope**2 - square)
            part -= rate * speed / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)

    linear, hidden = prior.linear + _TRUST * weights.linear * scale, weights.hidden * scale[:, None]
    unscaled = Weights(linear, hidden, weights.bias - mean @ hidden, _TRUST * weights.output)
    return unscaled, mean, [float(part.mean()) for part in np.array_split(losses, 10)]


def gradient(weights: Weights, batch: Lessons) -> tuple[float, Weights]:
    """The mean over users of -Σ gain × log softmax(score + prior), and its gradient."""
    table = batch.table.reshape(-1, batch.table.shape[2])
    units = table @ weights.hidden
    units += weights.bias
    np.maximum(units, 0, out=units)
    scores = (table @ weights.linear + units @ weights.output).reshape(batch.gain.shape) + batch.prior
    scores -= scores.max(axis=1, keepdims=True)
    scores -= np.log(np.exp(scores).sum(axis=1, keepdims=True))
    slope = (
        (np.exp(np.maximum(scores, -30)) * batch.gain.sum(axis=1, keepdims=True) - batch.gain) / len(scores)
    ).ravel()
    output = slope @ units
    np.sign(units, out=units)
    hidden = (table * slope[:, None]).T @ units * weights.output
    slopes = Weights(slope @ table, hidden, slope @ units * weights.output, output)
    return float(-(batch.gain * scores).sum() / len(scores)), slopes

"""The implicit loss: weighted alternating least squares under the networks' prior.

    Σ_events c (1 − U_u · V_i)²  +  Σ_all pairs (U_u · V_i)²  +  λ (|U − ρ T U|² + |V − ρ S V|²)

Each side is solved on axes that turn the second and third terms' matrix into the identity. A step of
conjugate gradients then costs only the row's events, and few steps are needed.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pipeline.config.temporalmf import ALSSettings
from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.kernels.simd import LANES, add, aligned_zeros, dot, load, multiply, padded, spread, store
from pipeline.kernels.threads import kernel
from pipeline.models.histories import Histories
from pipeline.models.temporalmf.networks import Networks
from pipeline.models.temporalmf.rows import Rows

_PULL, _STRONGEST_PULL = 0.5, 0.95  # ρ at a `network_weight` of 1, and at most
# When lists are made, an event's confidence is scaled by _OLD, plus up to _RECENT if it is among the latest.
_OLD, _RECENT = 0.2, 2.5
_STEPS, _FOLD_IN_STEPS = 2, 5


class EventFactors(NamedTuple):
    """The factors, on the axes on which users are solved, and padded with zeros to whole lanes."""

    items: Array
    pulls: Array  # users × factors: what the influencers add to the right-hand side; float16

    def user_vectors(self, histories: Histories, settings: ALSSettings) -> Array:
        """Solve each user's vector from their events, so that fresh ones count, and the latest most."""
        pulls = self._pulls(histories)
        vectors = np.zeros_like(pulls)
        events = histories.start, histories.item, _confidence(histories, settings)
        solve_rows(*events, self.items, pulls, _FOLD_IN_STEPS, vectors)
        return vectors

    def contributions(self, history: Histories, settings: ALSSettings, items: Array) -> Array:
        """Return what each of one user's events adds to the scores of `items`.

        A last row holds what the user's influencers add.
        """
        own = self.items[history.item]
        weighted = own * _confidence(history, settings)[:, None]
        reach = np.linalg.solve(np.eye(own.shape[1]) + weighted.T @ own, self.items[items].T)
        return np.asarray(np.vstack([weighted, self._pulls(history)]) @ reach)

    def _pulls(self, histories: Histories) -> Array:
        return np.asarray(self.pulls[histories.user] * (histories.user != UNKNOWN)[:, None], np.float32)


def alternate(
    log: EventLog, networks: Networks, settings: ALSSettings, network_weight: float, seed: int, threads: int
) -> tuple[EventFactors, list[float]]:
    """Fit by alternating least squares. Return the factors, and the error after each sweep."""
    weight = np.ones(len(log), dtype=np.float32) if log.weight is None else log.weight
    confidence = (settings.confidence * weight).astype(np.float32)
    pull = min(_PULL * network_weight, _STRONGEST_PULL)
    users = _Side(Rows.of(log.user, log.item, len(log.users)), confidence, networks.user, settings, pull)
    items = _Side(Rows.of(log.item, log.user, len(log.items)), confidence, networks.item, settings, pull)
    first = np.random.default_rng(seed).standard_normal((len(log.items), settings.factors), dtype=np.float32)
    items.vectors[:, : settings.factors] = 0.1 * first
    curve = []
    for _ in range(settings.sweeps):
        users.solve(items.vectors, threads)
        curve.append(float(np.sqrt(items.solve(users.vectors, threads) / confidence.sum(dtype=np.float64))))
    axes = users.axes(items.vectors)
    pulls = np.vstack(users.rows.run(threads, users.pulls, axes))
    return EventFactors(items.vectors @ axes, pulls.clip(-6e4, 6e4).astype(np.float16)), curve


class _Side:
    def __init__(
        self, rows: Rows, confidence: Array, network: csr_array, settings: ALSSettings, pull: float
    ) -> None:
        self.rows, self.network, self.confidence = rows, network, confidence[rows.event]
        self.other, self.ridge, self.pull = rows.other.view(np.int32), settings.regularisation, pull
        self.vectors, self._next = (aligned_zeros(len(rows), padded(settings.factors)) for _ in range(2))

    def axes(self, others: Array) -> Array:
        """Return the matrix A for which Aᵀ (othersᵀ others + λ I) A = I."""
        gram = (others.T @ others).astype(np.float64)
        gram[np.diag_indices_from(gram)] += self.ridge + 1e-6 * gram.trace()  # outweighs float32's rounding
        return np.linalg.inv(np.linalg.cholesky(gram)).T.astype(np.float32)

    def pulls(self, first: int, last: int, axes: Array) -> Array:
        network, means = self.network, np.empty_like(self.vectors[first:last])
        _weighted_sums(network.indptr[first : last + 1], network.indices, network.data, self.vectors, means)
        return np.asarray(means @ (self.ridge * self.pull * axes))

    def solve(self, others: Array, threads: int) -> float:
        """Improve every vector, given `others` and its influencers' present vectors. Returns the error."""
        axes = self.axes(others)
        table, to_axes = np.matmul(others, axes, out=aligned_zeros(*others.shape)), np.linalg.inv(axes).T

        def solve(first: int, last: int) -> float:
            own, events = self.vectors[first:last] @ to_axes, (self.other, self.confidence)
            pulls = self.pulls(first, last, axes)
            error = solve_rows(self.rows.start[first : last + 1], *events, table, pulls, _STEPS, own)
            np.matmul(own, axes.T, out=self._next[first:last])
            return error

        errors: list[float] = self.rows.run(threads, solve)
        self.vectors, self._next = self._next, self.vectors
        return sum(errors)


def _confidence(histories: Histories, settings: ALSSettings) -> Array:
    recency = _recency(histories.start, histories.time, settings.half_life_events)
    return np.asarray(settings.confidence * histories.weight * (_OLD + _RECENT * recency), np.float32)


@kernel
def _recency(start: Array, time: Array, half_life: float) -> Array:
    """Weigh events, halving for every `half_life` later ones of the row. Ties share their mean."""
    recency, fading = np.empty(len(time), dtype=np.float32), 0.5 ** (1 / half_life)
    for row in range(len(start) - 1):
        end, level = start[row + 1], 1.0
        while end > start[row]:
            begin, shared = end, 0.0
            while begin > start[row] and time[begin - 1] == time[end - 1]:
                begin, shared, level = begin - 1, shared + level, max(level * fading, 1e-9)
            for at in range(begin, end):
                recency[at] = shared / (end - begin)
            end = begin
    return recency


@kernel
def _weighted_sums(start: Array, source: Array, weight: Array, table: Array, sums: Array) -> None:
    width = table.shape[1]
    for row in range(len(sums)):
        for column in range(0, width, LANES):
            found = spread(np.float32(0))
            for at in range(np.uint64(start[row]), np.uint64(start[row + 1])):
                found = add(found, multiply(spread(weight[at]), load(table, source[at] * width + column)))
            store(sums, row * width + column, found)


@kernel
def solve_rows(
    start: Array, other: Array, confidence: Array, table: Array, pulls: Array, steps: int, vectors: Array
) -> float:
    """Move each of `vectors` toward the x with (I + Σ c v vᵀ) x = Σ c v + pull, by conjugate gradients.

    The sums are over the row's events, and v is `table`'s row for the event. Returns Σ c (1 − x · v)² as it
    was before.
    """
    width, errors = table.shape[1], 0.0
    scratch = np.empty((3, width), dtype=np.float32)
    residual, direction, image = scratch[0], scratch[1], scratch[2]
    for row in range(len(vectors)):
        # The first pass multiplies x itself, which gives the residual.
        for k in range(width):
            direction[k] = vectors[row, k]
        size = np.float32(0)
        for step in range(steps + 1):
            target = np.float32(step == 0)
            for column in range(0, width, LANES):
                store(image, column, load(direction, column))
            for at in range(np.uint64(start[row]), np.uint64(start[row + 1])):
                place = np.int64(other[at]) * width
                error = dot(table, place, direction, 0, width) - target
                errors += target * confidence[at] * error * error
                scale = spread(confidence[at] * error)
                for column in range(0, width, LANES):
                    store(
                        image, column, add(load(image, column), multiply(scale, load(table, place + column)))
                    )
            if step == 0:
                for k in range(width):
                    residual[k] = pulls[row, k] - image[k]
            else:
                length = size / dot(direction, 0, image, 0, width)
                for k in range(width):
                    vectors[row, k] += length * direction[k]
                    residual[k] -= length * image[k]
            before, size = size, dot(residual, 0, residual, 0, width)
            if size < 1e-14:
                break
            kept = size / before if step else np.float32(0)
            for k in range(width):
                direction[k] = residual[k] + kept * direction[k]
    return errors

"""The paper's objective, and its minimum by gradient descent.

    ½ Σ (r − r̂)²  +  λ/2 (|U|² + |V|²)  +  λ_N/2 (|U − T U|² + |V − S V|²)

Column 0 of U and of V is a bias. It has a smaller λ of its own, and the networks do not pull on it.
"""

import numpy as np
from scipy.sparse import csr_array, diags_array

from pipeline.config.temporalmf import FactorizationSettings
from pipeline.data.log import Array
from pipeline.kernels.threads import kernel
from pipeline.models.temporalmf.ratings import Ratings
from pipeline.models.temporalmf.solution import Solution

_BIAS_REGULARISATION = 3.0
_MOMENTUM = 0.85
_SETTLED = 1e-9  # a relative gain below this ends the descent


class Objective:
    """The objective as a function of one array, which holds the users' rows and then the items'."""

    def __init__(
        self,
        ratings: Ratings,
        networks: tuple[csr_array, csr_array],
        settings: FactorizationSettings,
        threads: int,
    ) -> None:
        self.rows, self.threads = (ratings.by_user, ratings.by_item), threads
        self.values = [ratings.value[rows.event] for rows in self.rows]
        self.ridge = np.r_[_BIAS_REGULARISATION, np.full(settings.factors, settings.regularisation)]
        self.biases = settings.biases
        self.network_ridge = settings.regularisation * settings.network_weight
        # A row without influencers has no network term.
        self.contrasts = [
            csr_array(diags_array((np.diff(network.indptr) > 0).astype(np.float64)) - network)
            for network in networks
        ]

    def __call__(self, point: Array) -> tuple[float, float, Array]:
        """Return the objective, its squared errors alone, and its gradient."""
        gradient = self.ridge * point
        penalty = float(np.vdot(point, gradient))
        sides, slopes = (np.split(array, [len(self.rows[0])]) for array in (point, gradient))
        errors = 0.0
        for side, (rows, contrast) in enumerate(zip(self.rows, self.contrasts, strict=True)):
            arguments = rows.start, rows.other, self.values[side], sides[side], sides[1 - side], slopes[side]
            errors = sum(rows.run(self.threads, _add_error_gradient, *arguments))
            if contrast.nnz and self.network_ridge:
                gap = contrast @ sides[side][:, 1:]
                penalty += self.network_ridge * float(np.vdot(gap, gap))
                # The transpose brings in the terms of everyone whom a row influences.
                slopes[side][:, 1:] += self.network_ridge * (contrast.T @ gap)
        gradient[:, 0] *= self.biases
        return (errors + penalty) / 2, errors, gradient

    def curvature(self) -> Array:
        """Return a rough diagonal of the Hessian. Steps are divided by it, so one size suits every row."""
        counts = np.concatenate([rows.lengths for rows in self.rows])
        coupling = np.concatenate([(contrast * contrast).sum(axis=0) for contrast in self.contrasts])
        curvature = self.ridge + (0.15 * counts + self.network_ridge * coupling)[:, None]
        curvature[:, 0] = self.ridge[0] + counts
        return np.asarray(curvature)


def descend(
    ratings: Ratings,
    networks: tuple[csr_array, csr_array],
    settings: FactorizationSettings,
    seed: int,
    threads: int,
) -> tuple[Solution, dict[str, list[float]]]:
    """Minimise by full-batch descent with momentum. A step that does not help is taken back and halved."""
    objective, count = Objective(ratings, networks, settings, threads), len(ratings.by_user)
    curvature = objective.curvature()
    point = 0.05 * np.random.default_rng(seed).standard_normal(curvature.shape)
    point[:, 0] = 0
    (value, errors, gradient), velocity, step = objective(point), np.zeros_like(point), settings.step
    curves: dict[str, list[float]] = {"objective": [], "train_rmse": []}
    for _ in range(settings.sweeps):
        velocity = _MOMENTUM * velocity - step * gradient / curvature
        trial = objective(point + velocity)
        gain = value - trial[0]
        if gain >= 0:
            point, (value, errors, gradient), step = point + velocity, trial, step * 1.03
        else:
            velocity[:], step = 0, step / 2
        curves["objective"].append(value)
        curves["train_rmse"].append((errors / len(ratings)) ** 0.5 * ratings.spread)
        if 0 <= gain < _SETTLED * value:
            break

    network_ridge = objective.network_ridge if networks[0].nnz else 0.0
    variance = 1 / (settings.regularisation + network_ridge)
    covariance = np.diag(
        np.r_[settings.biases / _BIAS_REGULARISATION, 0, np.full(settings.factors, variance)]
    )
    pull = network_ridge * variance * np.eye(settings.factors)
    users = np.insert(point[:count], 1, 1.0, axis=1)
    return Solution.of(ratings, users, point[count:], covariance, pull, networks[0]), curves


@kernel
def _add_error_gradient(
    first: int,
    last: int,
    start: Array,
    other: Array,
    value: Array,
    own: Array,
    others: Array,
    gradient: Array,
) -> float:
    errors = 0.0
    for row in range(first, last):
        vector, slope = own[row, 1:], gradient[row, 1:]
        for at in range(start[row], start[row + 1]):
            theirs = others[other[at], 1:]
            error = own[row, 0] + others[other[at], 0] - value[at]
            for k in range(len(vector)):
                error += vector[k] * theirs[k]
            for k in range(len(vector)):
                slope[k] += error * theirs[k]
            gradient[row, 0] += error
            errors += error * error
    return errors

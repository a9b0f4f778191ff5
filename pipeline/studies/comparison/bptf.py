"""Bayesian probabilistic tensor factorization (Xiong et al. 2010).

A rating is Σ_k U[user, k] V[item, k] T[period, k]. U and V have Gaussian-Wishart priors, T walks at random
from one period to the next, and predictions average over Gibbs samples.
"""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from pipeline.config.section import ModelSettings
from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.threads import blocks, kernel, subroutine
from pipeline.models.base import Model, Training
from pipeline.models.histories import Histories
from pipeline.models.temporalmf.ratings import Ratings
from pipeline.models.temporalmf.rows import Rows

_STORED_SAMPLES = 12
_CHUNK = 256


class BPTFSettings(ModelSettings):
    factors: int = Field(
        16, ge=1, le=256, description="The length of each user's, item's and period's vector."
    )
    sweeps: int = Field(90, ge=1, le=100_000, description="Gibbs sweeps. The first third is burn-in.")
    periods: int = Field(12, ge=1, le=1000, description="Time bins, each with about as many ratings.")
    pace: float = Field(
        0.05, ge=1e-4, le=10, description="The prior's guess at how far a time factor moves in one period."
    )

    search_space = {"factors": [8, 16, 24], "periods": (3, 40), "pace": (0.01, 0.3)}


class Samples(NamedTuple):
    """The stored Gibbs samples. All arrays but the last two have a first axis over them."""

    users: Array
    items: Array
    periods: Array
    precision: Array
    user_mean: Array
    user_precision: Array
    edges: Array  # of the periods
    mean_and_spread: Array


class BPTF(Model[BPTFSettings, Samples]):
    kind = "bptf"
    settings_type = BPTFSettings
    learned_type = Samples
    ranks, rates, needs_ratings = False, True, True

    def fit(self, training: Training) -> Samples:
        log, seed, threads = training.log, training.seed, training.threads
        ratings, settings = Ratings.of(log), self.settings
        edges = np.unique(ratings.time[np.arange(1, settings.periods) * len(ratings) // settings.periods])
        chain = _Chain(ratings, np.searchsorted(edges, ratings.time), settings, seed, threads)
        burn_in = settings.sweeps // 3
        # Neighbouring samples are much alike, so each run of them is stored as its mean.
        group = np.arange(settings.sweeps - burn_in) * _STORED_SAMPLES // (settings.sweeps - burn_in)
        _, group, sizes = np.unique(group, return_inverse=True, return_counts=True)
        means: list[Array] = []
        self.curves["train_rmse"] = []
        for sweep in range(settings.sweeps):
            self.curves["train_rmse"].append(chain.sweep() * ratings.spread)
            if sweep >= burn_in:
                sample, at = chain.sample(), group[sweep - burn_in]
                means = means or [np.zeros((len(sizes), *part.shape), dtype=np.float32) for part in sample]
                for mean, part in zip(means, sample, strict=True):
                    mean[at] += part / sizes[at]
        return Samples._make([*means, edges, np.array([ratings.mean, ratings.spread])])

    def predict(self, histories: Histories, row: Array, item: Array, time: Array) -> Array:
        """Predict ratings.

        A time past the last period takes its factors, which is a random walk's forecast.
        """
        learned, (mean, spread) = self.learned, self.learned.mean_and_spread
        users = learned.users[:, histories.user]
        for changed in np.flatnonzero(histories.changed):
            users[:, changed] = self._folded(histories.take(np.array([changed])))
        value = np.empty(len(row))
        for block in blocks(len(row), 4096):
            products = users[:, row[block]] * self._design(item[block], time[block])
            value[block] = products.sum(axis=2).mean(axis=0, dtype=np.float64)
        return np.asarray(mean + spread * value)

    def _design(self, item: Array, time: Array) -> Array:
        period = np.searchsorted(self.learned.edges, time).clip(max=self.learned.periods.shape[1] - 1)
        return np.asarray(self.learned.items[:, item] * self.learned.periods[:, period])

    def _folded(self, history: Histories) -> Array:
        """Return the user's conditional mean in each stored sample."""
        learned, rated, (mean, spread) = self.learned, history.latest(), self.learned.mean_and_spread
        design = self._design(rated.item, rated.time).astype(np.float64)
        weighted = design.transpose(0, 2, 1) * learned.precision[:, None, None]
        before = learned.user_mean if history.user[0] == UNKNOWN else learned.users[:, history.user[0]]
        surprise = rated.fresh * ((rated.rating - mean) / spread - np.einsum("snk,sk->sn", design, before))
        change = np.linalg.solve(learned.user_precision + weighted @ design, weighted @ surprise[..., None])
        return np.asarray(before + change[..., 0])


class _Chain:
    def __init__(
        self, ratings: Ratings, period: Array, settings: BPTFSettings, seed: int, threads: int
    ) -> None:
        self.rng, self.threads, self.pace = np.random.default_rng(seed), threads, settings.pace
        self.value, self.size = ratings.value, settings.factors
        self.rows = ratings.by_user, ratings.by_item, Rows.of(period, ratings.user, int(period.max()) + 1)
        self.position = ratings.user, ratings.item, period.astype(np.int32)
        self.modes = [0.1 * self.rng.standard_normal((len(rows), self.size)) for rows in self.rows]
        # The model has no biases. Starting two factors as biases saves a long search for them.
        self.modes[0][:, 0], self.modes[1][:, min(1, self.size - 1)], self.modes[2][:] = 1, 1, 1
        self.precision = 1.5

    def sample(self) -> list[Array]:
        """Return the current draws, in the order of the fields of `Samples`."""
        return [*self.modes, np.array(self.precision), *self.user_prior]

    def sweep(self) -> float:
        """Draw everything once, and return the error on the training ratings."""
        self.user_prior = self._draw_mode(0)
        self._draw_mode(1)
        errors = self._draw_periods()
        self.precision = self.rng.gamma((len(self.value) + 2) / 2, 2 / (errors + 1))
        return float(np.sqrt(errors / len(self.value)))

    def _others(self, mode: int) -> tuple[Array, ...]:
        """Return what `_moments` needs for the rows of this mode."""
        one, two = (other for other in range(3) if other != mode)
        tables = self.modes[one].astype(np.float32), self.modes[two].astype(np.float32)
        return (
            self.rows[mode].start,
            self.rows[mode].event,
            self.value,
            *tables,
            self.position[one],
            self.position[two],
        )

    def _wishart(self, scatter: Array, count: int) -> Array:
        """Draw a precision matrix, given the scatter of `count` rows plus the prior's."""
        root = np.linalg.cholesky(np.linalg.inv(scatter))
        bartlett = np.tril(self.rng.standard_normal(scatter.shape), -1)
        bartlett += np.diag(np.sqrt(self.rng.chisquare(self.size + count - np.arange(self.size))))
        return np.asarray(root @ bartlett @ bartlett.T @ root.T)

    def _normal(self, precision: Array, pull: Array) -> Array:
        noise = np.linalg.cholesky(precision) @ self.rng.standard_normal(self.size)
        return np.linalg.solve(precision, pull + noise)

    def _draw_mode(self, mode: int) -> tuple[Array, Array]:
        vectors, count = self.modes[mode], len(self.modes[mode])
        total = vectors.sum(axis=0)
        precision = self._wishart(
            np.eye(self.size) + vectors.T @ vectors - np.outer(total, total) / (count + 1), count
        )
        mean = self._normal((count + 1) * precision, precision @ total)
        vectors[:] = self.rng.standard_normal(vectors.shape)
        prior = self.precision, precision, precision @ mean
        self.rows[mode].run(self.threads, _draw_rows, self._others(mode), *prior, vectors)
        return mean, precision

    def _draw_periods(self) -> float:
        periods, count = self.modes[2], len(self.modes[2])
        moments, others = np.empty((count, self.size + 1, self.size + 1)), self._others(2)
        self.rows[2].run(self.threads, _all_moments, others, moments)
        steps = np.diff(periods, axis=0)
        walk = self._wishart(self.size * self.pace**2 * np.eye(self.size) + steps.T @ steps, count - 1)
        for at in range(count):
            beside = [periods[other] for other in (at - 1, at + 1) if 0 <= other < count]
            # The walk starts near 1, which also settles how size is shared among the three modes.
            anchor = np.eye(self.size) * (at == 0) / self.pace**2
            precision = self.precision * moments[at, :-1, :-1] + len(beside) * walk + anchor
            pull = self.precision * moments[at, -1, :-1] + walk @ sum(beside, np.zeros(self.size))
            periods[at] = self._normal(precision, pull + anchor.sum(axis=1))
        signed = np.column_stack([periods, -np.ones(count)])
        return max(float(np.einsum("pk,pkl,pl->", signed, moments, signed)), 0.0)


@subroutine
def _moments(row: int, others: tuple[Array, ...], chunk: Array, out: Array) -> None:
    """Sum z zᵀ over a row's ratings, where z is the other two modes' product followed by the rating."""
    start, event, value, one, two, in_one, in_two = others
    size = one.shape[1]
    for k in range(size + 1):
        for m in range(size + 1):
            out[k, m] = 0
    for begin in range(start[row], start[row + 1], _CHUNK):
        count = min(_CHUNK, start[row + 1] - begin)
        for entry in range(count):
            at = event[begin + entry]
            for k in range(size):
                chunk[entry, k] = one[in_one[at], k] * two[in_two[at], k]
            chunk[entry, size] = value[at]
        product = chunk[:count].T @ chunk[:count]
        for k in range(size + 1):
            for m in range(size + 1):
                out[k, m] += product[k, m]


@kernel
def _all_moments(first: int, last: int, others: tuple[Array, ...], moments: Array) -> None:
    chunk = np.empty((_CHUNK, moments.shape[1]), dtype=np.float32)
    for row in range(first, last):
        _moments(row, others, chunk, moments[row])


@kernel
def _draw_rows(
    first: int,
    last: int,
    others: tuple[Array, ...],
    precision: float,
    prior: Array,
    pull: Array,
    vectors: Array,
) -> None:
    """Draw each row's vector, in place of the standard normals that `vectors` holds."""
    size = vectors.shape[1]
    chunk, root = np.empty((_CHUNK, size + 1), dtype=np.float32), np.empty((size + 1, size + 1))
    for row in range(first, last):
        _moments(row, others, chunk, root)
        # Cholesky in place. Carried on into the last row, it does the forward substitution too.
        for k in range(size + 1):
            for m in range(min(k + 1, size)):
                entry = precision * root[k, m] + (prior[k, m] if k < size else pull[m])
                for earlier in range(m):
                    entry -= root[k, earlier] * root[m, earlier]
                root[k, m] = np.sqrt(entry) if k == m else entry / root[m, m]
        for k in range(size - 1, -1, -1):
            entry = root[size, k] + vectors[row, k]
            for later in range(k + 1, size):
                entry -= root[later, k] * vectors[row, later]
            vectors[row, k] = entry / root[k, k]

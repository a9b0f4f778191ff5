"""TemporalMF by Gibbs sampling. docs/temporalmf.md gives the model, and where the sampler is approximate."""

import numpy as np
from scipy.sparse import csr_array

from pipeline.config.temporalmf import TemporalMFSettings
from pipeline.data.log import Array
from pipeline.models.base import Arrays, unit_rows
from pipeline.models.temporalmf.drift import Drift, take_lasting_share
from pipeline.models.temporalmf.features import Embedding, activity
from pipeline.models.temporalmf.prior import Prior
from pipeline.models.temporalmf.ratings import Ratings
from pipeline.models.temporalmf.rows import Rows
from pipeline.models.temporalmf.scales import Scales
from pipeline.models.temporalmf.side import Side
from pipeline.models.temporalmf.solution import solution_arrays
from pipeline.models.temporalmf.trends import Trends
from pipeline.models.threads import run_jobs

_LONGEST_BURN_IN = 20
_SETTLING_SWEEPS = 2  # until then the residuals say too little to learn variances from
_RELAXATION = 0.75
_USER_STEADINESS, _ITEM_STEADINESS = 10.0, 30.0
_EMBEDDING_IN_LIKENESS = 0.5


class Sampler:
    def __init__(
        self,
        ratings: Ratings,
        networks: tuple[csr_array, csr_array],
        settings: TemporalMFSettings,
        seed: int,
        threads: int,
    ) -> None:
        self.ratings, self.settings, self.threads = ratings, settings, threads
        rng, user_rng, item_rng = np.random.default_rng(seed).spawn(3)
        embedding = Embedding.of(ratings, rng, threads) if settings.implicit else None
        self.projection = (
            embedding.projection if embedding else np.zeros((len(ratings.by_item), 0), np.float32)
        )
        parts = [
            ("user", ratings.by_user, networks[0], embedding.users if embedding else None, user_rng),
            ("item", ratings.by_item, networks[1], embedding.items if embedding else None, item_rng),
        ]
        self.users, self.items = run_jobs(lambda part: self._side(*part), parts, threads)
        run_jobs(
            lambda pair: pair[0].face(pair[1]), [(self.users, self.items), (self.items, self.users)], threads
        )
        self.items.residual = ratings.value[ratings.by_item.event]
        self.items.draws[:, 1:] = self._first_item_vectors(rng)
        self.trends = Trends(ratings) if settings.trends else None
        self.scales = Scales(self.users, self.items) if settings.own_scale and settings.biases else None
        self.precision = 1.5
        self.sums: Arrays = {}
        self.samples = 0
        self.curves: dict[str, list[float]] = {"train_rmse": [], "user_pull": [], "item_pull": []}

    def run(self) -> Arrays:
        burn_in = min(self.settings.sweeps // 3, _LONGEST_BURN_IN)
        for sweep in range(self.settings.sweeps):
            # The curves are smooth and well known, so ever rarer refits do. They rest while samples are kept.
            self._sweep(sweep, refit_trends=0 < sweep <= burn_in and sweep.bit_count() == 1)
            if sweep >= burn_in:
                self._keep()
        return self._arrays()

    def _side(
        self, name: str, rows: Rows, network: csr_array, embedding: Array | None, rng: np.random.Generator
    ) -> Side:
        ratings, settings, nothing = self.ratings, self.settings, np.zeros((len(rows), 0))
        plain = activity(rows.lengths, ratings.first_times(rows), ratings.last_times(rows), ratings.period[1])
        prior = Prior(
            plain if settings.activity else nothing,
            nothing if embedding is None else embedding,
            network,
            settings.network_weight,
            settings.factors,
        )
        return Side(
            rows, prior, Drift(name, rows, ratings.time[rows.event], settings.biases, settings.drift), rng
        )

    def _first_item_vectors(self, rng: np.random.Generator) -> Array:
        """Items that are had together tend to be liked together, so the embedding is a good start."""
        prior, counts = self.items.prior, self.items.rows.lengths
        vectors = 0.05 * rng.standard_normal((len(counts), self.settings.factors))
        known = prior.basis[:, prior.plain : prior.plain + self.settings.factors]
        vectors[:, : known.shape[1]] += 0.15 * len(counts) ** 0.5 * known * (counts / (counts + 10))[:, None]
        return vectors

    def _sweep(self, sweep: int, refit_trends: bool) -> None:
        users, items, settled = self.users, self.items, sweep >= _SETTLING_SWEEPS
        relaxation = _RELAXATION if sweep > _SETTLING_SWEEPS else 0.0
        users.draw(items, self.precision, relaxation, self.threads)
        if settled and self.settings.own_noise:
            users.draw_trust(self.precision, _USER_STEADINESS)
        if settled and self.scales:
            self.scales.draw(self.precision, self.threads)
        if refit_trends and self.trends:
            self.trends.refit(users.residual)
        items.draw(users, self.precision, relaxation, self.threads)
        if settled and self.settings.own_noise:
            items.draw_trust(self.precision, _ITEM_STEADINESS)
        self.precision = (len(self.ratings) + 10) / (float(items.trust @ items.errors[0]) + 5)

        def learn(side: Side) -> None:
            if settled:
                side.drift.learn(side.found)
                if side is items and self.scales:
                    self.scales.learn()
            side.update_prior()

        run_jobs(learn, [users, items], self.threads)
        error = np.sqrt(items.errors[1].sum() / len(self.ratings))
        self.curves["train_rmse"].append(float(error) * self.ratings.spread)
        self.curves["user_pull"].append(float(users.prior.pull[1:].mean()))
        self.curves["item_pull"].append(float(items.prior.pull[1:].mean()))

    def _keep(self) -> None:
        users, items, turn = self.users, self.items, self._turn()
        sample = {
            "user.scale": self.scales.mean() if self.scales else users.scale,
            "user.covariance": turn.T @ users.prior.covariance @ turn,
            "user.pull": turn.T @ (users.prior.pull[1:, None] * turn),
            "residual": items.residual,
        }
        for name, side in (("user", users), ("item", items)):
            sample |= {f"{name}.bias": side.bias_mean, f"{name}.trust": side.trust}
            sample[f"{name}.vectors"] = side.draws[:, 1:] @ turn
            side.drift.keep()
        for name, value in sample.items():
            if self.samples:
                self.sums[name] += value
            else:
                self.sums[name] = value.astype(np.float32)
        self.samples += 1

    def _turn(self) -> Array:
        """The rotation that matches this sweep's vectors to the mean so far, as the chain slowly turns.

        Rows count by their ratings. Light ones are mostly noise, and matching that would blur the mean.
        """
        if not self.samples:
            return np.eye(self.settings.factors, dtype=np.float32)
        overlap = sum(
            (side.draws[:, 1:].T * side.rows.lengths.astype(np.float32)) @ self.sums[f"{name}.vectors"]
            for name, side in (("user", self.users), ("item", self.items))
        )
        left, _, right = np.linalg.svd(overlap)
        return np.asarray(left @ right)

    def _arrays(self) -> Arrays:
        users, items, ratings = self.users, self.items, self.ratings
        mean = {name: total / self.samples for name, total in self.sums.items()}
        drift: Arrays = {}
        if self.settings.drift:
            drift = users.drift.arrays("user") | items.drift.arrays("item")
            if self.settings.biases:
                mean["user.bias"] += take_lasting_share(drift, "user", users.drift.first_entry)
        covariance = np.zeros((self.settings.factors + 2,) * 2)
        covariance[0, 0], covariance[2:, 2:] = users.drift.variance[0], mean["user.covariance"]
        covariance[1, 1] = self.scales.variance if self.scales else 0
        of_users = np.column_stack([mean["user.bias"], mean["user.scale"], mean["user.vectors"]])
        of_items = np.column_stack([mean["item.bias"], mean["item.vectors"]])
        arrays = solution_arrays(ratings, of_users, of_items, covariance, mean["user.pull"]) | drift
        arrays |= {
            "user.trust": mean["user.trust"],
            "item.trust": mean["item.trust"] * np.float32(self.precision),
            "user.regression": users.prior.regression(np.delete(of_users, 1, axis=1)),
            "user.feature_bounds": users.prior.bounds,
            "item.projection": self.projection,
        }
        if self.trends:
            arrays |= self.trends.arrays
        embedding = _EMBEDDING_IN_LIKENESS * unit_rows(items.prior.basis[:, items.prior.plain :])
        arrays["item.likeness"] = unit_rows(np.column_stack([unit_rows(mean["item.vectors"]), embedding]))
        if self.settings.local:
            arrays["local.start"], arrays["local.item"] = users.rows.start, users.rows.other
            arrays["local.residual"] = mean["residual"][users.partner]
        return arrays

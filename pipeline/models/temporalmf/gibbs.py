"""TemporalMF by Gibbs sampling. docs/temporalmf.md gives the model, and where the sampler is approximate."""

import numpy as np
from scipy.sparse import csr_array

from pipeline.config.temporalmf import TemporalMFSettings
from pipeline.data.log import Array
from pipeline.kernels.threads import run_jobs
from pipeline.models.temporalmf.ceiling import Ceiling, is_crowded
from pipeline.models.temporalmf.drift import Drift
from pipeline.models.temporalmf.features import Embedding, activity
from pipeline.models.temporalmf.means import Means
from pipeline.models.temporalmf.prior import Prior
from pipeline.models.temporalmf.ratings import Ratings
from pipeline.models.temporalmf.rows import Rows
from pipeline.models.temporalmf.scales import Scales
from pipeline.models.temporalmf.side import Side
from pipeline.models.temporalmf.solution import Solution
from pipeline.models.temporalmf.trends import Trends

_LONGEST_BURN_IN = 20
_SETTLING_SWEEPS = 2  # until then the residuals say too little to learn variances from
_RELAXATION = 0.75
# After burn-in. A draw of it is exact, so needs few repeats, and it is slow. Over-relaxed draws swing to and
# fro, so with an even number it would always meet them on the same side.
_DRIFT_EVERY = 3
_USER_STEADINESS, _ITEM_STEADINESS = 10.0, 30.0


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
        embedding = Embedding.of(ratings) if settings.implicit else Embedding.of(ratings, size=0)
        self.projection = embedding.projection
        parts = [
            ("user", ratings.by_user, networks[0], embedding.users, user_rng),
            ("item", ratings.by_item, networks[1], embedding.items, item_rng),
        ]
        self.users, self.items = run_jobs(lambda part: self._side(*part), parts, threads)
        self.users.face(self.items)
        self.items.face(self.users)
        self.items.residual = ratings.value[ratings.by_item.event]
        self.items.draws[:, 1:] = self._first_item_vectors(rng)
        self.trends = Trends(ratings) if settings.trends else None
        self.scales = Scales(self.users, self.items) if settings.own_scale and settings.biases else None
        self.ceiling = Ceiling(ratings) if settings.ceiling and is_crowded(ratings) else None
        self.precision = 1.5
        self.curves: dict[str, list[float]] = {"train_rmse": [], "user_pull": [], "item_pull": []}

    def run(self) -> Solution:
        means = Means(self.users, self.items, self.scales, self.ceiling)
        burn_in = min(self.settings.sweeps // 3, _LONGEST_BURN_IN)
        for sweep in range(self.settings.sweeps):
            # The curves are smooth and well known, so ever rarer refits do. They rest while samples are kept.
            refit_trends = 0 < sweep <= burn_in and sweep.bit_count() == 1
            self._sweep(sweep, refit_trends, drift=sweep <= burn_in or sweep % _DRIFT_EVERY == 0)
            if sweep >= burn_in:
                means.add()
        found = means.solution(self.ratings, self.precision, self.settings.drift, self.settings.local)
        item = found.item._replace(projection=self.projection)
        return found._replace(item=item, trends=self.trends.fitted if self.trends else None)

    def _side(
        self, name: str, rows: Rows, network: csr_array, embedding: Array, rng: np.random.Generator
    ) -> Side:
        ratings, settings = self.ratings, self.settings
        plain = activity(rows.lengths, ratings.first_times(rows), ratings.last_times(rows), ratings.period[1])
        prior = Prior(
            plain if settings.activity else plain[:, :0],
            embedding,
            network,
            settings.network_weight,
            settings.factors,
        )
        return Side(
            rows, prior, Drift(name, rows, ratings.time[rows.event], settings.biases, settings.drift), rng
        )

    def _first_item_vectors(self, rng: np.random.Generator) -> Array:
        """Return starting vectors from the embedding, as items with the same users tend to be rated alike."""
        prior, counts = self.items.prior, self.items.rows.lengths
        vectors = 0.05 * rng.standard_normal((len(counts), self.settings.factors))
        known = prior.basis[:, prior.plain : prior.plain + self.settings.factors]
        vectors[:, : known.shape[1]] += 0.15 * len(counts) ** 0.5 * known * (counts / (counts + 10))[:, None]
        return vectors

    def _sweep(self, sweep: int, refit_trends: bool, drift: bool) -> None:
        users, items, settled = self.users, self.items, sweep >= _SETTLING_SWEEPS
        relaxation = _RELAXATION if sweep > _SETTLING_SWEEPS else 0.0
        users.draw(items, self.precision, relaxation, drift, self.threads)
        if settled and self.settings.own_noise:
            users.draw_trust(self.precision, _USER_STEADINESS)
        if self.ceiling:
            self.ceiling.draw(users, items, self.precision, self.threads)
        if settled and self.scales:
            self.scales.draw(self.precision, self.threads)
        if refit_trends and self.trends:
            self.trends.refit(users.residual)
        items.draw(users, self.precision, relaxation, drift, self.threads)
        if settled and self.settings.own_noise:
            items.draw_trust(self.precision, _ITEM_STEADINESS)
        self.precision = (len(self.ratings) + 10) / (float(items.trust @ items.errors[0]) + 5)

        def learn(side: Side) -> None:
            if settled and drift:
                side.drift.learn()
            if settled and side is items and self.scales:
                self.scales.learn()
            side.update_prior()

        run_jobs(learn, [users, items], self.threads)
        error = np.sqrt(items.errors[1].sum() / len(self.ratings))
        self.curves["train_rmse"].append(float(error) * self.ratings.spread)
        self.curves["user_pull"].append(float(users.prior.pull[1:].mean()))
        self.curves["item_pull"].append(float(items.prior.pull[1:].mean()))

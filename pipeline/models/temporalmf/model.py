"""TemporalMF."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from pipeline.config.temporalmf import TemporalMFSettings
from pipeline.data.log import DAY, EventLog
from pipeline.models.base import Arrays
from pipeline.models.temporalmf.factorization import Factorization
from pipeline.models.temporalmf.gibbs import Sampler
from pipeline.models.temporalmf.networks import influence, network_arrays, no_network
from pipeline.models.temporalmf.ratings import Ratings


class TemporalMF(Factorization[TemporalMFSettings]):
    """Predicts ratings from vectors that are pulled toward those of the users and items that came first."""

    kind = "temporalmf"
    settings_type = TemporalMFSettings

    def _prepare(self, log: EventLog, seed: int, threads: int) -> Arrays:
        settings, log = self.settings, log.latest()
        user, item = log.user, log.item
        if settings.shuffle_times:
            order = np.random.default_rng(seed).permutation(len(log))
            user, item = user[order], item[order]
        window = round(settings.window_days * DAY)
        arrays: Arrays = {}
        for side, node, via, count in (
            ("user", user, item, len(log.users)),
            ("item", item, user, len(log.items)),
        ):
            network = no_network(count)
            if settings.neighbours and settings.networks in ("both", f"{side}s"):
                network = influence(node, via, log.time, count, window, settings.neighbours, seed, threads)
            arrays |= network_arrays(f"{side}.network", network)
        return arrays

    def _solve(
        self, ratings: Ratings, networks: tuple[csr_array, csr_array], seed: int, threads: int
    ) -> tuple[Arrays, dict[str, list[float]]]:
        if self.settings.solver == "map":
            return super()._solve(ratings, networks, seed, threads)
        sampler = Sampler(ratings, networks, self.settings, seed, threads)
        return sampler.run(), sampler.curves

    def _rehearsal_changes(self) -> dict[str, Any]:
        if self.settings.solver == "map":
            return super()._rehearsal_changes()
        return {"sweeps": min(self.settings.sweeps, 9), "networks": "none", "trends": False, "local": False}

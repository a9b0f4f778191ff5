"""PMF, SocialMF and TagMF: TemporalMF's objective and gradient descent, with other networks or none."""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.sparse import csr_array, diags_array, vstack

from pipeline.config.temporalmf import FactorizationSettings
from pipeline.data.log import UNKNOWN, EventLog, Vocabulary
from pipeline.errors import InputError
from pipeline.kernels.sparse import entry_rows, row_lengths, strongest, summing_to_one, with_values
from pipeline.kernels.threads import blocks
from pipeline.models.base import Training
from pipeline.models.learned import Arrays, to_arrays
from pipeline.models.temporalmf.factorization import Factorization
from pipeline.models.temporalmf.networks import Networks, no_network
from pipeline.models.temporalmf.solution import Solution

_SIMILARITIES_PER_BLOCK = 1 << 23


class PMFSettings(FactorizationSettings):
    factors: int = Field(20, ge=1, le=512, description="The length of each user's and item's vector.")
    sweeps: int = Field(150, ge=1, le=100_000, description="Steps of gradient descent, at most.")

    search_space = {"factors": [10, 20, 40], "regularisation": (5.0, 30.0)}


class NetworkMFSettings(PMFSettings):
    search_space = {**PMFSettings.search_space, "regularisation": (1.0, 20.0), "network_weight": (0.3, 20.0)}


class PMF(Factorization[PMFSettings, Solution]):
    """Probabilistic matrix factorization (Salakhutdinov and Mnih 2008), with biases."""

    kind = "pmf"
    settings_type = PMFSettings
    learned_type = Solution
    ranks, needs_ratings = False, True

    def prepare(self, log: EventLog, seed: int, threads: int) -> Arrays:
        return to_arrays(Networks(*self._networks(log)))

    def fit(self, training: Training) -> Solution:
        return self._fit_ratings(training)

    @property
    def _solution(self) -> Solution:
        return self.learned

    def _networks(self, log: EventLog) -> tuple[csr_array, csr_array]:
        return no_network(len(log.users)), no_network(len(log.items))


class SocialMF(PMF):
    """Pulls each user toward their friends (Jamali and Ester 2010). Trust counts in both directions."""

    kind = "socialmf"
    settings_type = NetworkMFSettings

    def __init__(
        self, settings: PMFSettings | None = None, trust: pd.DataFrame | None = None, **changes: Any
    ) -> None:
        super().__init__(settings, **changes)
        self.trust = trust

    def _networks(self, log: EventLog) -> tuple[csr_array, csr_array]:
        trust, count = _table(self.trust, "SocialMF", "trust", "truster", "trusted"), len(log.users)
        truster, trusted = (
            log.users.lookup(trust[column].astype("str")) for column in ("truster", "trusted")
        )
        weight = pd.to_numeric(trust.get("weight", pd.Series(1.0, trust.index)), errors="coerce").to_numpy(
            float
        )
        if not np.isfinite(weight).all():
            raise InputError("The trust table has a weight that is not a number. Mend or remove that row.")
        kept = (truster != UNKNOWN) & (trusted != UNKNOWN) & (truster != trusted) & (weight > 0)
        edges = csr_array((weight[kept], (truster[kept], trusted[kept])), shape=(count, count))
        friends = (
            strongest(edges.maximum(edges.T), self.settings.neighbours) if self.settings.neighbours else None
        )
        return no_network(count) if friends is None else summing_to_one(friends), no_network(len(log.items))


class TagMF(PMF):
    """Pulls each user and item toward those with the most similar tags, by the cosine of TF-IDF vectors."""

    kind = "tagmf"
    settings_type = NetworkMFSettings

    def __init__(
        self, settings: PMFSettings | None = None, tags: pd.DataFrame | None = None, **changes: Any
    ) -> None:
        super().__init__(settings, **changes)
        self.tags = tags

    def _networks(self, log: EventLog) -> tuple[csr_array, csr_array]:
        tags = _table(self.tags, "TagMF", "tags", "user", "item", "tag").dropna(subset="tag")
        if not self.settings.neighbours:
            return super()._networks(log)
        words, word = Vocabulary.encode(tags["tag"].astype("str").str.strip().str.casefold())
        networks = []
        for ids, column in ((log.users, "user"), (log.items, "item")):
            owner = ids.lookup(tags[column].astype("str"))
            known = owner != UNKNOWN
            counts = csr_array(
                (np.ones(known.sum()), (owner[known], word[known])), shape=(len(ids), len(words))
            )
            networks.append(_most_alike(counts, self.settings.neighbours))
        return networks[0], networks[1]


def _most_alike(counts: csr_array, neighbours: int) -> csr_array:
    rows = len(counts.indptr) - 1
    tagged, holders = int(np.count_nonzero(np.diff(counts.indptr))), np.bincount(counts.indices)
    weights = with_values(counts, counts.data * np.log((1 + tagged) / holders[counts.indices]))
    unit = csr_array(diags_array(1 / row_lengths(weights).clip(1e-30)) @ weights)
    by_tag, parts = csr_array(unit.T), []
    for block in blocks(rows, max(1, _SIMILARITIES_PER_BLOCK // max(tagged, 1))):
        cosines = unit[block] @ by_tag
        cosines.data[cosines.indices == entry_rows(cosines) + block.start] = 0
        parts.append(strongest(cosines, neighbours))
    return summing_to_one(csr_array(vstack(parts)))


def _table(table: pd.DataFrame | None, system: str, name: str, *columns: str) -> pd.DataFrame:
    if table is None or not set(columns) <= set(table.columns):
        raise InputError(f"{system} needs `{name}`: a table with the columns {', '.join(columns)}.")
    return table

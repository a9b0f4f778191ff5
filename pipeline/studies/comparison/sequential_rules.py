"""Sequential rules: what others chose soon after the user's last items (Ludewig and Jannach 2018)."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array, diags_array, vstack

from pipeline.config.section import ModelSettings
from pipeline.data.log import Array
from pipeline.kernels.sparse import entry_rows, strongest, with_values
from pipeline.kernels.threads import blocks, run_jobs
from pipeline.models.base import Items, Model, Training
from pipeline.models.histories import Histories
from pipeline.studies.comparison.baskets import Baskets
from pipeline.studies.comparison.votes import last_resort, with_ties_broken

_ITEMS_PER_JOB = 512


class SequentialRulesSettings(ModelSettings):
    steps: int = Field(10, ge=1, le=100, description="The most baskets from a rule's item to what follows.")
    same_basket: float = Field(
        0.5, ge=0, le=10, description="What two items of one basket count, as their order is unknown."
    )
    rules: int = Field(200, ge=1, le=5000, description="The strongest rules that are kept for each item.")
    decay: float = Field(
        0.7, ge=0, le=1, description="A basket's vote over the next one's. At 0 only the last basket votes."
    )

    search_space = {"steps": (2, 30), "same_basket": (0.05, 2.0), "decay": (0.2, 1.0)}


class Rules(NamedTuple):
    following: csr_array  # items × items


class SequentialRules(Model[SequentialRulesSettings, Rules]):
    kind = "sequential_rules"
    settings_type = SequentialRulesSettings
    learned_type = Rules

    def fit(self, training: Training) -> Rules:
        """Count the rules. An item that comes n baskets after another adds 1 / n to their rule."""
        settings, baskets = self.settings, Baskets.of(self.histories, len(self.log.items))
        steps = list(range(min(settings.steps + 1, len(baskets.row))))
        bands = np.array([(baskets.later >= n) * (1 / n if n else settings.same_basket) for n in steps])
        ahead = diags_array(bands.astype(np.float32), offsets=steps, shape=(len(baskets.row),) * 2).tocsr()
        ahead = ahead @ baskets.items
        holders = baskets.items.T.tocsr()

        def rules(block: slice) -> csr_array:
            counts = holders[block] @ ahead
            row = entry_rows(counts)
            counts.data[counts.indices == row + block.start] = 0
            # As shares of the item's total, or a user's most popular item would outvote the others.
            totals = np.bincount(row, counts.data) + 1
            return strongest(with_values(counts, counts.data / totals[row]), settings.rules)

        parts = run_jobs(rules, blocks(len(self.log.items), _ITEMS_PER_JOB), training.threads)
        return Rules(csr_array(vstack(parts, format="csr")))

    @cached_property
    def _last_resort(self) -> Array:
        return last_resort(self.log)

    def score(self, users: Histories, items: Items) -> Array:
        baskets = Baskets.of(users, len(self.log.items))
        votes = baskets.summed(self.settings.decay**baskets.later) @ self.learned.following
        return with_ties_broken(votes, self._last_resort)[:, items]

    def explain(self, history: Histories, items: Array, names: Array) -> list[str]:
        return ["often comes soon after this user's latest items"] * len(items)

"""E-LDA: D-LDA's topics and profile on windows of equal width, whose empty ones are filled."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from pipeline.config.dlda import DLDASettings
from pipeline.data.log import DAY, Array, EventLog
from pipeline.kernels.order import offsets
from pipeline.models.base import Training
from pipeline.models.dlda.model import DLDAModel, Topics
from pipeline.models.histories import Histories
from pipeline.models.learned import Arrays
from pipeline.studies.comparison.mixture import LEVELS, Mixture


class ELDASettings(DLDASettings):
    sessions: Literal["fixed"] = Field("fixed", description="Always windows of width δ.")
    delta_days: float = Field(120.0, gt=0, le=1e6, description="The width δ of a window, in days.")
    delta_growth: float = Field(1.0, ge=1, le=1, description="All chains share their windows.")
    chains: int = Field(1, ge=1, le=16, description="Chains whose answers are averaged.")
    ranking: Literal["trend", "likelihood", "cosine", "walk"] = Field(
        "likelihood", description="As in D-LDA."
    )
    fill: int = Field(3, ge=0, le=100, description="Events made up for each of a user's empty windows.")
    filled_windows: int = Field(9, ge=1, le=100, description="How many of the log's last windows are filled.")
    groups: int = Field(12, ge=1, le=200, description="The mixture's user groups, and its item groups.")

    search_space = {**DLDASettings.search_space, "delta_days": (7.0, 280.0), "fill": (1, 6)}


@dataclass(frozen=True, eq=False)
class FilledTopics(Topics):
    mixture: Mixture


class ELDA(DLDAModel):
    """Made-up events shape topics and profiles only. They are no neighbour's ratings, and bar no item."""

    kind = "elda"
    settings_type = ELDASettings
    learned_type = FilledTopics
    settings: ELDASettings
    learned: FilledTopics

    def filled(self, histories: Histories, mixture: Mixture) -> Histories:
        """Add drawn events for each empty window after a row's first. The draws depend on that row alone."""
        width = max(1.0, self.settings.delta_days * DAY)
        windows = self.now // width - np.arange(self.settings.filled_windows)[::-1]
        window = histories.time // width
        empty = windows > window[histories.start[:-1], None]
        inside = (windows[0] <= window) & (window <= windows[-1])
        empty[histories.row[inside], (window[inside] - windows[0]).astype(np.int64)] = False
        row, column = (np.repeat(part, self.settings.fill) for part in empty.nonzero())

        content = np.add.reduceat(pd.util.hash_array(histories.item), histories.start[:-1])
        slot = column * self.settings.fill + np.arange(len(row)) % max(1, self.settings.fill)
        keys = content[row] + (3 * slot + np.arange(3)[:, None]).astype(np.uint64)
        chance = (pd.util.hash_array(keys.ravel()) >> np.uint64(32)).reshape(keys.shape) / 2**32
        groups = mixture.user_groups(histories, self._levels(histories))
        item, level = mixture.draw(groups, row, chance)

        low, high = self.log.scale or (np.nan, np.nan)
        made_up = Histories(
            user=histories.user,
            start=offsets(np.bincount(row, minlength=len(histories))),
            item=item.astype(np.int32),
            time=((windows[column] + 0.5) * width).astype(np.int64),
            rating=low + (high - low) * level / (LEVELS - 1),
            weight=np.full(len(row), self._usual_weight, dtype=np.float32),
            fresh=np.zeros(len(row), dtype=bool),
        )
        return histories.joined(made_up)

    def _levels(self, histories: Histories) -> Array:
        low, high = self.log.scale or (0, 0)
        share = np.nan_to_num((histories.rating - low) / (high - low or 1), nan=0.5)
        return np.asarray(np.round(share * (LEVELS - 1)), dtype=np.int8)

    def prepare(self, log: EventLog, seed: int, threads: int) -> Arrays:
        return {}

    def fit(self, training: Training) -> FilledTopics:
        log, rng, levels = training.log, np.random.default_rng(training.seed), self._levels(self.histories)
        mixture = Mixture.fit(self.histories, levels, len(log.items), self.settings.groups, rng)
        filled = self.filled(self.histories, mixture)
        rating = None if log.rating is None else filled.rating
        made = EventLog(
            log.users,
            log.items,
            filled.row,
            filled.item,
            filled.time,
            {"rating": rating},
            log.declared_scale,
            weight=filled.weight,
        )
        topical = DLDAModel(self.settings).fitted(made.ordered(), training.seed, training.threads)
        self.curves |= topical.curves
        self.facts |= topical.facts | {"made_up_events": len(filled.item) - len(log)}
        return FilledTopics(topical.learned.counts, topical.learned.profiles, topical.learned.widths, mixture)

    def _profiles(self, histories: Histories) -> Array:
        return super()._profiles(
            self.filled(histories, self.learned.mixture) if histories.changed.any() else histories
        )

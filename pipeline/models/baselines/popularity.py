"""The same list for everyone, less what they have had."""

import numpy as np

from pipeline.config.baselines import NoSettings, RecentPopularitySettings
from pipeline.data.log import Array, EventLog
from pipeline.models.base import Arrays, Recommender, Settings
from pipeline.models.fallback import choose_half_life, recent_popularity
from pipeline.models.histories import Histories


class _CommonList(Recommender[Settings]):
    def _scores(self, histories: Histories) -> Array:
        return np.tile(self.arrays["scores"], (len(histories), 1))


class Popularity(_CommonList[NoSettings]):
    kind = "popularity"
    settings_type = NoSettings

    def _fit_ranking(self, log: EventLog, seed: int, threads: int) -> Arrays:
        counts = np.bincount(log.item).astype(np.float32)
        return {"scores": counts, "fallback.scores": counts}

    def _explain(self, history: Histories, items: Array) -> list[str]:
        return ["popular"] * len(items)


class RecentPopularity(_CommonList[RecentPopularitySettings]):
    """Users with a history and newcomers each get the half-life that served their like best."""

    kind = "recent_popularity"
    settings_type = RecentPopularitySettings

    def _fit_ranking(self, log: EventLog, seed: int, threads: int) -> Arrays:
        arrays = {}
        for name, fact, newcomers in (
            ("scores", "half_life_days", False),
            ("fallback.scores", "newcomer_half_life_days", True),
        ):
            half_life = self.settings.half_life_days or choose_half_life(log, self.exclude_seen, newcomers)
            self.facts[fact] = half_life
            arrays[name] = recent_popularity(log, half_life).astype(np.float32)
        return arrays

    def _explain(self, history: Histories, items: Array) -> list[str]:
        return ["popular lately"] * len(items)

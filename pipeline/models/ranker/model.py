"""The base of the models that rank through the shared ranker."""

from typing import Any

import numpy as np

from pipeline.config.ranker import RankerSettings
from pipeline.data.log import Array, EventLog
from pipeline.models.base import Arrays, Recommender, Settings
from pipeline.models.fallback import choose_half_life, recent_popularity
from pipeline.models.histories import Histories


class RankedRecommender(Recommender[Settings]):
    """A model that supplies taste, and leaves it to the ranker how much that counts beside trends.

    Its settings have a field `ranker: RankerSettings`. The ranker learns on earlier windows of the log.
    For those it makes a copy of the model with `_rehearsal_changes`, and calls only `_prepare`, `_fit`
    and `_taste` on it.
    """

    def _taste(self, histories: Histories) -> Array:
        """Rows × items, float32: how well each item suits the user, popularity aside.

        Any scale will do, if it is the same from fit to fit. No row is empty.
        """
        raise NotImplementedError

    def _explain_taste(self, history: Histories, items: Array) -> list[str]:
        """For one user, a phrase per item that names the topic or influencers behind its taste."""
        return ["suits this user's taste"] * len(items)

    def _rehearsal_changes(self) -> dict[str, Any]:
        """Changes to the settings that make a fit several times cheaper, and its taste much the same."""
        return {}

    @property
    def _ranker_settings(self) -> RankerSettings:
        return getattr(self.settings, "ranker", RankerSettings())

    def _fit_ranking(self, log: EventLog, seed: int, threads: int) -> Arrays:
        self.facts["half_life_days"] = choose_half_life(log, self.exclude_seen)
        trend = np.log(recent_popularity(log, self.facts["half_life_days"])).astype(np.float32)
        return super()._fit_ranking(log, seed, threads) | {"ranker.trend": trend}

    def _scores(self, histories: Histories) -> Array:
        return np.asarray(
            self.arrays["ranker.trend"] + 0.5 * self._ranker_settings.taste * self._taste(histories)
        )

    def _explain(self, history: Histories, items: Array) -> list[str]:
        return self._explain_taste(history, items)

"""Features from how often an item was shown to anyone, and how often that led to a click."""

from collections.abc import Sequence

import numpy as np

from pipeline.data.log import SECOND, Array
from pipeline.ranking.candidates.base import Candidates
from pipeline.ranking.features.base import FeatureGroup, Listed
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.queries import Queries
from pipeline.ranking.state.impressions import CLICKED, FIRST_SHOWN, HALF_LIVES, LAST_SHOWN, SHOWN

_DECAYED = len(HALF_LIVES) - 1
_SHRINKAGE = 1.0  # clicks that an item starts with, at the rate of the next longer half-life


class ClickRates(FeatureGroup):
    """How often the item is shown to anyone, and how often it is then clicked.

    Features:
        shown_*: The log of its showings, at six half-lives from 4 minutes to 22 days.
        rate_*: The log of its click rate over the usual one, at the same half-lives.
        was_shown: Whether it was ever shown.
        age: The log of the minutes since it was first shown.
        idle: The log of the minutes since it was last shown.
    """

    name = "click_rates"
    is_always_finite, scale_in_given_lists = True, 0.6
    features = item_features = (
        *(f"{kind}_{at}" for kind in ("shown", "rate") for at in range(_DECAYED)),
        *("was_shown", "age", "idle"),
    )
    priors = {"given": {"rate_2": 0.5, "rate_4": 0.5}}

    @classmethod
    def applies_to(cls, feedback: Feedback) -> bool:
        return feedback.has_impressions

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        impressions = self.state.impressions
        tally = impressions.read(candidates.item, queries.now, queries.before, queries.slots)
        shown, clicked = tally[SHOWN:CLICKED], tally[CLICKED:FIRST_SHOWN]
        np.log(shown[:_DECAYED] + 0.3, out=out[:_DECAYED])
        rate = np.full(candidates.item.shape, impressions.click_rate)
        for at in reversed(range(_DECAYED)):
            rate = (clicked[at] + _SHRINKAGE) / (shown[at] + _SHRINKAGE / rate)
            np.log(rate / impressions.click_rate, out=out[_DECAYED + at])
        out[-3] = was_shown = shown[-1] > 0
        seconds = queries.now[:, None] / SECOND - tally[[FIRST_SHOWN, LAST_SHOWN]]
        out[-2:] = np.log1p(seconds.clip(min=0) / 60) * was_shown

    def explain(self, listed: Listed) -> Sequence[str | None]:
        """Speak of clicks only where their rate is above the usual. A reranker may lift other items too."""
        is_above = (listed.values["click_rates.rate_2"] > 0) & (listed.values["click_rates.was_shown"] > 0)
        return ["often clicked when shown" if above else None for above in is_above]

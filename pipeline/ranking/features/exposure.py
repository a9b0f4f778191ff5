"""Features from what this user was shown, and what they made of it."""

import numpy as np

from pipeline.data.log import Array
from pipeline.ranking.candidates.base import Candidates
from pipeline.ranking.features.base import FeatureGroup
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.queries import Queries
from pipeline.ranking.state.exposure import COLUMNS
from pipeline.ranking.statistics.matches import Matches


class Exposure(FeatureGroup):
    """How often and how lately this user was shown the item. Each value x is given as log(1 + x).

    Features:
        shown: The user's impressions of it.
        ignored: The impressions since the user last showed interest in it.
        in_session: The impressions of the last half hour.
        recency: A value that falls with the time since the last impression.
        in_last_list: 1 if it was in the user's last list, 1/2 if in the one before, and so on.
        prominence: The sum of 1 / position over the ignored impressions.
        clicked: Whether the user showed interest in it within half an hour after an impression.
    """

    name = "exposure"
    is_always_finite, scale_in_given_lists = True, 0.6
    features = COLUMNS
    priors = {"given": {"ignored": -0.3}}
    absent_at_zero = True

    @classmethod
    def applies_to(cls, feedback: Feedback) -> bool:
        return feedback.has_impressions

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        Matches(*queries.exposure).look_up(queries, candidates.item, out)
        np.log1p(out, out=out)

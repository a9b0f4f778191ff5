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
    """How often and how lately the user was shown the item. All are 0 if they never were."""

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

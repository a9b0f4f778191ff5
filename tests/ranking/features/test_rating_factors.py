"""The features from the rating factors, against plain references."""

import numpy as np

from pipeline.ranking.features import rating_factors
from tests.ranking.features.checks import assert_matches, for_each_feature
from tests.ranking.features.plain import unit


def reference(user, is_next):
    shop, learned = user.shop, user.shop.context.get(rating_factors.RatingFactors).learned
    level, factors = shop.padded(learned.level), shop.padded(learned.factors)
    rated = user.liked_rows.dropna(subset="rating")
    rated = rated[rated["item"] < len(learned.level)]
    residuals = (rated["rating"].to_numpy() - level[rated["item"]]) / np.nanstd(shop.log.rating)
    vector = (residuals - residuals.sum() / (len(rated) + 4)) @ factors[rated["item"]]
    return {
        "agreement.liked": unit(factors) @ (user.liked @ unit(factors)),
        "agreement.preference": factors @ vector / (np.linalg.norm(vector) + 3),
    }


@for_each_feature(rating_factors)
def test_the_value_is_the_plain_one(feature):
    assert_matches(reference, feature)

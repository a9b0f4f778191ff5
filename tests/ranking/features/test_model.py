"""The features from the model, against its plain scores and cosines."""

import numpy as np

from pipeline.ranking.features import model
from tests.ranking.features.checks import assert_matches, for_each_feature


def reference(user, is_next):
    shop, model = user.shop, user.shop.scorer.model
    known = shop.state.items.lookup(model.log.items.ids)
    users = shop.scorer.fold_in(shop.state.timelines(np.int32([user.code]))).users
    directions = model.item_directions()
    score, vectors = np.full(shop.items, np.nan), np.zeros((shop.items, directions.shape[1]))
    score[known], vectors[known] = model.score(users, slice(None))[0], directions
    shared = score[user.shared_candidates(is_next)]
    return {
        "taste.score": np.nan_to_num(score),
        "taste.standardised": np.nan_to_num((score - np.nanmean(shared)) / np.nanstd(shared)).clip(-8, 8),
        "kinship.last": vectors @ (user.last @ vectors),
        "kinship.recent": vectors @ (user.recent @ vectors),
        "kinship.liked": vectors @ (user.liked @ vectors),
    }


@for_each_feature(model)
def test_the_value_is_the_plain_one(feature):
    assert_matches(reference, feature)

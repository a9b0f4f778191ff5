"""The features from the SVD embeddings, against plain references."""

from functools import cache

import numpy as np

from pipeline.ranking.features import embeddings
from tests.ranking.features.checks import assert_matches, for_each_feature
from tests.ranking.features.plain import interactions_with_earlier_items, svd_vectors, unit


@cache
def audiences():
    """Return by item the decayed sum of its users' embeddings, less everyone's mean, and their number."""
    vectors = svd_vectors()
    sums, users = np.zeros_like(vectors), np.zeros(len(vectors))
    for item, age, earlier, later in interactions_with_earlier_items(32):
        if (embedding := unit(1 / (later + 3) @ vectors[earlier])).any():
            sums[item] += 2 ** (-age / 10_000) * embedding
            users[item] += 2 ** (-age / 10_000)
    return sums - np.outer(users, sums.sum(axis=0) / users.sum()), users


def reference(user, is_next):
    vectors, (centred, users) = svd_vectors(), audiences()
    placed, fitted = unit(centred), len(user.shop.log.items)  # A later item is placed by its users.
    placed[:fitted] = vectors[:fitted]
    return {
        "company.last": vectors @ (user.last @ vectors),
        "company.recent": vectors @ (user.recent @ vectors),
        "company.users_last": centred @ unit(user.last @ placed) / (users + 5),
        "company.users_lasting": centred @ unit(user.lasting @ placed) / (users + 5),
    }


@for_each_feature(embeddings)
def test_the_value_is_the_plain_one(feature):
    assert_matches(reference, feature)

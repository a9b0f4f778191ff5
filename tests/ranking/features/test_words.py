"""The features of an item's words, against plain references."""

import numpy as np

from pipeline.ranking.features import words
from tests.ranking.features.checks import assert_matches, for_each_feature
from tests.ranking.features.plain import word_vectors


def reference(user, is_next):
    vectors = word_vectors()
    return {
        "words.last": np.log1p(20 * vectors @ (user.last @ vectors)),
        "words.lasting": np.log1p(20 * vectors @ (user.lasting @ vectors)),
    }


@for_each_feature(words)
def test_the_value_is_the_plain_one(feature):
    assert_matches(reference, feature)

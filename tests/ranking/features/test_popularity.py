"""The features of an item's counts, against plain references."""

import numpy as np

from pipeline.ranking.features import popularity
from tests.ranking.features.checks import assert_matches, for_each_feature
from tests.ranking.features.plain import (
    decayed_count,
    first_interactions,
    half_lives,
    item_ages,
    users_per_item,
)


def reference(user, is_next):
    shop, firsts = user.shop, first_interactions()
    fitted = shop.fitted_interactions

    def log_share(count, half_life):
        return np.log2(count.clip(min=1 / 8) / min(half_life, fitted))

    def share_among(weight, half_life):
        decayed = weight * 2 ** (-firsts["age"] / half_life)
        return log_share(shop.by_item(decayed.groupby(firsts["item"]).sum()), half_life)

    shares = [log_share(decayed_count(half_life), half_life) for half_life in half_lives()]
    lightness = 1 / np.sqrt(1 + firsts["depth"])
    depths = shop.by_item(np.log2(1 + firsts["depth"]).groupby(firsts["item"]).sum())
    return {
        "popularity.count": shares[4],
        **{f"momentum.count_{trend}": shares[trend] for trend in (0, 1, 2, 3, 5, 6, 7)},
        "momentum.rise_short": shares[1] - shares[3],
        "momentum.rise": shares[3] - shares[5],
        "momentum.rise_long": shares[5] - shares[7],
        "momentum.age": np.log((1 + item_ages()) / fitted),
        "momentum.idle": np.log(1 + shop.by_item(shop.interactions.groupby("item")["age"].min())),
        "momentum.is_new": shop.by_item(shop.interactions.groupby("item")["is_live"].all().astype(float)),
        "audience.returning_short": share_among(firsts["returning"], fitted / 64),
        "audience.returning_long": share_among(firsts["returning"], fitted / 4),
        "audience.light_short": share_among(lightness, fitted / 64),
        "audience.light_long": share_among(lightness, fitted / 4),
        "audience.depth": (depths + 3 * 4) / (users_per_item() + 3),
    }


@for_each_feature(popularity)
def test_the_value_is_the_plain_one(feature):
    assert_matches(reference, feature)

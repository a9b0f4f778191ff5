"""The features of what a user was shown, against plain references."""

import numpy as np

from pipeline.data.log import DAY, SECOND
from pipeline.ranking.features import exposure
from tests.ranking.features.checks import assert_matches, for_each_feature
from tests.ranking.features.shop import MINUTE


def reference(user, is_next):
    shop = user.shop
    shown = shop.shown[(shop.shown["user"] == user.code) & (shop.shown["time"] >= shop.now - 30 * DAY)]
    age, by_item = shop.now - shown["time"], shown["item"]
    until_interest = by_item.map(user.liked_rows.groupby("item")["time"].max()) - shown["time"]
    is_ignored = ~(until_interest >= 0)
    values = {
        "shown": by_item.value_counts(),
        "ignored": is_ignored.groupby(by_item).sum(),
        "in_session": (age < 30 * MINUTE).groupby(by_item).sum(),
        "recency": (16 - np.log1p(age.groupby(by_item).min() / SECOND)).clip(lower=0.1) / 4,
        "in_last_list": 1 / age.rank(method="dense").groupby(by_item).min(),
        "prominence": (is_ignored / shown["position"]).groupby(by_item).sum(),
        "clicked": until_interest.between(0, 30 * MINUTE - 1).groupby(by_item).max(),
    }
    return {f"exposure.{name}": np.log1p(shop.by_item(each)) for name, each in values.items()}


@for_each_feature(exposure)
def test_the_value_is_the_plain_one(feature):
    assert_matches(reference, feature)

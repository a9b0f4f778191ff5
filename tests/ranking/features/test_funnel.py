"""The features of a shop's funnel, against plain references."""

import numpy as np

from pipeline.ranking.features import funnel
from tests.ranking.features.checks import assert_matches, for_each_feature


def reference(user, is_next):
    rows = user.rows
    closed_at = rows[rows["event"].isin(["purchase", "refund"])].groupby("item")["time"].max()
    pending = rows[~(rows["time"] <= rows["item"].map(closed_at))]
    by_item = pending.groupby("item")

    def count(events, kind):
        return events["item"][events["event"] == kind].value_counts()

    values = {
        "is_pending": by_item.size().clip(upper=1),
        "rank": np.log(by_item["time"].max().rank(method="min", ascending=False)),
        "events": np.log1p(by_item.size()),
        "in_cart": count(pending, "cart").clip(upper=1),
        "is_saved": count(pending, "favourite").clip(upper=1),
        "is_passed_over": 1.0 * (by_item["time"].max() <= rows["time"][rows["event"] == "purchase"].max()),
        "targets": np.log1p(count(rows, "purchase")),
    }
    return {f"funnel.{name}": user.shop.by_item(own) for name, own in values.items()}


@for_each_feature(funnel)
def test_the_value_is_the_plain_one(feature):
    assert_matches(reference, feature)

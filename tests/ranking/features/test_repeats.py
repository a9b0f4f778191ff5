"""The features of a user's own past with an item, against plain references."""

from functools import cache

import numpy as np

from pipeline.data.log import DAY, SECOND
from pipeline.ranking.features import repeats
from tests.ranking.features.checks import assert_matches, for_each_feature
from tests.ranking.features.plain import users_per_item


@cache
def returning_users(shop):
    """Count the users whose first run of events on an item was over within a day, and who came back."""
    first_time = shop.interactions.groupby(["user", "item"])["time"].transform("min")
    comebacks = shop.interactions[shop.interactions["previous_time"] < first_time + DAY]
    return shop.by_item(comebacks["item"].value_counts())


def reference(user, is_next):
    shop, by_item = user.shop, user.liked_rows.groupby("item")
    visits = user.liked_rows.drop_duplicates(["item", "session"], keep="last")  # one for each session
    sessions = visits["item"].value_counts()
    frequency = (0.85 ** visits["session"]).groupby(visits["item"]).sum()
    recency = (2 ** (-visits["age"] / (shop.fitted_interactions / 8))).groupby(visits["item"]).sum()
    since_last = (shop.now - by_item["time"].max()) / SECOND
    usual_gap = ((by_item["time"].max() - by_item["time"].min()) / SECOND + 60) / (sessions - 1)
    own = {
        "is_own": sessions.clip(upper=1),
        "sessions": np.log1p(sessions),
        "frequency": frequency / (0.85 ** user.rows["session"].unique()).sum(),
        "recency": np.log1p(recency),
        "last_time": (21 - np.log(60 + since_last)).clip(lower=0.1) / 5,
        "due": np.log1p(since_last / usual_gap),
        "weight": by_item["weight"].max(),
        "negatives": user.rows.query("weight < 0")["item"].value_counts().clip(upper=3),
    }
    return {
        **{f"repeats.{name}": shop.by_item(values) for name, values in own.items()},
        "repeats.repeat_rate": np.log(0.1 + returning_users(shop) / (users_per_item() + 5)),
    }


@for_each_feature(repeats)
def test_the_value_is_the_plain_one(feature):
    assert_matches(reference, feature)

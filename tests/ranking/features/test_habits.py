"""The features of a user alone, against plain references."""

import numpy as np

from pipeline.data.log import DAY, SECOND
from pipeline.ranking.features import habits
from tests.ranking.features.checks import assert_matches, for_each_feature
from tests.ranking.features.plain import item_ages, users_per_item


def reference(user, is_next):
    shop, rows = user.shop, user.rows
    fitted, items, times = shop.fitted_interactions, rows["item"].unique(), rows["time"]
    # An item that nobody has interacted with is as old as the log.
    ages = np.where(users_per_item() > 0, item_ages(), len(shop.clock))
    return {
        "habits.events": np.log(len(rows)),
        "habits.recent_events": np.log1p((times >= shop.clock[-1 - fitted // 16]).sum()),
        "habits.idle": np.log((1 + rows["age"].min()) / fitted),
        "habits.idle_time": np.log1p((shop.now - times.max()) / SECOND),
        "habits.tenure": np.log((times.max() - times.min()) / DAY + 0.1),
        "habits.session_length": np.log((rows["session"] == 0).sum()),
        "habits.item_popularity": np.log((users_per_item()[items] + 1) / fitted).mean(),
        "habits.item_age": ages[items].mean() / fitted,
        "habits.sessions_per_item": len(user.liked_rows.drop_duplicates(["item", "session"])) / len(items),
    }


@for_each_feature(habits)
def test_the_value_is_the_plain_one(feature):
    assert_matches(reference, feature)

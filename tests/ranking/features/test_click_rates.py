"""The features of an item's showings and clicks, against plain references."""

from functools import cache

import numpy as np
import pandas as pd

from pipeline.data.log import DAY, SECOND
from pipeline.ranking.features import click_rates
from tests.ranking.features.checks import assert_matches, for_each_feature
from tests.ranking.features.shop import MINUTE

HALF_HOUR = 30 * MINUTE


def first_in_a_while(rows, pause):
    return rows[~(rows.groupby(["user", "item"])["time"].diff() < pause)]


@cache
def features_of(shop):
    showings = first_in_a_while(shop.shown, HALF_HOUR)
    source = shop.shown[["user", "item", "time", "position"]].sort_values("time")
    interest = first_in_a_while(shop.rows[shop.rows["weight"] > 0], DAY).drop(columns="position")
    clicks = pd.merge_asof(interest, source, on="time", by=["user", "item"], tolerance=HALF_HOUR - 1)
    clicks = clicks.dropna(subset="position")

    ranges = [rows["position"].map({1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 6, 7: 9}) for rows in (showings, clicks)]
    shown, clicked = ranges[0][~showings["is_live"]], ranges[1][~clicks["is_live"]]
    usual = (len(clicked) + 1) / (len(shown) + 20)
    weight = ranges[0].map((clicked.value_counts() + 20) / (shown.value_counts() * usual + 20))

    values, rate = {}, usual
    for at in reversed(range(6)):
        seen, chosen = (
            shop.by_item(
                (size * 2 ** ((rows["time"] - shop.now) / SECOND / 240 / 6**at)).groupby(rows["item"]).sum()
            )
            for rows, size in ((showings, weight), (clicks, 1))
        )
        rate = (chosen + 1) / (seen + 1 / rate)
        values |= {f"shown_{at}": np.log(seen + 0.3), f"rate_{at}": np.log(rate / usual)}
    minutes = np.log1p((shop.now - showings["time"]) / MINUTE).groupby(showings["item"])
    values |= {"age": shop.by_item(minutes.max()), "idle": shop.by_item(minutes.min())}
    values["was_shown"] = shop.by_item(minutes.size()) > 0
    return {f"click_rates.{name}": each for name, each in values.items()}


def reference(user, is_next):
    return features_of(user.shop)


@for_each_feature(click_rates)
def test_the_value_is_the_plain_one(feature):
    assert_matches(reference, feature)

"""The features that only given lists have, against plain references."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from pipeline.data.log import SECOND
from pipeline.ranking.given.candidates import GivenCandidates
from pipeline.ranking.given.tables import given_components, given_tables
from pipeline.ranking.queries import in_rows
from tests.ranking.features.shop import shop

LENGTH = 60


def own_in_list(user, items, position):
    liked = user.liked_rows[user.liked_rows["item"].isin(items)]
    last = liked.drop_duplicates("item", keep="last").set_index("item")[::-1]
    place = pd.Series(position, items)
    latest, before = last.index[:2]
    recency = (12 - np.log1p((shop().now - last["time"]) / SECOND)).clip(lower=0.1) / 4
    gap, past = place - place[latest], place - place[last.index].max()
    values = {
        "rank": pd.Series(1 / np.arange(1, len(last) + 1), last.index),
        "is_last": last["time"] == user.rows["time"].max(),
        "recency": recency,
        "events": np.log1p(liked["item"].value_counts()),
        "duration": np.log1p((last["time"] - liked.groupby("item")["time"].min()) / SECOND),
        "weight": last["weight"],
        "items": np.log1p(len(last)),
        "last_recency": recency[latest],
        "last_weight": last["weight"][latest],
        "below": 1 / gap[gap > 0],
        "above": -1 / gap[gap < 0],
        "distance_below": np.log(gap[gap > 0]),
        "distance_above": np.log(-gap[gap < 0]),
        "past_lowest": 1 / past[past > 0],
        "direction": gap * (place[latest] - place[before]) > 0,
    }
    return pd.DataFrame(values, items).astype(float).fillna(0).add_prefix("own_in_list.")


@cache
def similar_lists():
    shown, liked = shop().shown, shop().rows.query("weight > 0")
    by_list = shown.assign(is_given=shown["item"] < LENGTH).groupby(["user", "time"])["is_given"]
    length, common = by_list.transform("size"), by_list.transform("sum")
    rows = shown.assign(length=np.log(length / LENGTH), overlap=common / (LENGTH + length - common))
    rows = rows.groupby("item").tail(4096 // LENGTH).drop_duplicates(["user", "item"], keep="last")
    clicks = liked[["user", "item", "time"]].assign(is_clicked=1.0)
    window = {"direction": "forward", "tolerance": 1800 * SECOND - 1}
    rows = pd.merge_asof(rows, clicks, on="time", by=["user", "item"], **window).fillna({"is_clicked": 0})
    values = {}
    for span, half_life in (("short", 1800), ("long", 86_400)):
        weight = 2 ** ((rows["time"] - shop().now) / SECOND / half_life)

        def total(column, weight=weight):
            return shop().by_item((weight * column).groupby(rows["item"]).sum())[:LENGTH]

        values[f"lists_{span}"] = np.log(total(1) + 0.03)
        values |= {f"{name}_{span}": total(rows[name]) / (total(1) + 0.1) for name in ("length", "overlap")}
        for name, power, shrinkage in (("alike", 2, 0.2), ("same", 4, 0.05)):
            seen, clicked = (total(rows["overlap"] ** power * each) for each in (1, rows["is_clicked"]))
            rate = (clicked / shop().state.impressions.click_rate + shrinkage) / (seen + shrinkage)
            values |= {f"{name}_{span}": np.log(seen + 0.01), f"{name}_rate_{span}": np.log(rate)}
    return pd.DataFrame(values).add_prefix("similar_lists.")


@pytest.mark.parametrize("is_served", [False, True])
def test_each_value_is_the_plain_one(is_served):
    queries, components, rng = shop().queries(), given_components(shop().components), np.random.default_rng(0)
    items, position = np.tile(np.arange(LENGTH), (len(queries), 1)), rng.permutation(LENGTH) + 1.0
    candidates = GivenCandidates.of(queries, in_rows(items), np.tile(position, len(queries)), is_served)
    (table,) = given_tables(shop().context, candidates, [(shop().scorer, components)])
    given = np.full(LENGTH, np.nan) if is_served else position
    order = {"length": np.log(LENGTH), "position": np.log(given), "is_first": given == 1}
    order |= {"closeness": 1 / given, "served_position": np.log(position) * is_served}
    for query, (user, _) in enumerate(shop().cases):
        found = pd.DataFrame(table.values[:, query, :LENGTH].T, columns=components.features)
        parts = [pd.DataFrame(order).fillna(0).add_prefix("given_order."), own_in_list(user, items[0], given)]
        for group, name in (("click_rates", "click_rate_ranks"), ("exposure", "exposure_ranks")):
            ranks = (found.filter(regex=rf"^{group}\.").rank() - 0.5) / LENGTH
            parts.append(ranks.rename(columns=lambda column, name=name: f"{name}.{column.split('.')[1]}"))
        ranks = (found[similar_lists().columns].rank() - 0.5) / LENGTH
        parts += [similar_lists(), ranks.add_suffix("_rank")]
        expected = pd.concat(parts, axis=1).astype(float)
        assert {*expected.columns} == {*components.features} - {*shop().components.features}
        np.testing.assert_allclose(found[expected.columns], expected, rtol=1e-4, atol=1e-5)

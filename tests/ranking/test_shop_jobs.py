import numpy as np
import pandas as pd
import pytest

from pipeline import DLDA, read_log
from pipeline.data.events import as_events
from pipeline.errors import InputError
from pipeline.evaluation.shipped import score_shipped
from pipeline.ranking.related.together import baskets_of

START, DAY = 1_600_000_000, 86_400
CLOCKS = [f"clock-{colour}" for colour in ("red", "green", "pink", "ivory", "orange", "brown")]


def orders():
    """Everyone buys bags, and clocks come with batteries. `tea-` users buy tea, and `lapsed-` once did."""
    random, rows = np.random.default_rng(0), []
    for order in range(2400):
        group = random.choice(["tea", "other", "other", "lapsed" if order < 1000 else "other"])
        user = "" if order % 10 == 0 else f"{group}-{random.integers(120 if group == 'other' else 25)}"
        items = [f"thing-{n}" for n in random.integers(60, size=3)] + ["bag"] * (random.random() < 0.7)
        if group != "other":
            items += ["tea"] * (group == "lapsed" or random.random() < 0.3) + ["cup"]
        elif random.random() < 0.3:
            items += [*random.choice(CLOCKS, 4), *["battery"] * (random.random() < 0.35)]
        rows += [(user, item, START + order * DAY // 8, f"order-{order}") for item in items]
    return pd.DataFrame(rows, columns=["user", "item", "timestamp", "basket"])


def fit(frame):
    items = pd.DataFrame({"item": frame["item"].unique()})
    items["title"] = items["item"].str.replace("clock-", "ALARM CLOCK ")
    items["category"] = items["item"].str.partition("-")[0]
    model = DLDA(topics=4, chains=1, sweeps=10, ranker={"windows": 0})
    return model.fit(read_log(frame, items=items), threads=1, exclude_seen=False)


@pytest.fixture(scope="module")
def shop():
    return fit(orders())


def together(model, item, n=3, **options):
    return model.similar_items([item], n, kind="together", **options)["similar"].tolist()


def test_together_gives_complements_and_not_variants_or_best_sellers(shop):
    first, *others = together(shop, "clock-red", 2)
    assert first in CLOCKS and others == ["battery"]
    assert "bag" not in together(shop, "clock-red", 6)
    lists = shop.similar_items(basket=["clock-red", "clock-pink", "tea", "unheard-of"], n=2)
    assert set(lists["similar"]) == {"battery", "cup"}
    assert set(lists["item"]) == {"clock-red + clock-pink + tea + unheard-of"}
    unknown = shop.similar_items(["unheard-of"], 1, kind="together")
    assert unknown[["similar", "source"]].to_numpy().tolist() == [["bag", "fallback"]]


def test_items_that_only_fill_a_together_list_are_marked(shop):
    log = shop.log.to_frame()
    with_tea = log.merge(log.loc[log["item"] == "tea", ["user", "basket"]])
    lists = shop.similar_items(["tea"], 100, kind="together")
    assert set(lists["similar"][lists["source"] == "model"]) == set(with_tea["item"]) - {"tea"}
    assert "fallback" in set(lists["source"])


def test_together_follows_the_rules_and_stays_full(shop):
    listed = together(shop, "clock-red", 5, deny=["battery"], max_per={"category": 1})
    assert sorted(item.partition("-")[0] for item in listed) == ["bag", "clock", "cup", "tea", "thing"]


def test_one_user_or_one_giant_basket_cannot_put_an_item_on_top():
    frame, end = orders(), START + 301 * DAY
    loop = [("bot", item, end + n, f"loop-{n}") for n in range(500) for item in ("tea", "spam")]
    giants = [(f"g{g}", item, end, f"g{g}") for g in range(2) for item in ["tea", *map(str, range(500))]]
    model = fit(pd.concat([frame, pd.DataFrame(loop + giants, columns=frame.columns)]))
    lists = model.similar_items(["tea"], 3, kind="together")
    assert lists["similar"][0] == "cup" and "spam" not in set(lists["similar"])
    assert lists["score"][1] < 0.05


def test_sessions_stand_in_for_baskets():
    visits = [("a", 0), ("a", 60), ("a", 9 * DAY), ("a", 9 * DAY + 90), ("b", 9 * DAY + 100)]
    events = [{"user": u, "item": n, "timestamp": START + t} for n, (u, t) in enumerate(visits)]
    assert baskets_of(as_events(events)).tolist() == [0, 0, 1, 1, 2]
    events[0]["basket"] = events[2]["basket"] = "order"
    assert baskets_of(as_events(events)).tolist() == [2, 0, 2, 1, 3]


def test_a_guests_basket_needs_only_its_items(shop):
    lists = shop.recommend(basket=["tea", "unheard-of"], n=5)
    events = [{"user": "x", "item": "tea", "timestamp": int(shop.log.time[-1])}]
    same = shop.recommend(["x"], 5, events=events, deny=["tea"])
    pd.testing.assert_frame_equal(lists, same.assign(user=""), atol=0.2)
    assert "cup" in set(lists["item"]) and set(lists["source"]) == {"model"}
    assert set(shop.recommend(basket=["unheard-of"])["source"]) == {"fallback"}
    assert "cup" not in set(shop.recommend(["tea-1"], basket=["cup"])["item"])


def test_an_audience_is_those_who_will_come_and_not_those_who_came_most(shop):
    frame = orders()
    most_often = frame.loc[(frame["item"] == "tea") & (frame["user"] != ""), "user"].value_counts().head(20)
    assert most_often.index.str.startswith("lapsed").sum() >= 8
    audience = shop.audience(["tea", "battery"], 20)
    assert list(audience.columns) == ["item", "user", "rank", "score"]
    assert audience["user"].str.partition("-")[0].tolist() == ["tea"] * 20 + ["other"] * 20
    assert audience["score"].between(0, 1).all()
    everyone = {each: set(shop.audience("tea", 9999, repeats=each)["user"]) for each in ("none", "only")}
    assert everyone["only"] == set(frame.loc[frame["item"] == "tea", "user"]) - {""}
    assert everyone["none"] == set(frame["user"]) - everyone["only"] - {""}
    with pytest.raises(InputError, match="neither in the log"):
        shop.audience("unheard-of")


def test_an_audience_follows_live_events_and_exclude_seen(shop):
    model = shop.without_users([])
    model.exclude_seen = True
    first = model.audience("battery", 1)["user"][0]
    moment = {"timestamp": START + 301 * DAY}
    events = [
        {"user": first, "item": "battery"},
        {"user": "new", "item": "bag"},
        {"basket": "b", "item": "bag"},
    ]
    model.update([event | moment for event in events])
    before, after = (set(each.audience("battery", 9999, repeats="none")["user"]) for each in (shop, model))
    assert after == set(model.audience("battery", 9999)["user"]) == before - {first} | {"new"}


def test_shipped_lists_are_scored_as_they_are_beside_a_floor_under_the_same_rules(shop):
    lists = pd.DataFrame({"user": ["tea-1", "tea-1", "tea-2"], "item": ["x", "cup", "x"], "rank": [1, 2, 1]})
    had = [("tea-1", "cup"), ("tea-2", "cup"), ("unlisted", "cup")]
    since = as_events([{"user": u, "item": i, "timestamp": START + 302 * DAY} for u, i in had])
    shipped = score_shipped("", lists, shop, since)
    gain, hit_rate = shipped.comparisons
    assert (shipped.users, hit_rate.ours, hit_rate.theirs) == (2, 0.5, 1)
    assert gain.ours == pytest.approx(1 / np.log2(3) / 2)
    ruled = shop.without_users([])
    ruled.rules = {"deny": "cup"}
    assert score_shipped("", lists, ruled, since).comparisons[0].theirs == 0
    assert score_shipped("", lists, shop, since.take(since.users.ids[since.user] == "unlisted")) is None

"""Trending counts different users over days, and no one visitor decides it."""

import numpy as np
import pandas as pd
import pytest

from pipeline import model_class, read_log

END = pd.Timestamp("2024-03-01")


def events(users, items, days_ago):
    time = END - pd.to_timedelta(days_ago, unit="D")
    return pd.DataFrame({"user": users, "item": items, "timestamp": time})


def month():
    """Each week has its own thirty articles, and a reader chooses the first of them the most."""
    random = np.random.default_rng(0)
    days_ago, shares = random.uniform(0, 28, 6000), 1 / np.arange(1, 31)
    places = random.choice(30, 6000, p=shares / shares.sum())
    articles = [f"week-{int(days // 7)}-{place}" for days, place in zip(days_ago, places, strict=True)]
    return events([f"reader-{n}" for n in random.integers(500, size=6000)], articles, days_ago)


def fitted(log):
    model = model_class("recent_popularity")().fit(read_log(log), exclude_seen=True)
    model.scenarios = {"week": {"kind": "trending"}, "month": {"kind": "trending", "days": 28}}
    return model


@pytest.fixture
def model():
    return fitted(month())


def trending(model, scenario="week", user="anyone", **options):
    return model.recommend([user], scenario=scenario, **options)["item"].tolist()


def test_it_lists_the_most_read_of_its_window_to_everyone(model):
    log = month()
    readers = log[log["item"].str.startswith("week-0")].groupby("item")["user"].nunique().nlargest(10)
    assert trending(model)[:3] == readers.index[:3].tolist()
    assert len(set(trending(model)) & set(readers.index)) >= 9
    assert trending(model, user="reader-1") == trending(model)
    assert trending(model, "month")[:4] == [f"week-{week}-0" for week in range(4)]
    assert trending(model, at=END - pd.Timedelta(days=14))[:2] == ["week-2-0", "week-2-1"]
    assert len(trending(model, n=100)) == 100  # Older articles fill it.


@pytest.mark.parametrize("days_ago", [0, -400], ids=["now", "with a wrong clock"])
@pytest.mark.parametrize("user", ["reader-1", "stranger"])
def test_one_visitor_brings_nothing_in(model, user, days_ago):
    before = trending(model, n=30)
    views = events(user, [f"week-3-{n % 30}" for n in range(300)], days_ago - np.arange(300) / 86_400)
    model.update(views)
    assert set(trending(model, n=30)) == set(before) and trending(model, n=5) == before[:5]
    assert set(trending(fitted(pd.concat([month(), views])), n=30)) == set(before)


def test_many_readers_bring_an_article_in_however_their_events_are_batched(model):
    burst = events([f"reader-{n}" for n in range(150)], "news", -np.arange(150) / 1440)
    other = fitted(month())
    model.update(burst)
    for start in range(0, 150, 7):
        other.update(burst[start : start + 7])
        trending(other)
    assert "news" in trending(model)[:3]
    assert model.recommend(["x"], scenario="week").equals(other.recommend(["x"], scenario="week"))


def test_it_stays_full_after_a_long_silence(model):
    before = trending(model)
    model.update(events([f"reader-{n}" for n in range(8)], "week-3-20", -400 - np.arange(8) / 1440))
    assert trending(model)[0] == before[0] and len(trending(model)) == 10

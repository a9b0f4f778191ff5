"""What made-up ids, made-up users, crawlers and backfills can do to other users' lists."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from pipeline import DLDA, load_model, read_log


def news():
    """A new article comes every 25 reads, and readers mostly take one of the latest few."""
    random, reads = np.random.default_rng(0), np.arange(9000)
    article = (reads // 25 - random.geometric(0.45, len(reads)) + 1).clip(0)
    users = [f"u{user}" for user in random.integers(500, size=len(reads))]
    log = pd.DataFrame(
        {"user": users, "item": [f"a{n}" for n in article], "timestamp": 1_700_000_000 + 300 * reads}
    )
    return log.drop_duplicates(["user", "item"], ignore_index=True)


LOG = news()
PAST, LIVE, LATER = LOG[:-700], LOG[-700:-100], LOG[-100:]
NOW = int(LIVE["timestamp"].max()) + 1
USERS = ["newcomer", *(f"u{user}" for user in range(100))]


@pytest.fixture(scope="module")
def serving(tmp_path_factory):
    """Gives a new copy of a model that has taken some live traffic."""
    folder = tmp_path_factory.mktemp("news")
    DLDA(topics=4, sweeps=8, chains=1, ranker={"windows": 2}).fit(read_log(PAST)).save(folder)

    def copy():
        model = load_model(folder)
        model.update(LIVE)
        return model

    return copy


def events(users, items, first=NOW, seconds_apart=0.1):
    frame = pd.DataFrame({"user": users, "item": items})
    return frame.assign(timestamp=first + seconds_apart * np.arange(len(frame)))


def lists(model, n=10):
    return model.recommend(USERS, n, horizon="next")


def hit_rate(model):
    """Return the share of the next events whose item is in the top three of its user's list."""
    hits = []
    for event in LATER.to_dict("records"):
        hits.append(event["item"] in set(model.recommend(event["user"], 3, at=event["timestamp"])["item"]))
        model.update([event])
    return np.mean(hits)


@pytest.mark.parametrize(
    "users", [["stranger"], ["u300"], ["u300"] * 5, [f"stranger {n}" for n in range(20)]], ids=str
)
def test_a_made_up_id_is_in_no_list(serving, users):
    model = serving()
    model.update(events(users, "made up"))
    assert "made up" not in set(lists(model, 100)["item"])


@pytest.mark.parametrize("item", ["made up", "a3"])
@pytest.mark.parametrize("before", ["a350", "junk"])
def test_made_up_users_with_a_made_up_history_choose_nobodys_first_item(serving, item, before):
    model, strangers = serving(), np.repeat([f"stranger {n}" for n in range(20)], 2)
    model.update(events(strangers, [before, item] * 20))
    assert item not in set(lists(model, 1)["item"]) and "made up" not in set(lists(model, 100)["item"])


def test_an_unknown_item_is_listed_once_two_users_with_a_history_have_had_it(serving):
    model = serving()
    model.update(events(["u300", "u301"], "breaking"))
    assert (lists(model)["item"] == "breaking").mean() > 0.09


def test_an_item_of_the_catalogue_is_listed_from_its_first_event(serving):
    model = serving()
    model.update_items([{"item": "breaking", "available": True}])
    model.update(events(["u300"], "breaking"))
    assert (lists(model)["item"] == "breaking").mean() > 0.09


@pytest.mark.parametrize("count", [20, 500])
def test_users_with_one_event_do_not_choose_what_newcomers_get_first(serving, count):
    model = serving()
    first = lists(model)["item"][0]
    model.update(events([f"stranger {n}" for n in range(count)], "a3"))
    assert lists(model)["item"][0] == first


def test_one_strangers_event_leaves_a_newcomers_list_as_it_was(serving, tmp_path):
    serving().save(tmp_path)
    model = load_model(tmp_path)
    before = model.recommend("newcomer", horizon="next")
    model.update(events(["stranger"], "a3"))
    assert_frame_equal(model.recommend("newcomer", horizon="next"), before)


OLD_ITEMS = [f"a{n}" for n in range(300)]
READERS = [f"u{200 + n}" for n in range(300)]


@pytest.mark.parametrize(
    "flood",
    [
        events("crawler", OLD_ITEMS),
        events("u300", OLD_ITEMS),
        events([f"cookie {n}" for n in range(300)], OLD_ITEMS),
        events(READERS * 3, np.repeat(OLD_ITEMS, 3), NOW - 20 * 86_400, 60),
        events(READERS, OLD_ITEMS, NOW - 86_400, 60),
        events(READERS[:100], OLD_ITEMS[:100], NOW + 300 * 86_400),
    ],
    ids=[
        "crawler",
        "crawling member",
        "crawler without cookies",
        "backfill",
        "yesterday's backfill",
        "dated ahead",
    ],
)
def test_a_crawler_or_a_backfill_leaves_the_hit_rate_as_it_was(serving, flood):
    flooded = serving()
    flooded.update(flood)
    assert hit_rate(flooded) > 0.95 * hit_rate(serving()) > 0.5


def test_events_that_count_for_nobody_else_still_count_for_their_own_user(serving):
    model = serving()
    model.update(events("crawler", OLD_ITEMS))
    assert not set(model.recommend("crawler", 50)["item"]) & set(OLD_ITEMS)

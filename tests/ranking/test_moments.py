"""A list's horizon, and the moment as of which it is made."""

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from pipeline.data.generator import generate
from pipeline.recommender.classes import model_class
from pipeline.recommender.loading import load_model

LOG = generate(users=300, items=150, events=7000, seed=2).log
FRAME = LOG.to_frame()
USERS, ITEMS = LOG.users.ids[:20].tolist(), LOG.items.ids.tolist()
END, HOUR = FRAME["timestamp"].max(), pd.Timedelta(hours=1)
BUSIEST = FRAME["user"].value_counts().index[0]


@pytest.fixture(scope="module", params=["dlda", "temporalmf"])
def fresh(request, tmp_path_factory):
    """Gives a new copy of one fitted model."""
    small = {"dlda": {"topics": 6, "chains": 1}, "temporalmf": {"factors": 4}}[request.param]
    folder = tmp_path_factory.mktemp("model")
    model_class(request.param)(sweeps=10, ranker={"windows": 1}, **small).fit(LOG).save(folder)
    return lambda: load_model(folder)


def event(user, item, time):
    return {"user": user, "item": item, "rating": 5, "timestamp": time}


def test_a_strangers_event_leaves_the_horizon_of_everyone_else(fresh):
    model = fresh()
    before = model.recommend([*USERS, "newcomer"])
    model.update([event("stranger", ITEMS[0], END)])
    after = model.recommend([*USERS, "newcomer"])
    assert len(before.merge(after, on=["user", "item"])) > 0.95 * len(before)
    assert_frame_equal(after.tail(10), before.tail(10))
    assert_frame_equal(after, model.recommend([*USERS, "newcomer"], horizon="later"))


def test_the_default_horizon_is_decided_for_each_user(fresh):
    model, (posted, sent, quiet) = fresh(), USERS[:3]
    model.update([event(posted, ITEMS[0], END + HOUR)])
    model.update([event(user, ITEMS[n % 3], END + HOUR) for n, user in enumerate(LOG.users.ids[-40:])])
    expected = {posted: "next", sent: "next", quiet: "later", "newcomer": "next"}
    events = [event(sent, ITEMS[1], END + HOUR)]
    lists = {
        horizon: model.recommend(expected, events=events, horizon=horizon).set_index("user")
        for horizon in (None, "next", "later")
    }
    for user, horizon in expected.items():
        assert_frame_equal(lists[None].loc[user], lists[horizon].loc[user], atol=1e-5)
        assert not lists["next"].loc[user].equals(lists["later"].loc[user])


@pytest.mark.parametrize("options", [{"at": END}, {"basket": ITEMS[:2]}])
def test_a_moment_or_a_basket_means_the_next_item_unless_told_otherwise(fresh, options):
    model = fresh()
    lists = model.recommend(USERS, **options)
    assert_frame_equal(lists, model.recommend(USERS, horizon="next", **options))
    assert not lists.equals(model.recommend(USERS, horizon="later", **options))


@pytest.mark.parametrize("is_posted", [False, True])
def test_a_basket_is_dated_with_the_users_newest_event(fresh, is_posted):
    model, last = fresh(), END + 1000 * HOUR
    events = [event("shopper", ITEMS[0], last - 500 * HOUR), event("shopper", ITEMS[1], last)]
    if is_posted:
        model.update(events)
    options = {"events": None if is_posted else events, "basket": ITEMS[5:7]}
    lists = model.recommend(["shopper"], **options)
    assert_frame_equal(lists, model.recommend(["shopper"], at=last, **options))


def test_events_after_the_moment_are_not_used_whether_sent_or_posted(fresh):
    model, user = fresh(), USERS[0]
    lists = model.recommend([user], at=END)
    later = [event(user, lists["item"][0], END + HOUR)]
    assert_frame_equal(model.recommend([user], at=END, events=later), lists)
    model.update(later)
    assert lists["item"][0] in set(model.recommend([user], at=END)["item"])
    assert lists["item"][0] not in set(model.recommend([user], at=END + HOUR)["item"])


def test_a_moment_within_the_training_log_uses_only_the_history_until_then(fresh):
    model, own = fresh(), FRAME[FRAME["user"] == BUSIEST]
    moment = own["timestamp"].iloc[len(own) // 3]
    earlier = own[own["timestamp"] <= moment]
    lists = model.recommend([BUSIEST], len(ITEMS), at=moment)
    assert set(lists["item"]) == set(ITEMS) - set(earlier["item"])
    twin = model.recommend(["twin"], len(ITEMS), at=moment, events=earlier.assign(user="twin"))
    assert_frame_equal(lists, twin.assign(user=BUSIEST), atol=1e-4)
    assert set(model.recommend([BUSIEST], at=own["timestamp"].min() - HOUR)["source"]) == {"fallback"}

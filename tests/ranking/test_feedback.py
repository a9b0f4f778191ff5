"""What events mean, and how little one account can do."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from pipeline import read_log
from pipeline.config.feedback import FeedbackSettings
from pipeline.data.generator import generate
from pipeline.data.log import DAY, SECOND, EventLog
from pipeline.errors import InputError
from pipeline.ranking.feedback import Feedback
from pipeline.recommender.classes import model_class
from pipeline.recommender.loading import load_model

LOG = generate(users=300, items=150, events=7000, seed=6).log
FRAME = LOG.to_frame().drop(columns="rating")
END, OBSCURE = FRAME["timestamp"].max(), LOG.items.ids[np.bincount(LOG.item).argmin()]
SMALL = {
    "dlda": {"topics": 6, "chains": 1, "sweeps": 15, "ranker.windows": 2},
    "temporalmf": {"als.factors": 8, "ranker.windows": 2},
}


def fitted(kind, frame, **options):
    return model_class(kind)(**SMALL.get(kind, {})).fit(read_log(frame), **options)


def hits(count, items, seconds_apart):
    times = END - pd.to_timedelta(np.arange(count) * seconds_apart, "s")
    return pd.DataFrame({"user": "bot", "item": np.resize(items, count), "timestamp": times})


@pytest.mark.parametrize("kind", ["dlda", "temporalmf", "recent_popularity", "popularity"])
@pytest.mark.parametrize(
    "attack",
    [
        hits(3000, [OBSCURE], 1),
        hits(200, [OBSCURE], 90_000),
        hits(3000, [OBSCURE, FRAME["item"].mode()[0]], 1),
    ],
    ids=["in an hour", "daily", "beside a hit"],
)
def test_one_account_does_not_decide_what_others_see(kind, attack):
    updated, users = fitted(kind, FRAME), [*LOG.users.ids, "newcomer"]
    updated.update(attack)
    for model in (fitted(kind, pd.concat([FRAME, attack])), updated):
        assert model.exclude_seen
        lists = model.recommend(users)
        assert OBSCURE not in set(lists["item"][lists["user"] == "newcomer"])
        assert (lists["item"] == OBSCURE).sum() < 0.03 * len(users)


def test_one_listener_does_not_lead_a_small_log():
    small = generate(users=25, items=30, events=250).log.to_frame().drop(columns="rating")
    loop = hits(40, ["loop"], 200).assign(timestamp=lambda t: t["timestamp"] - END + small["timestamp"].max())
    assert "loop" not in set(fitted("dlda", pd.concat([small, loop])).recommend("newcomer", 3)["item"])


def shop():
    """Users buy within one of five families of items, and view anything."""
    rng = np.random.default_rng(0)
    user, is_purchase = rng.integers(0, 400, 12_000), rng.random(12_000) < 0.3
    item = np.where(is_purchase, user % 5 + 5 * rng.integers(0, 40, 12_000), rng.integers(0, 200, 12_000))
    event = np.where(is_purchase, "purchase", "view")
    return EventLog.from_columns(user, item, rng.integers(1.6e9, 1.61e9, 12_000) * SECOND, event=event)


def test_types_weigh_what_they_tell_unless_a_setting_says():
    learned = Feedback.of(shop(), FeedbackSettings()).weights
    assert learned["purchase"] > 4 * learned["view"] > 0
    given = Feedback.of(shop(), FeedbackSettings.parse({"event_weights": "View=2"}))
    assert given.weights == learned | {"view": 2}
    assert "'view'" in given.describe(shop())[0]
    assert "weight 2; no target" in given.describe(shop())[0]


@pytest.mark.parametrize("text", ["view", "view=much", "view=1,view=2", "=3", "view=nan"])
def test_weights_that_cannot_be_read_are_refused(text):
    with pytest.raises(InputError, match="event_weights"):
        FeedbackSettings.parse({"event_weights": text})


def test_only_targets_bar_an_item_and_a_stored_model_remembers(tmp_path):
    log = shop()
    model = model_class("dlda")(**SMALL["dlda"] | {"sessions": "single", "sweeps": 40})
    model.fit(log, target_events="purchase", exclude_seen=True).save(tmp_path)
    listed = load_model(tmp_path).recommend(log.users.ids)
    assert set(listed.merge(log.to_frame(), on=["user", "item"])["event"]) == {"view"}
    assert (listed["item"].astype(int) % 5 == listed["user"].astype(int) % 5).mean() > 0.9


@pytest.mark.parametrize(
    "name",
    ["refund", "remove_from_cart", "removefromcart", "dislike", "order cancelled", "returned", "unlike"],
)
def test_negative_types_are_known_by_name(name):
    log = EventLog.from_columns(["a"] * 3, ["x"] * 3, [1, 2, 3], event=[name, "like", "returning visit"])
    assert np.sign(Feedback.of(log, FeedbackSettings()).weight(log)).tolist() == [-1, 1, 1]


@pytest.mark.parametrize("kind", ["dlda", "temporalmf", "recent_popularity"])
@pytest.mark.parametrize("column", [{"event": "refund"}, {"quantity": -1}])
def test_negative_events_are_no_sign_of_interest(kind, column):
    orders = FRAME.assign(event="purchase", quantity=1)
    refunds = orders.tail(300).assign(item=np.resize(["faulty", OBSCURE], 300), **column)
    model = fitted(kind, pd.concat([orders, refunds]), exclude_seen=False)
    for _ in range(2):
        lists = model.recommend([*LOG.users.ids, "newcomer"])
        assert "faulty" not in set(lists["item"])
        assert (lists["item"] == OBSCURE).sum() < 0.03 * len(LOG.users)
        model.update(refunds.assign(timestamp=END + pd.Timedelta(hours=1)))


def test_an_item_that_a_user_spoke_against_is_not_listed_for_them():
    model = fitted("dlda", FRAME.assign(event="view"))
    for user in (LOG.users.ids[0], "newcomer"):
        best = model.recommend(user)["item"][0]
        dislike = [{"user": user, "item": best, "timestamp": END.isoformat(), "event": "dislike"}]
        assert best not in set(model.recommend(user, events=dislike)["item"])


def test_guests_baskets_teach_the_item_side():
    baskets = pd.DataFrame({"user": "", "item": ["kettle", "teapot"] * 30, "basket": np.arange(60) // 2})
    baskets["timestamp"] = END - pd.to_timedelta(baskets["basket"] * 5, "D")
    model = fitted("dlda", pd.concat([FRAME.assign(basket=""), baskets.astype({"basket": str})]))
    kettle = [{"user": "new", "item": "kettle", "timestamp": END.isoformat()}]
    assert model.recommend("new", 1, events=kettle)["item"][0] == "teapot"
    assert set(model.recommend(["0", "\u30000"])["source"]) == {"fallback"}


@pytest.mark.parametrize(("apart", "exclude_seen"), [(10 * DAY, False), (60 * SECOND, True)])
def test_lists_repeat_where_users_come_back_on_a_later_day(apart, exclude_seen):
    again = FRAME[::3].assign(timestamp=lambda rows: rows["timestamp"] + pd.Timedelta(microseconds=apart))
    model = fitted("dlda", pd.concat([FRAME, again]))
    assert model.exclude_seen == exclude_seen
    assert model.recommend(LOG.users.ids).merge(FRAME, on=["user", "item"]).empty == exclude_seen


def test_a_log_of_nothing_but_refunds_is_refused_and_one_type_changes_nothing():
    with pytest.raises(InputError, match="shows interest"):
        fitted("dlda", FRAME.assign(event="refund"))
    typed, plain = (fitted("dlda", frame) for frame in (FRAME.assign(event="play"), FRAME))
    assert_frame_equal(typed.recommend(LOG.users.ids), plain.recommend(LOG.users.ids))

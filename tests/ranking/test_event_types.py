"""What an event's type means: by its name, in a shop's funnel, and when a version has never seen it."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from pipeline import DLDA, read_log
from pipeline.config.feedback import FeedbackSettings
from pipeline.config.settings import Settings
from pipeline.data.generator import generate
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.feedback.event_types import Meaning, meaning_of
from pipeline.steps import feedback as steps_feedback

NAMES = {
    Meaning.IMPRESSION: "impression, Impressions, ad_impression, productImpression, shown, show, item_shown, "
    "exposure, in-view, view_item_list, Product List Viewed, recommendation served, display, rec_show, "
    "recommended, not_clicked, unclicked, impression_no_click",
    Meaning.NEGATIVE: "refund, refund_approved, return, returned, product_return, return requested, "
    "cancelled, remove_from_cart, removeFromCart, Product Removed, dislike, un-like, unstar, unfollowed, "
    "thumbs_down, skip, skipped track, hide_post, report, report_abuse, not interested, Order Refunded",
    Meaning.VIEW: "view, pv, pageview, view_item, Product Viewed, click, clicks, view_report, return_visit, "
    "view_return_policy, view_order, impression_click, block_click_tracking",
    Meaning.CART: "cart, carts, addToCart, add_to_basket, Product Added",
    Meaning.CHECKOUT: "checkout, begin_checkout, Checkout Started, InitiateCheckout",
    Meaning.PURCHASE: "purchase, purchased, buy, order, orders, transaction, Order Completed, booking, "
    "orderConfirmed, CompletePayment, checkout_success, Kauf, 购买",
    Meaning.INTEREST: "like, play, review, rating, bookmark, fun_like, run_saved, "
    "report_download, watch_show",
    Meaning.OTHER: "run_started, skip_intro, hidden_gem, unblock, remove_dislike, remove_filter, show_more, "
    "order_history, add_payment_info, hover, 4",
}
SMALL = {"topics": 4, "sweeps": 8, "chains": 1, "ranker.windows": 2}
CLICKS = (
    generate(users=200, items=120, events=4000, seed=1)
    .log.to_frame()
    .drop(columns="rating")
    .assign(event="click")
)
END, USERS = CLICKS["timestamp"].max(), CLICKS["user"].unique()[:60].tolist()


@pytest.mark.parametrize("meaning", NAMES)
def test_a_type_is_known_by_its_name(meaning):
    assert {name: meaning_of(name) for name in NAMES[meaning].split(", ")} == dict.fromkeys(
        NAMES[meaning].split(", "), meaning
    )


def shop(names=("view", "cart", "purchase"), reordering=0.0):
    """Users look at several items, put one in the cart, and buy it on their next visit."""
    random, rows = np.random.default_rng(0), []
    for user in range(300):
        time, cart, bought = 1_700_000_000 + random.integers(10**6), None, []
        for _ in range(6):
            if cart is not None:
                bought.append(random.choice(bought) if bought and random.random() < reordering else cart)
                rows.append((user, bought[-1], time, names[2]))
            seen = random.choice(np.setdiff1d(np.arange(900), bought), 8, replace=False)
            rows += [(user, item, time + 10 + at, names[0]) for at, item in enumerate(seen)]
            rows.append((user, cart := random.choice(seen), time + 60, names[1]))
            time += random.integers(10**5, 10**6)
    return pd.DataFrame(rows, columns=["user", "item", "timestamp", "event"]).astype(
        {"user": str, "item": str}
    )


@pytest.mark.parametrize(
    "names",
    [
        ("view", "cart", "purchase"),
        ("pv", "fav", "buy"),
        ("1", "2", "4"),
        ("pdp", "add", "checkout"),
        ("view", "cart", "lease"),
        ("view_item", "add_to_cart", "order completed"),
    ],
)
def test_a_funnels_purchases_are_its_targets(names):
    assert Feedback.of(read_log(shop(names)), FeedbackSettings()).targets == names[2:]


def test_carts_are_the_targets_of_a_funnel_without_purchases():
    assert Feedback.of(read_log(shop().query("event != 'purchase'")), FeedbackSettings()).targets == ("cart",)


def test_views_and_likes_are_no_funnel_and_a_setting_overrules_one():
    assert Feedback.of(read_log(shop(("view", "bookmark", "like"))), FeedbackSettings()).targets == ()
    assert Feedback.of(read_log(shop()), FeedbackSettings(target_events="all")).targets == ()


def test_by_default_a_shops_lists_lead_with_what_is_in_the_cart():
    events = shop()
    lists = DLDA(**SMALL).fit(read_log(events)).recommend(events["user"].unique(), 1, explain=True)
    in_cart = events[events["event"] == "cart"].groupby("user")["item"].last()
    assert (lists["item"] == in_cart[lists["user"]].to_numpy()).mean() > 0.9
    assert lists["explanation"].str.contains("put in the cart").mean() > 0.9


@pytest.mark.parametrize("targets", [(), "purchase"])
@pytest.mark.parametrize(("reordering", "exclude_seen"), [(0, True), (0.1, False)])
def test_a_shops_lists_may_hold_what_customers_buy_again(targets, reordering, exclude_seen):
    log = read_log(shop(reordering=reordering))
    assert Feedback.of(log, FeedbackSettings(target_events=targets)).exclude_seen == exclude_seen


def test_an_impression_is_no_sign_of_interest():
    shown = CLICKS.assign(item=CLICKS["item"].iloc[0], event="impression")
    log = read_log(pd.concat([CLICKS, shown.drop_duplicates("user"), shown.assign(item="only shown")]))
    models = [DLDA(**SMALL | {"ranker.windows": 0}).fit(each) for each in (log, read_log(CLICKS))]
    lists, plain = (model.recommend([*USERS, "newcomer"]) for model in models)
    # The item that was only shown has a code, which moves the networks' smoothing a trifle.
    assert (lists["item"] == plain["item"]).mean() > 0.98


@pytest.fixture
def model():
    return DLDA(**SMALL).fit(read_log(CLICKS))


def posts(users, item, event):
    return pd.DataFrame({"user": users, "item": item, "timestamp": END, "event": event})


@pytest.mark.parametrize("horizon", [None, "next"])
def test_live_impressions_change_no_list(model, horizon):
    before = model.recommend([*USERS, "newcomer"], horizon=horizon)
    shown = pd.concat([posts(USERS, before["item"][0], "impression"), posts(USERS, "never read", "shown")])
    assert_frame_equal(model.recommend([*USERS, "newcomer"], horizon=horizon, events=shown), before)
    model.update(shown)
    assert_frame_equal(model.recommend([*USERS, "newcomer"], horizon=horizon), before)


def test_a_type_that_the_fit_never_saw_changes_no_list(model):
    before = model.recommend(USERS, horizon="next")
    for name in ("hover", "share", "view"):
        model.update(posts(USERS[:30], before["item"][3], name))
    assert_frame_equal(model.recommend(USERS, horizon="next"), before)


@pytest.mark.parametrize(
    ("details", "name", "bars"),
    [
        ({}, "view", True),
        ({}, "play", True),
        ({}, "hover", False),
        ({"quantity": 2}, "view", False),
        ({"quantity": 2}, "purchase", True),
    ],
)
def test_after_a_log_without_types_a_usual_name_counts_if_the_log_could_have_been_of_that_kind(
    details, name, bars
):
    model = DLDA(**SMALL | {"ranker.windows": 0}).fit(
        read_log(CLICKS.drop(columns="event").assign(**details))
    )
    best = model.recommend(USERS[0])["item"][0]
    assert (best not in set(model.recommend(USERS[0], events=posts(USERS[:1], best, name))["item"])) == bars


def test_a_champions_choice_of_repeats_is_made_afresh_when_a_funnel_is_first_found(monkeypatch):
    earlier = FeedbackSettings(exclude_seen=True).flat()
    monkeypatch.setattr(steps_feedback, "_earlier", lambda name, champions: (earlier, "the champion"))
    settings, _ = steps_feedback.settle(Settings(), [], {}, read_log(shop(reordering=0.1)))
    assert (settings.exclude_seen, settings.target_events) == (False, ("purchase",))


def test_a_purchase_at_the_time_of_a_view_is_no_duplicate_of_it():
    events = shop()
    model = DLDA(**SMALL).fit(read_log(events), event_weights="view=1,purchase=1", exclude_seen=True)
    item, time = model.recommend("0")["item"][0], int(events["timestamp"].max())
    view, purchase = (
        {"user": "0", "item": item, "timestamp": time, "event": name} for name in ("view", "purchase")
    )
    assert item not in set(model.recommend("0", 1000, events=[view, purchase])["item"])
    assert [model.update([event]) for event in (view, purchase, purchase)] == [1, 1, 0]
    assert item not in set(model.recommend("0", 1000)["item"])

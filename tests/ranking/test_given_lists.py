"""Ordering a caller's own items, and what users' impressions do to lists."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from pipeline import DLDA, load_model, read_log
from pipeline.config.feedback import FeedbackSettings
from pipeline.data.cuts import Cut
from pipeline.data.list_ids import new_list_id
from pipeline.errors import InputError
from pipeline.evaluation.backtest import System, walk
from pipeline.evaluation.gate import CHANCE, judge
from pipeline.evaluation.holdout import Holdout
from pipeline.evaluation.jobs import AS_GIVEN, GIVEN_LISTS, NEXT_LISTS
from pipeline.evaluation.metrics import point_metrics, user_metrics_by_cut
from pipeline.ranking import live
from pipeline.ranking.activity import activity_cuts
from pipeline.ranking.fatigue import fatigue
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.given.shown_lists import shown_lists
from pipeline.ranking.queries import Queries
from pipeline.ranking.reranker.targets import request_times
from pipeline.ranking.reranker.training import earlier_cuts

START, ITEMS = 1_700_000_000, [f"i{at:02}" for at in range(40)]
APPEAL = np.where(np.arange(40) % 5 == 0, 2.0, 0.0)
SMALL = {"sweeps": 5, "topics": 4, "chains": 1, "ranker": {"windows": 2}}
CATALOGUE = pd.DataFrame({"item": ITEMS, "shelf": np.arange(40) % 2, "price": np.arange(40)})


@cache
def site(position_effect=0.0, is_served=False):
    """Return a log of lists with one click each. Dull items are shown so often that they get most clicks."""
    rng, rows = np.random.default_rng(0), []
    often = np.where(APPEAL > 0, 0.1, 1.0)
    for number in range(3000):
        user, time = f"u{rng.integers(1500)}", START + 600 * number
        items = rng.choice(40, 6, replace=False, p=often / often.sum())
        clicked = items[np.argmax(APPEAL[items] - position_effect * np.arange(6) + rng.gumbel(size=6))]
        name = new_list_id(time) if is_served else f"list{number}"
        rows += [(user, ITEMS[item], time, "impression", name, at + 1) for at, item in enumerate(items)]
        rows.append((user, ITEMS[clicked], time + 5, "click", None, None))
    columns = ["user", "item", "timestamp", "event", "list", "position"]
    return read_log(pd.DataFrame(rows, columns=columns), items=CATALOGUE)


@cache
def fitted(*arguments, impressions=True):
    log = site(*arguments)
    return DLDA(**SMALL).fit(log if impressions else log.take(log.to_frame()["event"].to_numpy() == "click"))


def fresh(*arguments, **keywords):
    return fitted(*arguments, **keywords).without_users([])


def order(model, items, user="u1", **options):
    return model.recommend([user], items=items, **options)["item"].tolist()


def shown(user, item, times, event="impression"):
    first = START + 600 * 3000
    return [{"user": user, "item": item, "timestamp": first + at, "event": event} for at in times]


@pytest.mark.parametrize("impressions", [True, False])
@pytest.mark.parametrize("user", ["u1", "stranger"])
def test_every_given_item_stays_whether_unknown_or_seen(impressions, user):
    model, items = fitted(impressions=impressions), ["new", *ITEMS, *(f"other{at}" for at in range(959))]
    found = model.recommend([user], n=3, items=items, explain=True)
    assert sorted(found["item"]) == sorted(items) and found["rank"].tolist() == list(range(1, 1001))
    assert found["score"].is_monotonic_decreasing and np.isfinite(found["score"]).all()
    assert found["explanation"].str.len().min() > 0
    assert order(model, [], user) == []
    with pytest.raises(InputError, match="items"):
        order(model, [*items, "one more"])


def test_without_impressions_the_order_is_that_of_the_next_item_and_then_the_given_one():
    model = fitted(impressions=False)
    expected = model.recommend(["u1"], n=40, horizon="next", repeats="mixed")["item"].tolist()
    assert order(model, ["z", *ITEMS, "a"]) == [*expected, "z", "a"]


def test_the_click_rate_counts_and_not_the_number_of_clicks():
    log = site().to_frame()
    clicks = log.loc[log["event"] == "click", "item"].value_counts()
    assert clicks[ITEMS[::5]].mean() < clicks.mean()
    assert len(set(order(fitted(), ITEMS)[:8]) & set(ITEMS[::5])) >= 7


def test_the_given_order_counts_only_where_the_log_shows_that_a_callers_order_does():
    def pull(model):
        dull = [item for item in ITEMS if item not in ITEMS[::5]][:6]
        first, last = (model.recommend(["u1"], items=items).set_index("item") for items in (dull, dull[::-1]))
        return first["score"][dull[0]] - last["score"][dull[0]]

    assert abs(pull(fitted())) < 0.4 and pull(fitted(0.6)) > 2
    assert pull(fitted(0.6, True)) == pytest.approx(0, abs=1e-4)


def test_rules_and_scenarios_hold_for_known_and_unknown_items():
    model, items = fresh(), [*ITEMS[:6], "new", "other"]
    model.rules = {"deny": "i00,new"}
    assert set(order(model, items, deny=["i01"])) == {*ITEMS[2:6], "other"}
    assert set(order(model, items, where="price < 3")) == {"i01", "i02"}
    assert len(order(model, items, max_per={"shelf": 1})) == 3
    pin = {"where": "price = 3", "ranks": [2]}
    model.scenarios = {"search": {"pin": pin, "boost": "1 + 99 * (price = 4)"}, "hot": {"kind": "trending"}}
    assert order(model, items, scenario="search")[:2] == ["i04", "i03"]
    with pytest.raises(InputError, match="kind personal"):
        order(model, items, scenario="hot")


def test_a_pinned_item_says_so_and_a_rank_beyond_the_list_moves_nothing():
    model, items = fresh(), ITEMS[:4]
    plain = order(model, items)
    model.scenarios = {
        name: {"pin": {"where": f"item = '{plain[0]}'", "ranks": [rank]}}
        for name, rank in (("second", 2), ("ninth", 9))
    }
    rows = model.recommend(["u1"], items=items, scenario="second", reasons=True, explain=True)
    for column in ("reason", "explanation"):
        assert rows.loc[rows[column] == "pinned", ["item", "rank"]].to_numpy().tolist() == [[plain[0], 2]]
    assert order(model, items, scenario="ninth") == plain


def test_a_pin_passes_over_what_a_limit_or_the_users_past_rules_out():
    model, items = fresh(), ITEMS[:8]
    shelf = CATALOGUE.set_index("item")["shelf"]
    model.scenarios = {
        "two": {
            "pin": {"where": "price < 8", "ranks": [1, 2]},
            "boost": "1 + 99 * shelf",
            "max_per": {"shelf": 1},
        },
        "one": {"pin": {"where": "price = 3", "ranks": [1]}},
    }
    rows = model.recommend(["u1"], items=items, scenario="two", reasons=True)
    assert shelf[rows["item"]].tolist() == [1, 0] and rows["reason"].tolist() == ["pinned"] * 2
    model.update(shown("fan", "i03", [0], "click"))
    lists = model.recommend(["fan", "stranger"], items=items, scenario="one", repeats="none")
    assert lists.loc[lists["item"] == "i03", ["user", "rank"]].to_numpy().tolist() == [["stranger", 1]]


def test_a_stored_model_gives_the_same_order(tmp_path):
    fitted(0.6).save(tmp_path)
    users = ["u1", "u2", "stranger"]
    found = [model.recommend(users, items=[*ITEMS, "new"]) for model in (fitted(0.6), load_model(tmp_path))]
    pd.testing.assert_frame_equal(*found)


@pytest.mark.parametrize("impressions", [True, False])
@pytest.mark.parametrize("user", ["u1", "stranger"])
def test_an_item_that_a_user_keeps_ignoring_sinks_for_that_user_until_they_click(impressions, user):
    model = fresh(impressions=impressions)

    def top(user):
        return model.recommend([user], n=5, repeats="mixed", horizon="later")["item"].tolist()

    item, other = top(user)[0], top("other stranger")
    assert model.update(shown(user, item, range(11))) == 11
    assert item not in top(user) and top("other stranger") == other
    assert item not in order(model, ITEMS, user)[:5]
    model.update(shown(user, item, [20], "click"))
    with model._live.reading() as context:
        state = context.state
        queries = Queries.at_present(state, state.timelines(state.users.lookup([user])))
        assert fatigue(queries, state.items.lookup([item])[None]) is None


@pytest.mark.parametrize("user", ["u1", "stranger"])
def test_a_rule_caps_the_impressions_of_an_item(user):
    model = fresh()
    model.rules = {"max_impressions": 2}
    model.scenarios = {"hot": {"kind": "trending", "n": 40}}
    item = model.recommend([user])["item"][0]

    def holders(**more):
        requests = {"n": 40}, {"items": ITEMS}, {"scenario": "hot"}
        return [item in model.recommend([user], **each, **more)["item"].tolist() for each in requests]

    model.update(shown(user, item, [0]))
    assert all(holders())
    model.update(shown(user, item, [1]))
    assert not any(holders())
    assert all(holders(at=START + 600 * 3000 + 31 * 86400)[:2])


def test_items_do_not_rise_because_they_were_just_shown():
    model, users = fresh(0.6), [f"u{number}" for number in range(20)]

    def lists():
        return model.recommend(users, n=40, repeats="mixed", at=START + 600 * 3000 + 5)

    worst = lists().query("rank > 34")[["user", "item"]]
    model.update([event for user, item in worst.to_numpy() for event in shown(user, item, [0])])
    assert lists().merge(worst)["rank"].mean() > 30


def test_a_click_is_foreseen_from_before_its_impression_and_a_later_step_is_not():
    rows = [(0, "impression"), (10, "impression"), (15, "click"), (20, "purchase")]
    rows += [(100, "click"), (100, "impression"), (200, "impression"), (2000, "click")]
    log = read_log(pd.DataFrame([shown("a", "x", [time], event)[0] for time, event in rows]))
    feedback = Feedback.given(log, FeedbackSettings())
    times = request_times(log, feedback)[~feedback.is_impression(log)]
    assert ((times - log.time[0]) // 10**6).tolist() == [10, 20, 100, 2000]


def test_the_order_that_was_shown_is_the_baseline_also_where_temporec_chose_it():
    def figure(log):
        (cut,) = activity_cuts(log, 1, 0.1)
        holdout = Holdout.of(*cut.split(log), Feedback.given(log, FeedbackSettings()))
        return point_metrics(user_metrics_by_cut([holdout], [holdout.as_given()]))["given/ndcg"]

    assert figure(site(0.6, True)) == figure(site(0.6)) > 0.7


def is_capped(model, user, item, times, **options):
    model.rules = {"max_impressions": times}
    return item not in order(model, ITEMS, user, **options)


def test_what_an_anonymous_id_was_shown_counts_for_its_member_after_a_login():
    model = fresh()
    model.update(shown("cookie", "i01", [0, 2]) + shown("member", "i01", [1]) + shown("cookie", "i02", [3]))
    model.update(shown("cookie", "i02", [4], "view"))
    assert not is_capped(model, "member", "i01", 2)
    model.update_users([{"user": "member", "anonymous": "cookie"}])
    assert is_capped(model, "member", "i01", 3) and not is_capped(model, "member", "i01", 4)
    assert not is_capped(model, "member", "i02", 1) and not is_capped(model, "cookie", "i01", 3)
    model.rules = {"max_impressions": 3}
    lists = model.recommend(["stranger", "member", "cookie"], n=40)
    assert lists.loc[lists["item"] == "i01", "user"].tolist() == ["stranger", "cookie"]


def test_a_request_about_the_past_knows_the_impressions_before_its_moment():
    log = site().to_frame()
    lists = log[log["position"] == 1].groupby("user").filter(lambda own: len(own) > 1)
    first = lists.iloc[0]
    model, second = fresh(), pd.Timedelta(seconds=1)
    assert is_capped(model, first["user"], first["item"], 1, at=first["timestamp"] + second)
    assert not is_capped(model, first["user"], first["item"], 1, at=first["timestamp"] - second)


def test_a_flood_of_impressions_pushes_no_click_out_of_memory(monkeypatch):
    monkeypatch.setattr(live, "MOST_EVENTS", 100)
    model = fresh()
    model.update(shown("reader", "i01", [0], "click") + shown("other", "i02", range(1, 231)))
    assert "i01" not in order(model, ITEMS, "reader", repeats="none")
    assert is_capped(model, "other", "i02", 49) and not is_capped(model, "other", "i02", 100)


def test_impressions_that_began_lately_do_not_shrink_the_windows():
    log = site().to_frame()
    clicks = log[log["event"] == "click"]
    flood = pd.DataFrame(shown("u1", "i01", range(20_000)))
    flood["timestamp"] = pd.to_datetime(flood["timestamp"], unit="s", utc=True)
    plain, flooded = read_log(clicks), read_log(pd.concat([clicks, flood]))

    def cuts(log):
        tested = activity_cuts(log, 3, 0.1)
        assert tested[-1].until == log.time[-1]
        return [cut.time for cut in (*earlier_cuts(log, tested, 5), *tested)]

    assert cuts(flooded) == cuts(plain) and len(cuts(plain)) == 5


def test_a_forgotten_users_impressions_are_gone():
    model = fitted().without_users(["u1"])
    with model._live.reading() as context:
        log = site().to_frame()
        assert (
            context.state.impressions.size == ((log["event"] == "impression") & (log["user"] != "u1")).sum()
        )


def test_a_click_belongs_to_the_last_list_that_showed_its_item():
    rows = [("a", item, 0, "impression", "home", at) for at, item in enumerate("xyz")]
    rows += [("a", item, 60, "impression", None, None) for item in "yw"]
    rows += [("a", item, 7200 + at, "impression", "home", 11 + at) for at, item in enumerate("zx")]
    rows += [("a", item, time, "click", None, None) for item, time in [("y", 61), ("w", 70), ("x", 7300)]]
    rows += [("a", "z", 4000, "click", None, None)]
    frame = pd.DataFrame(rows, columns=["user", "item", "timestamp", "event", "list", "position"])
    log = read_log(frame.assign(timestamp=frame["timestamp"] + START))
    lists = shown_lists(log, Feedback.given(log, FeedbackSettings()))
    assert (lists.time // 10**6 - START).tolist() == [60, 7200] and lists.start.tolist() == [0, 2, 4]
    assert lists.item[lists.is_clicked].tolist() == ["y", "x"] and set(lists.item[:2]) == {"y", "w"}
    np.testing.assert_array_equal(lists.position, [np.nan, np.nan, 1, 2])


def test_the_backtest_measures_what_a_server_would_answer_and_the_gate_refuses_a_worse_order():
    log, settings = site(0.3), FeedbackSettings()
    cut, feedback = Cut(int(log.time[-2100]), int(log.time[-1])), Feedback.given(log, settings)
    past, window = cut.split(log)
    holdout = Holdout.of(past, window, feedback)
    recipe = DLDA(**SMALL).settings.flat()
    systems = [System("dlda", "dlda", recipe, settings), System("popular", "recent_popularity", {}, settings)]

    def fit(system, cut, interactions):
        return system.model().fitted(interactions, 0, 1, feedback.exclude_seen)

    (outcome,) = walk(systems, log, {cut: holdout}, fit, 0, 1)
    model, lists, taken = outcome.recommenders["dlda"].without_users([]), holdout.shown, 0
    for number in range(0, len(lists.time), 25):
        rows, due = lists.rows(slice(number, number + 1)), np.searchsorted(window.time, lists.time[number])
        model.update(window.take(slice(taken, due)))
        taken, items = due, lists.item[rows]
        found = model.recommend([lists.user[number]], items=items, at=int(lists.time[number]))
        expected = outcome.answers["dlda"].given["score"][rows]
        np.testing.assert_allclose(found.set_index("item")["score"][items], expected, atol=1e-3)

    answers = outcome.answers | {AS_GIVEN: holdout.as_given(), CHANCE: holdout.guess()}
    tables = {label: user_metrics_by_cut([holdout], [own]) for label, own in answers.items()}
    figures = {label: point_metrics(table)["given/ndcg"] for label, table in tables.items()}
    assert figures["dlda"] > figures[AS_GIVEN] > figures["popular"] + 0.1
    baselines = tables | {"recent_popularity": tables["popular"]}
    assert judge([GIVEN_LISTS], tables["dlda"], baselines).passed
    verdict = judge([GIVEN_LISTS], tables["popular"], baselines)
    assert not verdict.passed and AS_GIVEN in verdict.reason
    untested = tables["dlda"].drop(columns=[GIVEN_LISTS.tested])
    assert "too few shown lists" in judge([NEXT_LISTS, GIVEN_LISTS], untested, baselines).reason

"""The state's counts of showings and clicks, held to a plain reference."""

import numpy as np
import pandas as pd
import pytest

from pipeline import DLDA
from pipeline.data.forgotten import Forgotten
from pipeline.data.log import DAY, SECOND, EventLog
from pipeline.data.place import Place
from pipeline.data.posted.rows import rows_of
from pipeline.data.posted.store import Page
from pipeline.ranking.fatigue import fatigue
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.queries import Queries
from pipeline.ranking.replay import replay
from pipeline.ranking.state.impressions import CLICK_WINDOW, CLICKED, FIRST_SHOWN, HALF_LIVES, LAST_SHOWN
from pipeline.ranking.state.state import State
from pipeline.ranking.state.timelines import FOREVER
from pipeline.shop.events import take_page

FEEDBACK = Feedback(weights={"click": 1.0, "impression": 0.0, "scroll": 0.0})
MINUTE = 60 * SECOND


def log_of(rows, **more):
    user, item, time, event = zip(*rows, strict=True)
    return EventLog.from_columns(user, item, time, event=event, **more)


def visits(seed, first_day):
    """Return lists that are at least an hour apart for a user, with reloads, clicks and stray events."""
    rng, rows = np.random.default_rng(seed), []
    for user in map(str, range(12)):
        for hour in rng.choice(np.arange(0, 48, 2), 8, replace=False):
            time = (first_day * 24 + hour) * 60 * MINUTE + rng.integers(600) * SECOND
            items = rng.choice(list("abcdefgh"), 5, replace=False)
            rows += [(user, i, time + again, "impression") for i in items[:4] for again in (0, MINUTE)]
            rows += [(user, items[0], time + after * MINUTE, "click") for after in rng.choice(9, 2)]
            rows += [(user, items[4], time, "click"), (user, items[1], time, "scroll")]
    return log_of(rows)


FITTED, LATER = visits(0, 0), visits(1, 2)


def reference(state, now):
    """Return each item's showings and clicks before `now` at each half-life, and when it was shown."""
    rows = pd.concat(log.to_frame().assign(time=log.time) for log in (FITTED, LATER))
    rows = rows[rows["time"] < now].sort_values("time")
    pause = np.where(rows["event"] == "click", DAY, CLICK_WINDOW)
    rows["is_first"] = ~(rows.groupby(["user", "item", "event"])["time"].diff() < pause)
    shown, clicks = (rows[rows["event"] == event] for event in ("impression", "click"))
    source = shown[["user", "item", "time"]].assign(was_shown=True)
    clicks = pd.merge_asof(clicks, source, on="time", by=["user", "item"], tolerance=CLICK_WINDOW)
    shown, clicks = shown[shown["is_first"]], clicks[clicks["is_first"] & clicks["was_shown"].notna()]
    columns = [
        np.exp2((marks["time"] - now) / SECOND / half_life).groupby(marks["item"]).sum()
        for marks in (shown, clicks)
        for half_life in HALF_LIVES
    ]
    columns += [shown.groupby("item")["time"].agg(end) / SECOND for end in ("min", "max")]
    return np.array([column.reindex(state.items.ids, fill_value=0) for column in columns])


def read(state, now, before=FOREVER):
    items = np.arange(len(state.items), dtype=np.int32)[None]
    return state.impressions.read(items, np.array([now]), np.array([before]), state.slots())[:, 0]


def assert_like_reference(state, now, before=FOREVER):
    found, expected = read(state, now, before)[: LAST_SHOWN + 1], reference(state, now)
    found[:CLICKED] *= expected[CLICKED - 1].sum() / found[CLICKED - 1].sum()  # the positions' one weight
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_live_counts_are_the_references_however_events_are_cut_and_retried(size):
    state = State(FITTED, FEEDBACK)
    assert_like_reference(state, FITTED.time[-1] + 1)
    for first in range(0, len(LATER), size):
        part = state.encode(LATER.take(slice(first, first + size)))
        assert state.add(*part).all()
        assert first % 5 or not state.add(*part).any()
    assert_like_reference(state, LATER.time[-1] + 1)


def test_a_click_counts_once_if_its_impression_comes_after_it():
    state, is_shown = State(FITTED, FEEDBACK), FEEDBACK.is_impression(LATER)
    for rows in (~is_shown, is_shown):
        state.add(*state.encode(LATER.take(rows)))
    expected = reference(state, LATER.time[-1] + 1)[FIRST_SHOWN - 1]
    np.testing.assert_array_equal(state.impressions.totals(np.arange(len(state.items)))[1], expected)


def test_a_replay_knows_only_what_came_before_each_moment():
    state, now = State(FITTED, FEEDBACK), np.unique(LATER.time)[::3]
    flags = np.ones(len(now), bool)
    for _, queries in replay(state, LATER, np.full(len(now), "0", object), now, flags, flags):
        for row in (0, len(queries) // 2, -1):
            assert_like_reference(state, queries.now[row], queries.before[row])


def test_a_showing_counts_by_how_often_its_position_is_clicked():
    rows = [(str(user), item, user * SECOND, "impression") for user in range(2000) for item in "ab"]
    positions = [1, 20] * 2000
    clicks = [(str(user), "a", user * SECOND, "click") for user in range(0, 2000, 2)]
    clicks += [(str(user), "b", user * SECOND, "click") for user in range(1, 2000, 10)]
    state = State(log_of(rows + clicks, position=positions + [np.nan] * len(clicks)), FEEDBACK)
    shown, clicked = state.impressions.totals(state.items.lookup(["a", "b"]))
    assert clicked.tolist() == [1000, 200]
    np.testing.assert_allclose(clicked / shown, 0.3, rtol=0.07)


@pytest.mark.parametrize("click_first", [False, True])
def test_a_click_counts_on_a_model_whose_log_had_no_such_type(click_first):
    ratings = EventLog.from_columns(["1", "2"], ["a", "b"], [0, MINUTE], [5, 3])
    state = State(ratings, Feedback(has_details=True))
    shown = log_of([("1", item, at * MINUTE, "impression") for item in "bc" for at in range(2, 9)])
    clicks = log_of([("1", "b", 9 * MINUTE, "click"), ("1", "b", 10 * MINUTE, "click")])
    for log in (clicks, shown) if click_first else (shown, clicks):
        assert state.add(*state.encode(log)).all()
    items = state.items.lookup(["b", "c"])
    assert [each.tolist() for each in state.impressions.totals(items)] == [[1, 1], [1, 0]]
    queries = Queries.at_present(state, state.timelines(state.users.lookup(["1"])))
    assert len(queries.timelines.item) == 1
    np.testing.assert_allclose(fatigue(queries, items[None]), [[0, 1.6]])


@pytest.mark.parametrize("click_first", [False, True])
def test_an_account_that_clicks_an_item_all_day_counts_once(click_first):
    state, times = State(FITTED, FEEDBACK), 5 * DAY + np.arange(24) * 45 * MINUTE
    logs = [log_of([("bot", "z", time, event) for time in times]) for event in ("impression", "click")]
    for log in logs[::-1] if click_first else logs:
        state.add(*state.encode(log))
    assert state.impressions.totals(state.items.lookup(["z"]))[1].tolist() == [1]


def test_an_impression_from_a_fast_clock_does_not_age_its_items_counts():
    model, now = DLDA(sweeps=2, topics=2, chains=1, ranker={"windows": 0}).fit(FITTED), 5 * DAY
    rows = rows_of(log_of([("1", "z", now, "impression"), ("2", "z", now + DAY // 2, "impression")]))
    take_page(model, Page(Place(), Place(), [1, 2], [now, now], rows), Forgotten())
    with model._live.reading() as context:
        assert read(context.state, now)[0, context.state.items.lookup(["z"])[0]] == pytest.approx(2, rel=0.05)

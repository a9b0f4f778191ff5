"""Events that come after the fit."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from pipeline.data.generator import generate
from pipeline.data.log import DAY, Vocabulary
from pipeline.data.reading import read_log
from pipeline.errors import InputError
from pipeline.ranking import live
from pipeline.ranking.generation import Generation
from pipeline.ranking.live_state import with_dropped
from pipeline.recommender.classes import model_class
from pipeline.recommender.loading import load_model

WHOLE = generate(users=400, items=200, events=10_000, seed=5).log
LOG, LATER = WHOLE.take(slice(9000)), WHOLE.take(slice(9000, None))
USERS, END = WHOLE.users.ids[::7], LATER.to_frame()["timestamp"].max()


@pytest.fixture(scope="module", params=["dlda", "temporalmf"])
def fresh(request, tmp_path_factory):
    """Gives a new copy of one fitted model."""
    small = {"dlda": {"topics": 6, "chains": 1}, "temporalmf": {"factors": 4}}[request.param]
    folder = tmp_path_factory.mktemp("model")
    model_class(request.param)(sweeps=10, ranker={"windows": 2}, **small).fit(LOG).save(folder)
    return lambda: load_model(folder)


def burst(item, users=40, name="reader", start=END):
    times = start + pd.to_timedelta(np.arange(users), "s")
    return pd.DataFrame({"user": [f"{name} {n}" for n in range(users)], "item": item, "timestamp": times})


def arrive(model, users=40, name="reader"):
    """Give these new users a day-old history, without which they could not bring in an unknown item."""
    model.update(burst(LOG.items.ids[-users:], users, name, END - pd.Timedelta(days=2)))


def test_a_new_item_and_a_new_user_count_at_once(fresh):
    arrive(model := fresh())
    assert model.update(burst("breaking news")) == 40
    lists = model.recommend(["nobody", "reader 0", *USERS], explain=True, horizon="next").set_index("user")
    assert lists.loc["nobody"].iloc[0][["item", "source"]].tolist() == ["breaking news", "fallback"]
    assert set(lists.loc["reader 0", "source"]) == {"model"}
    assert "breaking news" not in set(lists.loc["reader 0", "item"])
    assert (lists["item"] == "breaking news").sum() > len(USERS) / 10


def test_what_others_went_on_to_counts_for_who_had_the_same(fresh):
    model, hour = fresh(), pd.Timedelta(hours=1)
    for name in "ab":
        arrive(model, 12, name)
        model.update(burst(f"{name} 1", 12, name))
        model.update(burst(f"{name} 2", 11, name, END + hour))
    lists = model.recommend(["a 11", "b 11"], n=1000).set_index(["user", "item"])["rank"]
    assert lists["a 11", "a 2"] < lists["a 11", "b 2"]
    assert lists["b 11", "b 2"] < lists["b 11", "a 2"]


def test_batches_retries_and_trained_events_change_nothing(fresh):
    rows = np.random.default_rng(0).permutation(len(LATER))  # Most are late.
    whole, pieces = fresh(), fresh()
    assert whole.update(LATER.take(rows)) == len(LATER)
    assert pieces.update(LOG.take(slice(-50, None))) == 0
    assert_frame_equal(pieces.recommend(USERS), fresh().recommend(USERS), check_exact=True)
    for part in np.array_split(rows, 23):
        assert [pieces.update(LATER.take(part)) for _ in range(2)] == [len(part), 0]
    assert_frame_equal(pieces.recommend(USERS), whole.recommend(USERS), check_exact=True)
    assert whole.recommend(USERS).merge(WHOLE.to_frame(), on=["user", "item"]).empty


def test_an_update_moves_predictions_as_a_questions_own_events_do(fresh):
    model, pairs = fresh(), pd.DataFrame({"user": LATER.users.ids, "item": LOG.items.ids[0]})
    before, expected = model.predict(pairs), model.predict(pairs, events=LATER)
    model.update(LATER)
    assert_frame_equal(model.predict(pairs), expected)
    assert not np.allclose(before["prediction"], expected["prediction"])


def test_a_questions_own_events_inform_nobody_else(fresh):
    model = fresh()
    assert_frame_equal(model.recommend(USERS, events=burst(LOG.items.ids[-1])), model.recommend(USERS))


def test_one_stray_time_ages_nothing(fresh):
    model, strayed = fresh(), fresh()
    strayed.update(burst("stray", 1, start=END + pd.Timedelta(days=300)))
    for each in (model, strayed):
        each.update(LATER)
    lists = model.recommend([*USERS, "nobody"])
    assert len(lists.merge(strayed.recommend([*USERS, "nobody"]), on=["user", "item"])) > 0.95 * len(lists)


def test_the_moment_of_a_question_is_the_newest_events_unless_it_is_given(fresh):
    model = fresh()
    model.update(LATER)
    lists = model.recommend(USERS, horizon="next")
    assert_frame_equal(lists, model.recommend(USERS, at=END.isoformat()))
    assert not lists.equals(model.recommend(USERS, at=END + pd.Timedelta(days=30)))
    with pytest.raises(InputError, match="not a time"):
        model.recommend(USERS, at="soon")


def test_memory_is_bounded_by_forgetting_the_oldest_events(fresh, monkeypatch):
    monkeypatch.setattr(live, "MOST_EVENTS", 400)
    model, at_once, kept = fresh(), fresh(), fresh()
    for part in np.array_split(np.arange(len(LATER)), 9):
        model.update(LATER.take(part))
    at_once.update(LATER)
    kept.update(LATER.take(slice(800, None)))
    assert_frame_equal(model.recommend(USERS), at_once.recommend(USERS), check_exact=True)
    others = np.setdiff1d(WHOLE.users.ids, LATER.take(slice(800)).users.ids)
    assert_frame_equal(model.recommend(others), kept.recommend(others), check_exact=True)


def test_what_a_user_has_had_stays_barred_when_its_event_is_dropped(fresh, monkeypatch):
    monkeypatch.setattr(live, "MOST_EVENTS", 100)
    model, events = fresh(), LATER.to_frame()
    model.update(LATER)
    assert model.live.context.state.live_events < 100
    assert model.recommend(LATER.users.ids, n=1000).merge(events, on=["user", "item"]).empty
    again = model.recommend(LATER.users.ids, n=1000, repeats="only")
    assert len(again.merge(events[events["item"].isin(LOG.items.ids)], on=["user", "item"])) > 900
    assert model.audience(events["item"][:5], n=1000).merge(events, on=["user", "item"]).empty


def test_of_dropped_events_on_one_item_the_newest_stays_though_an_older_one_came_later(fresh, monkeypatch):
    monkeypatch.setattr(live, "MOST_EVENTS", 100)
    model, newest = fresh(), replace(LATER.take(slice(1)), users=Vocabulary(["regular"]))
    for events in (newest, replace(newest, time=newest.time - DAY), LATER.take(slice(100))):
        model.update(events)
    state = model.live.context.state
    timelines = with_dropped(state, state.timelines(state.users.lookup(["regular"])), ["regular"])
    assert timelines.time.tolist() == newest.time.tolist()


def test_events_are_taken_while_the_old_ones_are_dropped(fresh, monkeypatch):
    monkeypatch.setattr(live, "MOST_EVENTS", 400)
    model, unhindered, may_go_on, successor = fresh(), fresh(), threading.Event(), Generation.successor
    unhindered.update(LATER.take(slice(400)))
    monkeypatch.setattr(Generation, "successor", lambda *given: may_go_on.wait() and successor(*given))
    try:
        assert [model.update(LATER.take(slice(at, at + 21))) for at in range(0, 399, 21)] == [21] * 19
    finally:
        may_go_on.set()
    for each in (model, unhindered):
        each.update_items([{"item": "posted meanwhile", "title": "New"}])
    model.update(LATER.take(slice(399, 400)))
    assert model.live.context.state.live_events == 200 and model.catalogue.title("posted meanwhile") == "New"
    assert_frame_equal(model.recommend(USERS), unhindered.recommend(USERS))


def test_a_start_does_not_prepare_to_drop_events(fresh, monkeypatch):
    monkeypatch.setattr(live, "MOST_EVENTS", 400)
    model = fresh()
    with model.live.catching_up():
        model.live.add(LATER.take(slice(350)), are_stored=True)
    assert model.update(LOG.take(slice(-1, None))) == 0 and not model.live._successor
    assert model.update(LATER.take(slice(350, 351))) == 1 and model.live._successor


def test_threads_may_ask_while_events_come(fresh):
    model, quiet = fresh(), fresh()
    with ThreadPoolExecutor(3) as pool:
        asking = [pool.submit(lambda: [len(model.recommend(USERS)) for _ in range(10)]) for _ in range(2)]
        for part in np.array_split(np.arange(len(LATER)), 100):
            model.update(LATER.take(part))
    assert {size for job in asking for size in job.result()} == {10 * len(USERS)}
    quiet.update(LATER)
    assert_frame_equal(model.recommend(USERS), quiet.recommend(USERS), check_exact=True)


def test_a_catalogue_is_saved_with_the_model_and_its_eventless_items_do_no_harm(tmp_path):
    log = read_log(LOG, items=pd.DataFrame({"item": [LOG.items.ids[0], "new"], "title": ["Old", "New"]}))
    model_class("dlda")(sweeps=5, topics=4, chains=1, ranker={"windows": 1}).fit(log).save(tmp_path)
    model = load_model(tmp_path)
    assert model.log.catalogue.title("new") == "New"
    lists = model.recommend(["reader0", *USERS], events=burst("new", 1), explain=True)
    assert np.isfinite(lists["score"]).all()
    assert (lists.groupby("user").size() == 10).all()

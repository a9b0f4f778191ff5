"""Posted events: what they change, and the faults that they outlast."""

import os
import resource
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest

from pipeline.data.log import SECOND, EventLog
from pipeline.data.place import Place
from pipeline.data.posted.rows import rows_of
from pipeline.data.posted.store import Page
from pipeline.serving.hits import Hits
from pipeline.tracking.promotion import promote, roll_back
from pipeline.tracking.registry import Registered
from tests.faults import wait_until
from tests.posting import later_events, metric, post, results, without_ids

DLDA = Registered("shop", "dlda")
USERS = ["new-0", "new-1", "nobody"]


@pytest.fixture
def events(small_models):
    return later_events(*(model.log for model in small_models["dlda"]))


def expected(*batches, users=USERS, **options):
    model = DLDA.load(DLDA.champion()).model
    for batch in batches:
        model.update(batch)
    return model.recommend(users, **options).to_dict("records")


def test_the_next_request_reflects_a_post_and_a_restart_answers_the_same(add_version, serve, events):
    http, champions = serve()
    assert post(http, events[:50]) == {"accepted": 50, "new": 50}  # There is no champion yet.
    add_version(), promote(DLDA, "1"), champions.refresh()
    assert results(http, USERS) == expected(events[:50])
    late = events[50:100]
    for batch in (events[100:101], events[101:], late):
        post(http, batch)
    assert post(http, events[40:60]) == {"accepted": 20, "new": 0}
    lists = results(http, USERS)
    assert lists == expected(events[:50], events[100:], late)
    assert {row["source"] for row in lists if row["user"] != "nobody"} == {"model"}
    assert results(serve()[0], USERS) == lists
    assert metric(http, 'events_total{outcome="new"}') == len(events)
    assert metric(http, 'events_total{outcome="repeat"}') == 20 and metric(http, "event_lag") == 0

    at = "2026-01-01T01:00:00+01:00"
    then = expected(events[:50], events[100:], late, users=["new-0"], at=at)
    assert results(http, ["new-0"], at=at) == then
    assert without_ids(http.get(f"/recommend?user=new-0&at={at}").json()["results"]) == then
    assert "not a time" in http.get("/recommend?user=a&at=soon").json()["detail"]


def test_events_that_the_snapshot_has_change_nothing(add_version, serve, small_models):
    model = small_models["dlda"][0]
    add_version(), promote(DLDA, "1")
    http, _ = serve()
    frame = model.log.to_frame().tail(300)
    # As a client with a finer clock than the warehouse's would send them.
    post(http, frame.assign(timestamp=model.log.time[-300:] // SECOND + 0.25).to_dict("records"))
    users = list(frame["user"].unique())
    assert results(http, users) == model.recommend(users).to_dict("records")


def test_a_bad_event_refuses_its_batch_by_index(serve, events):
    http, champions = serve(rating_scale=(1, 5))
    for fault in (
        {"timestamp": "2199-01-01"},
        {"timestamp": 0},
        {"item": None},
        {"user": "undefined"},
        {"item": "a\0b"},
        {"rating": 6},
        {"colour": "red"},
    ):
        response = http.post("/events", json={"events": [*events[:3], events[3] | fault]})
        assert response.status_code == 422 and f"events.3.{next(iter(fault))}" in response.json()["detail"]
    assert http.post("/events", json={"events": events[:1] * 10_001}).status_code == 422
    # Any web page may send plain text to a loopback address.
    as_text = http.build_request("POST", "/events", json={"events": events}).content
    for headers in ({}, {"content-type": "text/plain"}):
        assert http.post("/events", content=as_text, headers=headers).status_code == 422
    assert http.post("/events", json={"events": events}, headers={"host": "a.example"}).status_code == 403
    assert serve("s3cret")[0].post("/events", json={"events": events}).status_code == 401
    assert post(http, []) == {"accepted": 0, "new": 0}
    assert champions.feed.store.head() == Place()


def test_a_promotion_and_a_rollback_under_load_lose_no_event(add_version, serve, events):
    add_version(which=0), add_version(which=1), promote(DLDA, "1")
    http, champions = serve()
    answers, done = [], threading.Event()

    def load():
        for count, event in enumerate(events, 1):
            post(http, [event])
            answer = http.post("/recommend", json={"users": USERS}).raise_for_status().json()
            answers.append((count, answer["version"], without_ids(answer["results"])))
            if done.is_set():
                return

    with ThreadPoolExecutor(1) as pool:
        client = pool.submit(load)
        for change in (lambda: None, lambda: promote(DLDA, "2"), lambda: roll_back(DLDA)):
            change(), champions.refresh()
            enough = len(answers) + 5
            wait_until(lambda enough=enough: len(answers) > enough or client.done(), 30, 0.005)
        done.set()
    client.result()
    unbroken = {number: DLDA.load(DLDA.find(str(number))).model for number in (1, 2)}
    for count, version, lists in answers:
        for model in unbroken.values():
            model.update(events[count - 1 : count])
        assert lists == unbroken[version].recommend(USERS).to_dict("records")
    versions = np.array([version for _, version, _ in answers])
    assert versions[np.flatnonzero(np.diff(versions, prepend=0))].tolist() == [1, 2, 1]


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("BEGIN EXCLUSIVE")
        yield


@contextmanager
def down(path):
    """As when its volume is gone."""
    folder = Path(path).parent
    folder.rename(aside := folder.with_name("aside"))
    folder.touch()
    yield
    folder.unlink()
    aside.rename(folder)


@contextmanager
def full(path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(f"{path}-wal"), limits[1]))  # noqa: PTH202
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("fault", [locked, down, full])
def test_lists_outlast_a_store_that_fails(add_version, serve, events, fault):
    add_version(), promote(DLDA, "1")
    http, champions = serve()
    post(http, events[:50])
    lists = results(http, USERS)
    with fault(champions.feed.store.label):
        refusal = http.post("/events", json={"events": events[50:]})
        assert refusal.status_code == 503 and "event store" in refusal.json()["detail"]
        champions.feed.poll(), champions.feed.check()
        health = http.get("/health").json()
        assert health["status"] == "degraded" and "event store" in health["problems"]["events"]
        assert results(http, USERS) == lists and metric(http, "events_failing") == 1
    champions.feed.poll(), champions.feed.check()
    wait_until(lambda: http.get("/health").json()["status"] == "ok", 20)  # once the waiting lists are logged
    assert post(http, events)["new"] == len(events) - 50
    assert results(http, USERS) == expected(events)


def test_health_finds_a_locked_store_before_any_post_does(serve, events):
    http, champions = serve()
    post(http, events[:1])
    with locked(champions.feed.store.label):
        champions.feed.check()
    assert "locked" in http.get("/health").json()["problems"]["events"]


def test_a_list_is_judged_once_by_its_users_next_event(add_version, serve, events):
    add_version(), promote(DLDA, "1")
    (http, champions), (other, _) = serve(), serve()
    moment = events[0]["timestamp"]
    post(other, [{"user": "a", "item": "before the list", "timestamp": moment}])
    listed = {row["user"]: row["item"] for row in results(http, ["a", "b", "c"])}
    had = [("a", listed["a"]), ("b", "another"), ("b", listed["b"]), ("a", "another")]
    post(other, [{"user": u, "item": i, "timestamp": moment + n} for n, (u, i) in enumerate(had, 1)])
    champions.feed.poll()
    assert [metric(http, f'lists_{what}_total{{model="dlda"}}') for what in ("followed", "hit")] == [2, 1]


def test_the_oldest_lists_that_wait_are_forgotten():
    hits, judged = Hits(most_items=6), []
    hits.report = lambda model, is_hit: judged.append(is_hit)
    for user in "abcde":
        hits.note("dlda", [user] * 2, [user, "x"], asked=0)
    rows = rows_of(EventLog.from_columns(list("abcde"), ["c"] * 5, [0] * 5))
    hits.judge(Page(Place(), Place(), range(1, 6), received=[1] * 5, rows=rows))
    assert judged == [True, False, False] and hits.is_idle

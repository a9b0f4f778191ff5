"""The server stays reachable for plain clients, beside slow conditions, and stops when it is told to."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.ranking import rules
from pipeline.tracking.promotion import promote
from pipeline.tracking.registry import Registered
from tests.posting import later_events, post
from tests.tracking.test_live_processes import server

FORM = "application/x-www-form-urlencoded"


@pytest.fixture
def log(add_version, small_models):
    log = small_models["dlda"][0].log
    add_version(titles={item: f"Film {item}" for item in log.items.ids})
    promote(Registered("shop", "dlda"), "1")
    return log


@pytest.fixture
def slow_conditions(monkeypatch):
    """Once `go` is cleared, a condition sets `started` and waits."""
    started, go, meeting = threading.Event(), threading.Event(), rules.meeting

    def waiting(*arguments):
        if not go.is_set():
            started.set()
            assert go.wait(60)
        return meeting(*arguments)

    go.set()
    monkeypatch.setattr(rules, "meeting", waiting)
    yield started, go
    go.set()


@pytest.mark.parametrize(("route", "subject"), [("/recommend", "users"), ("/similar", "items")])
def test_a_slow_condition_holds_up_neither_posts_nor_other_requests(
    log, serve, slow_conditions, route, subject
):
    (http, _), (started, go) = serve(), slow_conditions
    body = {subject: [getattr(log, subject).ids[0]], "n": 100, "where": "item <> 'other'"}
    go.clear()
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(http.post, route, json=body)
        assert started.wait(60)
        try:
            post(http, later_events(log, count=5))
            sold_out = {"item": "sold-out", "title": "Film", "available": False}
            http.post("/items", json={"items": [sold_out]}).raise_for_status()
            assert http.get("/recommend?user=a").status_code == http.get("/health").status_code == 200
            assert not slow.done()
        finally:
            go.set()
    assert slow.result().json()["results"] and "sold-out" not in slow.result().text


def test_lists_answer_while_a_standing_condition_is_evaluated_on_a_changed_catalogue(
    log, serve, slow_conditions
):
    (http, champions), (started, go) = serve(), slow_conditions
    champions.loaded["dlda"].packaged.model.rules = {"where": "title LIKE 'Film%'"}

    def first():
        return http.get("/recommend?user=a", timeout=20).json()["results"][0]["item"]

    best = first()
    go.clear()
    with ThreadPoolExecutor(1) as pool:
        posting = pool.submit(http.post, "/items", json={"items": [{"item": best, "title": "Book"}]})
        assert started.wait(60)
        try:
            assert first() == best and http.get("/health").status_code == 200
        finally:
            go.set()
    assert posting.result().status_code == 200 and first() != best


def test_json_from_curl_is_taken_and_a_browsers_form_is_refused_with_the_cure(log, serve):
    http, _ = serve()
    body = json.dumps({"users": ["a"]})
    for headers in ({"content-type": FORM}, {"content-type": "application/json", "origin": "null"}):
        assert len(http.post("/recommend", content=body, headers=headers).json()["results"]) == 10
    for headers in (
        {"content-type": FORM, "origin": "https://elsewhere.example"},
        {"content-type": FORM, "origin": "null"},
        {},
        {"content-type": FORM, "sec-fetch-site": "cross-site"},
        {"content-type": "text/plain; application/json"},
        {"content-type": "multipart/form-data; boundary=+json"},
    ):
        response = http.post("/recommend", content=body, headers=headers)
        assert response.status_code == 422 and "Content-Type: application/json" in response.json()["detail"]
    assert "must be JSON" in http.post("/recommend", data={"users": "a"}).json()["detail"]


def test_health_answers_head_as_it_does_get(add_version, serve):
    http, champions = serve("a-token")
    assert http.head("/health").status_code == 503
    add_version(), promote(Registered("shop", "dlda"), "1")
    champions.refresh()
    response = http.head("/health")
    assert (response.status_code, response.content) == (200, b"")


def test_one_worker_stops_although_a_request_never_ends(log, tmp_path):
    head = b"POST /recommend HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: 99\r\n\r\n{"
    with (
        server(tmp_path) as (process, http),
        socket.create_connection(("127.0.0.1", http.base_url.port)) as client,
    ):
        client.sendall(head)
        http.get("/health")  # By its answer, the server has read the other request's head.
        process.terminate()
        assert process.wait(60) is not None

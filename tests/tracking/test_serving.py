import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import mlflow
import pandas as pd
import pytest

from pipeline.serving.schemas import MAX_BATCH, MAX_BODY_BYTES
from pipeline.tracking import location
from pipeline.tracking.client import client
from pipeline.tracking.promotion import promote, roll_back
from pipeline.tracking.registry import Registered
from tests.faults import damage, wait_until
from tests.posting import without_ids

DLDA = Registered("shop", "dlda")


@pytest.fixture
def both(add_version, small_models):
    log = small_models["dlda"][0].log
    for kind in ("dlda", "temporalmf"):
        add_version(kind, titles={item: f"<Film {item}>" for item in log.items.ids})
        promote(Registered("shop", kind), "1")
    return log.users.ids[0], list(log.items.ids)


def test_answers_equal_the_models_and_mlflows(both, serve, small_models, monkeypatch):
    (user, items), (http, _) = both, serve()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", location.home_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "false")
    events = [
        {"user": "007", "item": item, "rating": 5, "timestamp": "2021-01-05T10:00:00Z"} for item in items[:3]
    ]
    options = {"n": 4, "deny": items[3:9], "explain": True}

    answer = http.post("/recommend", json={"users": [user, "007", 7], "events": events, **options}).json()
    assert (answer["model"], answer["version"]) == ("shop-dlda", 1)
    lists = pd.DataFrame(answer["results"])
    assert lists.groupby("user")["source"].first().to_dict() == {
        user: "model",
        "007": "model",
        "7": "fallback",
    }
    assert (
        not lists["item"].isin(items[3:9]).any() and (lists["title"] == "<Film " + lists["item"] + ">").all()
    )
    stored = mlflow.pyfunc.load_model("models:/shop-dlda@champion")
    same = stored.predict(
        pd.DataFrame({"user": [user, "007", "7"]}), options | {"events": json.dumps(events)}
    )
    assert same.to_dict("records") == without_ids(answer["results"])

    pairs = [{"user": user, "item": items[0]}, {"user": user, "item": "unknown"}]
    expected = small_models["temporalmf"][0].predict(pd.DataFrame(pairs)).to_dict("records")
    assert http.post("/predict", json={"pairs": pairs}).json()["results"] == expected
    stored = mlflow.pyfunc.load_model("models:/shop-temporalmf@champion")
    assert stored.predict(pd.DataFrame(pairs)).to_dict("records") == expected

    similar = http.post("/similar", json={"items": items[:1], "allow": items[:3]}).json()["results"]
    assert {row["similar"] for row in similar} == set(items[1:3])
    assert len(http.get("/recommend", params={"user": user, "n": 3}).json()["results"]) == 3
    assert 'temporec_requests_total{route="/recommend",status="200"} 2.0' in http.get("/metrics").text
    assert "https://" not in http.get("/docs").text


def test_each_event_of_a_request_is_used_or_refused(both, serve):
    (_, items), (http, _) = both, serve()
    others = [{"user": n, "item": items[1], "rating": 4, "timestamp": 1_700_000_000} for n in range(200)]
    others.append({"item": items[1], "timestamp": 1_700_000_000, "basket": 7, "quantity": 2, "event": "buy"})

    def ask(timestamp):
        events = [*others, {"user": "new", "item": items[0], "timestamp": timestamp}]
        return http.post("/recommend", json={"users": ["new"], "events": events, "allow": items[:2]}).json()

    assert [row["item"] for row in ask(1_700_000_000_000)["results"]] == [items[1]]
    assert ask("2199-01-01")["detail"].startswith("events.201.timestamp: ")


def test_bad_requests_get_a_4xx_that_names_the_cause(both, serve):
    http, _ = serve()
    undated = [{"user": "a", "item": "b", "timestamp": "soon"}]
    for path, body, words in [
        ("/recommend", {}, "users: Field required"),
        ("/recommend", {"users": [None]}, "users.0"),
        ("/recommend", {"users": [True]}, "users.0"),
        ("/recommend", {"users": ["\ud800"]}, "users.0"),
        ("/recommend", {"users": ["a"], "n": 0}, "n: "),
        ("/recommend", {"users": ["a"], "modle": "x"}, "modle"),
        ("/recommend", {"users": ["a"] * (MAX_BATCH + 1)}, f"at most {MAX_BATCH}"),
        ("/recommend", {"users": ["a"], "events": undated}, "time"),
        ("/recommend", {"users": ["a"], "events": [undated[0] | {"rating": float("nan")}]}, "finite"),
        ("/predict", {"pairs": undated}, "soon"),
    ]:
        response = http.post(path, content=json.dumps(body), headers={"content-type": "application/json"})
        assert response.status_code == 422 and words in response.json()["detail"], (body, response.text)
    big = b" " * (MAX_BODY_BYTES + 1)
    assert http.post("/recommend", content=big).status_code == 413
    assert http.post("/recommend", content=iter([big])).status_code == 413
    assert http.get("/recommend?user=a", headers={"host": "elsewhere.example"}).status_code == 403


def test_a_token_guards_all_but_health_and_the_docs(both, serve):
    http, _ = serve("s3cret")
    assert [http.get(path).status_code for path in ("/health", "/docs", "/metrics")] == [200, 200, 401]
    statuses = [
        http.get("/recommend?user=a", headers={"authorization": header}).status_code
        for header in ("Bearer s3cret", "Bearer s3cre", "s3cret")
    ]
    assert statuses == [200, 401, 401]


def test_another_address_needs_a_token(temporec):
    result = temporec("serve", "--host", "0.0.0.0")
    assert result.code == 2 and "TEMPOREC_TOKEN" in result.err


def test_a_promotion_and_a_rollback_under_load_drop_no_request(add_version, small_models, serve):
    add_version(which=0), add_version(which=1), promote(DLDA, "1")
    http, champions = serve()
    champions.start()
    user = small_models["dlda"][0].log.users.ids[0]
    expected = {
        n: model.recommend([user]).to_dict("records") for n, model in enumerate(small_models["dlda"], 1)
    }
    seen, done, deadline = [], threading.Event(), time.monotonic() + 60

    def load():
        for _ in range(50_000):
            if done.is_set() or time.monotonic() > deadline:
                return
            answer = http.get("/recommend", params={"user": user}).raise_for_status().json()
            assert without_ids(answer["results"]) == expected[answer["version"]]
            seen.append(answer["version"])

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(load) for _ in range(3)]
        wait_until(lambda: seen[-1:] == [1], 20)
        promote(DLDA, "2")
        wait_until(lambda: seen[-3:] == [2] * 3, 20)
        roll_back(DLDA)
        wait_until(lambda: seen[-9:] == [1] * 9, 20)
        done.set()
    assert [each.exception() for each in clients] == [None] * 3


def test_it_waits_for_a_champion_and_outlives_a_damaged_one_and_mlflow(add_version, serve, monkeypatch):
    http, champions = serve()

    def state():
        champions.refresh()
        return http.get("/health").json()["status"], http.get("/recommend?user=a").json().get("version")

    assert state() == ("no champion", None)
    add_version(), promote(DLDA, "1")
    assert state() == ("ok", 1)
    with monkeypatch.context() as patch, socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{unanswered.getsockname()[1]}")
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        assert state() == ("degraded", 1)
    assert state() == ("ok", 1)
    damage(add_version())
    client().set_registered_model_alias(DLDA.title, "champion", "2")
    assert state() == ("degraded", 1)
    assert 'temporec_model_stale{model="dlda"} 1.0' in http.get("/metrics").text


def test_it_follows_a_model_that_was_deleted_and_numbered_again(add_version, small_models, serve, caplog):
    add_version(), promote(DLDA, "1")
    http, champions = serve()
    user = small_models["dlda"][1].log.users.ids[0]
    client().delete_registered_model(DLDA.title)
    champions.refresh()
    assert "has no champion any more" in http.get("/health").json()["problems"]["dlda"]
    add_version(which=1), promote(DLDA, "1")
    champions.refresh()
    assert http.get("/health").json()["status"] == "ok" and "numbers have started again" in caplog.text
    answered = champions.loaded["dlda"].packaged.model.recommend([user])
    assert answered.equals(small_models["dlda"][1].recommend([user]))


def test_baskets_and_audiences(serve, add_version, small_models):
    promote(DLDA, str(add_version().number))
    (http, _), model = serve(), small_models["dlda"][0]
    items = model.log.items.ids[:2].tolist()
    for route, request, expected in (
        ("/recommend", {"basket": items}, model.recommend(basket=items)),
        ("/similar", {"items": items, "kind": "together"}, model.similar_items(items, kind="together")),
        ("/similar", {"basket": items}, model.similar_items(basket=items)),
        ("/audience", {"items": items, "n": 5}, model.audience(items, 5)),
    ):
        results = http.post(route, json=request).raise_for_status().json()["results"]
        assert len(results) >= 10
        pd.testing.assert_frame_equal(pd.DataFrame(without_ids(results)), expected)
    for route, request in (
        ("/recommend", {"basket": []}),
        ("/similar", {"basket": items, "kind": "alike"}),
        ("/audience", {"items": ["unheard-of"]}),
        ("/forget", {"users": ["7"], "yes": "no"}),
    ):
        assert http.post(route, json=request).status_code == 422

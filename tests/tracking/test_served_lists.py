"""The log of served lists, impressions of whole lists, and the metrics of results, on real servers."""

import signal
import time
from contextlib import closing

import numpy as np
import pytest

from pipeline.config.settings import Settings
from pipeline.data.clock import now
from pipeline.data.list_ids import new_list_id
from pipeline.data.posted.store import EventStore
from pipeline.data.units import DAY
from pipeline.home import local_lock
from pipeline.online.served import Served, ServedLists
from pipeline.serving.champions import Champions
from pipeline.serving.list_log import ListLog
from pipeline.serving.metrics import Metrics
from pipeline.serving.service import Service
from pipeline.steps.erasure import forget
from pipeline.tracking.promotion import promote
from pipeline.tracking.registry import Registered
from tests.faults import wait_until
from tests.posting import metric, post
from tests.tracking.test_live_processes import server

ORIGIN = '{model="dlda",scenario="",version="1"}'


@pytest.fixture(autouse=True)
def champion(add_version):
    promote(Registered("shop", "dlda"), str(add_version().number))


def rows_for(http, *users, n=3):
    return http.post("/recommend", json={"users": users, "n": n}).raise_for_status().json()["results"]


def logged():
    with closing(ServedLists("shop")) as lists:
        return lists.read()


def impressions():
    with closing(EventStore("shop")) as store:
        events = store.everything().to_pandas().query("event == 'impression'")
    return events.sort_values(["list", "position"])[["list", "user", "item", "position"]].to_numpy().tolist()


def shown(list_id, **fields):
    return {"event": "impression", "list": list_id, "timestamp": 1_700_000_000, **fields}


def test_every_list_is_logged_under_its_own_id_and_nothing_else_is(serve):
    (http, _), began = serve(), now()
    rows = rows_for(http, "ann", "bob") + rows_for(http, "ann")
    items = [row["item"] for row in rows[:2]]
    similar = http.post("/similar", json={"items": items, "n": 3}).json()["results"]
    assert "list" not in http.post("/audience", json={"items": items}).json()["results"][0]
    wait_until(lambda: metric(http, 'list_log_total{outcome="written"}') == 5, 20)

    lists = logged().set_index("list")
    assert lists["user"].tolist() in (["ann", "bob", "ann", "", ""], ["bob", "ann", "ann", "", ""])
    for row in rows + similar:
        assert lists["items"][row["list"]][row["rank"] - 1] == row.get("similar", row["item"])
    assert lists["time"].between(began, now()).all()
    assert lists[["model", "version", "arm"]].drop_duplicates().to_numpy().tolist() == [["dlda", "1", ""]]
    assert metric(http, f"lists_total{ORIGIN}") == 5


def test_a_table_of_two_arms_is_logged_item_by_item():
    champions = Champions("shop")
    champions.refresh()
    service = Service(champions, Settings())
    table = {
        "user": ["ann", "ann", "bob"],
        "item": ["a", "b", "c"],
        "rank": [1, 2, 1],
        "source": ["model"] * 3,
        "arm": ["challenger", "champion", "challenger"],
        "version": [2, 1, 2],
        "experiment": ["trial"] * 3,
    }
    columns = {name: np.array(values) for name, values in table.items()}
    rows = service.rows("dlda", champions.loaded["dlda"], columns, now(), "home")
    service.lists.write(), champions.stop()
    assert [row["arm"] for row in rows] == table["arm"] and "version" not in rows[0]
    about = ["user", "scenario", "experiment", "arm", "version", "arms", "versions"]
    assert logged().sort_values("user")[about].to_numpy().tolist() == [
        ["ann", "home", "trial", "", "1", ["challenger", "champion"], ["2", "1"]],
        ["bob", "home", "trial", "challenger", "2", None, None],
    ]


def test_an_impression_of_a_whole_list_stands_for_its_items_on_any_worker(serve):
    (first, _), (second, _) = serve(), serve()
    rows = rows_for(first, "ann")
    event = shown(rows[0]["list"])
    assert post(second, [event]) == {"accepted": 3, "new": 3}
    assert post(first, [event, event]) == {"accepted": 6, "new": 0}
    assert impressions() == [[row["list"], "ann", row["item"], row["rank"]] for row in rows]

    def refusal(*events):
        response = first.post("/events", json={"events": events})
        return response.status_code, response.json()["detail"]

    status, why = refusal(event, shown("the site's own", user="ann"))
    assert status == 422 and why.startswith("events.1.item") and "for each item" in why
    status, why = refusal(event, {"user": "ann", "timestamp": event["timestamp"], "list": event["list"]})
    assert status == 422 and why.startswith("events.1.item")
    assert refusal(shown(new_list_id(now())))[0] == 503

    expired = new_list_id(now() - DAY)
    receipt = post(first, [shown(expired), shown("the site's own", user="ann", item="a")])
    assert receipt == {"accepted": 1, "new": 1, "unknown_lists": [expired]}


def test_lists_answer_while_the_log_fails_and_are_written_afterwards(serve):
    http, _ = serve()
    with local_lock("events-shop"):
        list_id = rows_for(http, "ann")[0]["list"]
        wait_until(lambda: "lists" in http.get("/health").json()["problems"], 30)
        assert http.get("/health").json()["status"] == "degraded" and metric(http, "list_log_failing") == 1
        assert len(rows_for(http, "bob")) == 3
    wait_until(lambda: not metric(http, "list_log_failing"), 30)
    assert list_id in set(logged()["list"]) and http.get("/health").json()["status"] == "ok"


def test_the_buffer_is_bounded_and_old_lists_expire():
    metrics = Metrics(Champions("shop"))
    log = ListLog("shop", 2, metrics, most_items=4)
    for name, days in (("old", 3), ("new", 1), ("one too many", 0)):
        log.add([Served(name, "ann", now() - days * DAY, "", "dlda", "1", "", "", ["a", "b"])])
    assert "full" in log.problem and b'list_log_total{outcome="dropped"} 1.0' in metrics.exposition()
    log.write()
    assert logged()["list"].tolist() == ["old", "new"] and log.problem is None
    log.expire(), log.store.close()
    assert logged()["list"].tolist() == ["new"]


def test_new_versions_add_only_so_many_labels(monkeypatch):
    monkeypatch.setattr("pipeline.serving.metrics._MOST_ORIGINS", 1)
    metrics = Metrics(Champions("shop"))
    metrics.count_logged([Served("", "ann", 0, "", "dlda", version, "", "", ["a"]) for version in "1231"])
    assert [line for line in metrics.exposition().decode().splitlines() if "_lists_total{" in line] == [
        f"temporec_lists_total{ORIGIN} 2.0",
        'temporec_lists_total{model="other",scenario="",version="other"} 2.0',
    ]


def test_without_a_retention_nothing_is_logged(serve, home):
    http, _ = serve(results={"keep_days": 0})
    event = shown(rows_for(http, "ann")[0]["list"])
    assert "keep_days" in http.post("/events", json={"events": [event]}).json()["detail"]
    assert not (home / "events").exists()


def test_forgetting_a_member_removes_both_ids_lists_and_those_in_a_buffer(serve, home):
    http, _ = serve()
    http.post(
        "/users", json={"users": [{"user": "the-member", "anonymous": "the-cookie"}]}
    ).raise_for_status()
    rows_for(http, "the-member", "the-cookie", "bob")
    wait_until(lambda: len(logged()) == 3, 20)
    waiting = ListLog("shop", 1, Metrics(Champions("shop")))
    waiting.add([Served("buffered", "the-member", now(), "", "dlda", "1", "", "", ["a"])])
    assert "2 served lists" in forget(["the-member"], "shop").removed and len(logged()) == 3
    assert not forget(["the-member"], "shop", yes=True).failed
    waiting.write(), waiting.store.close()
    assert logged()["user"].tolist() == ["bob"]
    stored = b"".join(path.read_bytes() for path in home.glob("events/*"))
    assert b"the-member" not in stored and b"the-cookie" not in stored


def test_workers_count_each_credit_once_and_write_their_buffers_when_they_stop(tmp_path):
    with server(tmp_path, workers=2) as (process, http):
        users = [f"user-{number}" for number in range(6)]
        for user in users:
            event = {"user": user, "item": rows_for(http, user)[0]["item"], "timestamp": int(time.time())}
            order = [event | {"event": "purchase", "value": 10}, event | {"event": "refund", "value": 4}]
            post(http, [event, *order]), post(http, order)
        wait_until(lambda: f"temporec_refunds_total{ORIGIN} 24.0" in http.get("/metrics").text, 30)
        counts = [metric(http, f"{name}_total{ORIGIN}") for name in ("clicks", "conversions", "revenue")]
        assert counts == [12, 6, 60]
        rows_for(http, "last")
        process.send_signal(signal.SIGTERM), process.wait(60)
    assert logged()["user"].tolist() == [*users, "last"]

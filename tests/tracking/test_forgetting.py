"""Every interface stops using a forgotten user before any model has been rebuilt."""

import threading
from concurrent.futures import ThreadPoolExecutor

import mlflow
import pandas as pd
import pytest

from pipeline.data.clock import now
from pipeline.data.forgotten import Forgotten
from pipeline.data.list_ids import new_list_id
from pipeline.steps import erasure
from pipeline.steps.erasure import listing
from pipeline.steps.forgotten import forgotten_users, is_erasure_pending
from pipeline.store import Store
from pipeline.tracking import location
from pipeline.tracking.promotion import promote
from pipeline.tracking.registry import Registered
from tests.faults import wait_until
from tests.posting import post


@pytest.fixture
def log(small_models, add_version):
    for kind in small_models:
        add_version(kind), promote(Registered("shop", kind), "1")
    return small_models["dlda"][0].log


def answers(http, user, item, moment):
    """Return what each kind of request gives for the user, less their id and the lists' ids."""
    options = [{}, {"explain": True, "reasons": True}, {"at": moment}, {"items": [item, "other"]}]
    options += [{"where": "item = user.likes OR user.likes IS NULL"}]
    bodies = [("/recommend", {"users": [user], **more}) for more in options]
    bodies += [("/predict", {"pairs": [{"user": user, "item": item}]})]
    return [
        [
            row | {"user": "", "list": ""}
            for row in http.post(path, json=body).raise_for_status().json()["results"]
        ]
        for path, body in bodies
    ]


def test_they_are_a_newcomer_and_in_no_audience_from_the_moment_they_are_listed(log, serve):
    http, champions = serve()
    champions.loaded["dlda"].packaged.model.rules = {"max_impressions": 1}
    item, moment = log.items.ids[0], int(log.time[-1] // 1_000_000) + 60

    def audience():
        return [
            row["user"] for row in http.post("/audience", json={"items": [item], "n": 5}).json()["results"]
        ]

    user = audience()[0]
    shown = answers(http, "nobody", item, moment)[0][0]["item"]
    impression = {"user": user, "item": shown, "event": "impression"}
    post(http, [impression | {"timestamp": moment - n} for n in range(1, 30)])
    post(http, [{"user": "phone", "item": log.items.ids[1], "timestamp": moment - 1}])
    http.post("/users", json={"users": [{"user": user, "anonymous": "phone", "likes": item}]})
    before, held = audience(), champions.loaded.copy()
    own, newcomers = answers(http, user, item, moment), answers(http, "nobody", item, moment)
    assert user in before and all(one != other for one, other in zip(own, newcomers, strict=True))

    champions.feed.store.refuse(Forgotten().adding([user, "phone"]))
    champions.held.follow_forgotten()
    assert answers(http, user, item, moment) == answers(http, "phone", item, moment) == newcomers
    assert audience()[:4] == [other for other in before if other != user] and len(audience()) == 5
    assert all(champions.loaded[kind] is loaded for kind, loaded in held.items())


def test_the_impression_of_their_new_list_does_not_hold_up_its_batch(log, serve):
    (http, champions), user = serve(), log.users.ids[0]
    listing.add_to_list("shop", [user])
    champions.held.follow_forgotten()
    list_id = new_list_id(now())  # as another worker would have served it
    events = [{"user": user, "event": "impression", "list": list_id}, {"user": "other", "item": "1"}]
    answer = http.post("/events", json={"events": [event | {"timestamp": 1_700_000_000} for event in events]})
    assert answer.json() == {"accepted": 1, "new": 1, "unknown_lists": [list_id]}


def test_a_server_rebuilds_its_models_itself_if_the_erasure_does_not_go_on(log, serve, monkeypatch):
    (_, champions), user = serve(), log.users.ids[0]
    champions.feed.store.refuse(Forgotten().adding([user]))
    champions.held.follow_forgotten(), champions.held.drop_overdue()
    assert user in champions.loaded["dlda"].packaged.model.log.users
    monkeypatch.setattr("pipeline.serving.held._REWRITING_SECONDS", -1)
    champions.held.drop_overdue()
    assert user not in champions.loaded["dlda"].packaged.model.log.users


def test_an_erasure_lists_all_their_ids_before_it_waits_for_the_one_before(log, serve, monkeypatch):
    (http, champions), user = serve(), log.users.ids[0]
    http.post("/users", json={"users": [{"user": user, "anonymous": id_} for id_ in ("phone", "laptop")]})

    def interrupted(name):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(erasure, "name_lock", interrupted)
        erasure.forget(["phone"], "shop", yes=True)
    for listed in (champions.feed.store.forgotten(), forgotten_users("shop")):
        assert listed.among([user, "phone", "laptop", "other"]).tolist() == [True, True, True, False]
    assert is_erasure_pending("shop") and not erasure.finish_erasure("shop").failed
    champions.refresh()
    assert user not in champions.loaded["dlda"].packaged.model.log.users


def test_commands_and_mlflow_stop_using_them_though_the_erasure_was_cut_short(
    log, temporec, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", location.home_uri())
    user, other = log.users.ids[:2]
    Store().write_text("snapshots/shop/any", "")  # MLflow's model finds its name by this folder.
    stored = mlflow.pyfunc.load_model("models:/shop-dlda@champion")

    def sources():
        return set(stored.predict(pd.DataFrame({"user": [user]}))["source"])

    assert sources() == {"model"}
    listing.add_to_list("shop", [user])
    assert sources() == {"fallback"}
    temporec("recommend", "--all", "--output", "lists.csv")
    listed = set(pd.read_csv(tmp_path / "lists.csv", dtype=str)["user"])
    assert other in listed and user not in listed


def test_erasures_that_wait_leave_threads_for_lists(log, serve, monkeypatch):
    (http, _), waiting, may_end = serve(), [], threading.Event()

    def slow(users, name, yes):
        waiting.append(users)
        may_end.wait()
        return erasure.Erasure()

    monkeypatch.setattr(erasure, "forget", slow)
    count = 41  # Starlette has 40 threads.
    with ThreadPoolExecutor(count) as pool:
        try:
            sent = [pool.submit(http.post, "/forget", json={"users": [user]}) for user in range(count)]
            wait_until(lambda: len(waiting) == count, 30)
            assert http.post("/recommend", json={"users": log.users.ids[:40].tolist()}).status_code == 200
        finally:
            may_end.set()
    assert {each.result().status_code for each in sent} == {200}

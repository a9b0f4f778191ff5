"""Every version answers under the name's current catalogue and rules, in every interface."""

import os
import time
from contextlib import closing

import mlflow
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from pipeline.data.changes import as_changes
from pipeline.data.posted.items import ItemStore
from pipeline.serving.app import create_app
from pipeline.serving.champions import Champions
from pipeline.tracking.registry import Registered
from tests.commanding import QUICK_TOML, ratings

IDS = ratings(0.9)["item"].value_counts().index.tolist()
A, B, C = IDS[:3]
EVERYTHING = {"n": 1000, "repeats": "mixed"}


def export(project, without=(), age=0, **available):
    """Write the shop's export, in which `available` has cells by the names A, B and C."""
    cells = {IDS["ABC".index(name)]: cell for name, cell in available.items()}
    items = [item for item in IDS if item not in without]
    table = pd.DataFrame({"item": items, "available": [cells.get(item, "true") for item in items]})
    table.to_csv(project / "shop.csv", index=False)
    os.utime(project / "shop.csv", (time.time() - age,) * 2)


def post(*items):
    with closing(ItemStore("default")) as store:
        store.put(as_changes(items))


def refresh(temporec, *options):
    return temporec("catalogue", "refresh", "--items", "shop.csv", *options)


def barred(temporec):
    lists = temporec("recommend", "--user", "7", "-n", 1000, "--repeats", "mixed").table()
    return set(IDS) - set(lists["item"])


@pytest.fixture
def server(trained, project, monkeypatch):
    """A client, and a function that tells which of A, B and C its lists lack."""
    monkeypatch.chdir(project)
    champions = Champions("default", 1)
    champions.refresh()
    http = TestClient(create_app(champions), base_url="http://localhost")

    def lacking():
        champions.feed.poll(), champions.follow_shop()
        body = {"users": ["7"], "allow": [A, B, C], "repeats": "mixed"}
        return {A, B, C} - {row["item"] for row in http.post("/recommend", json=body).json()["results"]}

    yield http, lacking
    champions.stop()


def test_a_rollback_brings_back_no_item_that_is_sold_out_denied_or_gone(
    trained, project, monkeypatch, caplog
):
    export(project, without=[C], A="false")
    trained("run", "--data", "newer.csv", "--items", "shop.csv", "--set", f"rules.deny={B}").ok()
    trained("rollback", "dlda").ok(), trained("prune", "--yes").ok()
    assert barred(trained) == {A, B, C}

    def barred_in(model):
        return set(IDS) - set(model.predict(pd.DataFrame({"user": ["7"]}), EVERYTHING)["item"])

    source = Registered("default", "dlda").find("1").source
    model = mlflow.pyfunc.load_model(source)
    assert barred_in(model) == {A, B, C}
    post({"item": A, "available": True})
    assert barred_in(model) == {B, C}

    monkeypatch.setenv("TEMPOREC_HOME", str(project / "elsewhere"))
    assert barred_in(mlflow.pyfunc.load_model(source)) == set() and "stored with" in caplog.text
    assert not (project / "elsewhere").exists()


@pytest.mark.parametrize("log", ["truncated.csv", "missing.csv"])
def test_a_run_that_stops_at_its_log_still_updates_stock(trained, project, log):
    ratings(0.2).to_csv(project / "truncated.csv", index=False)
    export(project, A="false")
    assert trained("run", "--data", log, "--items", "shop.csv").code == 2
    assert barred(trained) == {A}
    export(project, without=IDS[5:])
    assert trained("run", "--data", log, "--items", "shop.csv").code == 2
    assert barred(trained) == {A}


def test_a_server_follows_a_refresh_and_a_truncated_export_changes_nothing(trained, project, server):
    _, lacking = server
    export(project, without=[B], A="false")
    refresh(trained).ok()
    assert lacking() == {A, B}
    export(project, without=IDS[5:])
    refused = refresh(trained)
    assert refused.code == 2 and "continues the last" in refused.err and lacking() == {A, B}
    export(project)
    trained("catalogue", "refresh").ok()
    assert lacking() == set()
    assert trained("catalogue", "history").table()["by"].tolist() == ["run", "refresh", "refresh"]


def test_an_item_that_leaves_and_returns_stays_sold_out_until_the_export_has_stock(trained, project):
    def refresh_with(items):
        pd.DataFrame({"item": items, "price": 5}).to_csv(project / "shop.csv", index=False)
        refresh(trained).ok()

    refresh_with(IDS)
    post({"item": A, "available": False})
    refresh_with(IDS[2:])
    refresh_with(IDS)
    assert barred(trained) == {A}
    refresh_with(IDS[2:])
    export(project)
    refresh(trained).ok()
    assert barred(trained) == set()


def test_the_newer_news_wins_and_posted_cells_can_be_cleared(trained, project, server):
    _, lacking = server
    export(project, age=200, B="0", C="0")
    refresh(trained).ok()
    post(*({"item": item, "available": False} for item in (A, B)))
    export(project, age=100, A="3", B="5", C="5")
    refresh(trained).ok()
    assert lacking() == {A, B}
    export(project, A="2", B="9")
    refresh(trained).ok()
    assert lacking() == {A}
    cells = trained("catalogue", "posted", "--column", "available").table()
    assert cells["item"].tolist() == [A]
    assert trained("catalogue", "clear").code == 2
    trained("catalogue", "clear", "--item", A).ok()
    assert lacking() == set()


def test_a_server_follows_the_project_file_and_keeps_the_last_good_rules(trained, project, server):
    http, lacking = server
    file = project / "temporec.toml"
    file.write_text(f'{QUICK_TOML}rules.deny = "{A}"')
    assert lacking() == {A}
    export(project, C="false")
    refresh(trained).ok()  # The name now keeps that rule.
    for broken in ("rules.deny = [", 'rules.where = "colour = 1"'):
        file.write_text(QUICK_TOML + broken)
        assert lacking() == {A, C} and "rules" in http.get("/health").json()["problems"]
    file.write_text(f'{QUICK_TOML}rules.deny = "{B}"')
    assert lacking() == {B, C} and http.get("/health").json()["status"] == "ok"
    file.write_text(QUICK_TOML)
    assert lacking() == {C}


def test_the_command_line_shows_what_the_server_shows(trained, server):
    http, _ = server
    events = [{"user": "newcomer", "item": item, "timestamp": "2024-06-01T10:10:10Z"} for item in IDS[:4]]
    assert http.post("/events", json={"events": events}).is_success
    served = http.post("/recommend", json={"users": ["newcomer"]}).json()["results"]
    lists = trained("recommend", "--user", "newcomer").table()
    assert lists["item"].tolist() == [row["item"] for row in served] and set(lists["source"]) == {"model"}


def test_the_dag_refreshes_the_catalogue(trained, project, warm_commands):
    export(project, A="false")
    warm_commands.submit(_run_dag, project, os.environ["TEMPOREC_HOME"]).result()
    assert barred(trained) == {A}


def _run_dag(project, home):
    from pipeline.orchestration.in_process import run_dag

    os.environ["TEMPOREC_HOME"] = home
    os.chdir(project)
    run_dag("catalogue", {"items": str(project / "shop.csv")})

"""Scenarios belong to the name: every interface and every version follows the project file."""

import re

import mlflow
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from pipeline import read_log
from pipeline.config.project import read_project, resolve
from pipeline.errors import InputError
from pipeline.serving.app import create_app
from pipeline.serving.champions import Champions
from pipeline.steps.scenarios import settle_scenarios
from tests.commanding import QUICK_TOML, ratings

USER, ITEM = ratings(0.9).iloc[-1][["user", "item"]]
SCENARIOS = """
[scenarios.home]
n = 12
reasons = true
where = "title NOT LIKE '%7'"
boost = "CASE WHEN margin > 0.5 THEN 2 ELSE 1 END"
pin = { where = "campaign = 'spring'", ranks = [3] }

[scenarios.popular]
kind = "trending"
n = 5

[scenarios.read_next]
kind = "related"
n = 4
"""
NAMES = ["home", "popular", "read_next"]


def items_of(rows):
    return [row["item"] for row in rows]


def test_a_server_follows_the_project_file_and_agrees_with_the_command_line(trained, project, monkeypatch):
    monkeypatch.chdir(project)
    champions = Champions("default", 1)
    champions.refresh()
    http = TestClient(create_app(champions), base_url="http://localhost")

    def page(text=None):
        if text is not None:
            (project / "temporec.toml").write_text(QUICK_TOML + text)
            champions.follow_shop()
        return http.post("/page", json={"user": USER, "item": ITEM, "scenarios": NAMES})

    assert page().status_code == 422 and "no scenario 'home'" in page().text
    page(SCENARIOS)
    http.post("/items", json={"items": [{"item": "launch", "title": "New", "campaign": "spring"}]})
    lists = page().json()["lists"]
    assert {name: len(rows) for name, rows in lists.items()} == {"home": 12, "popular": 5, "read_next": 4}
    assert lists["home"][2]["item"] == "launch" and lists["home"][2]["title"] == "New"
    assert len({row["list"] for rows in lists.values() for row in rows}) == 3
    everything = [item for rows in lists.values() for item in items_of(rows)]
    assert len(set(everything)) == 21
    flags = [f"--scenario={name}" for name in NAMES]
    assert trained("page", "--user", USER, "--item", ITEM, *flags).table()["item"].tolist() == everything
    trained("page", "--user", USER, "--item", ITEM, *flags, "--output", "page.csv").ok()
    assert pd.read_csv(project / "page.csv").groupby("list").size().tolist() == [12, 5, 4]
    alone = http.get("/recommend", params={"user": USER, "scenario": "home"}).json()["results"]
    assert items_of(alone) == items_of(lists["home"])

    for fault in (SCENARIOS.replace("title NOT", "colour NOT"), SCENARIOS + "kynd = 1"):
        assert items_of(page(fault).json()["lists"]["home"]) == items_of(lists["home"])
        assert http.get("/health").json()["status"] == "degraded"
    assert len(page(SCENARIOS.replace("n = 12", "n = 6")).json()["lists"]["home"]) == 6

    http.post("/items", json={"items": [{"item": ITEM, "margin": "high"}]})
    assert page().json()["lists"]["home"][2]["item"] == "launch"
    champions.follow_shop()
    assert "scenarios.home.boost compares 'margin'" in http.get("/health").json()["problems"]["scenarios"]
    assert page("").status_code == 422 and http.get("/health").json()["status"] == "ok"
    champions.stop()


def test_a_run_exports_a_scenario_and_keeps_all_for_every_version(trained, project, home, monkeypatch):
    (project / "temporec.toml").write_text(f"{QUICK_TOML}export.scenario = 'home'\n{SCENARIOS}")
    result = trained("run", "--data", "newer.csv", "--items", "items.csv").ok()
    assert "by the column 'campaign', which the catalogue lacks" in result.out + result.err
    exported = pd.read_parquet(home / "exports/default/dlda/version-2")
    assert set(exported.groupby("user").size()) == {12} and not exported["item"].str.endswith("7").any()

    assert exported["reason_text"].str.contains("[Yy]ou rated “<b>Film</b>").any()
    report = max(home.glob("reports/default/*-report.html")).read_text()
    costs = pd.DataFrame(
        re.findall("<tr>" + "<td[^>]*>(.*?)</td>" * 6, report.partition("rules cost")[2])[:6]
    )
    assert costs[1].tolist() == ["none of its own", "+ where", "+ boost", "+ pin", *["none of its own"] * 2]
    assert costs[4][1] != "0%" and costs[4][3] == "0%" and set(costs[5]) == {"100%"}

    trained("rollback", "dlda").ok()
    (project / "temporec.toml").unlink()  # as on another machine
    lists = trained("recommend", "--user", USER, "--scenario", "popular").table()
    assert len(lists) == 5
    monkeypatch.chdir(project)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow.db")
    stored = mlflow.pyfunc.load_model("models:/default-dlda@champion")
    found = stored.predict(pd.DataFrame({"user": [USER]}), {"scenario": "popular"})
    assert found["item"].tolist() == lists["item"].tolist()

    (project / "temporec.toml").write_text(QUICK_TOML)
    assert "no scenario" in trained("recommend", "--user", USER, "--scenario", "popular").err
    assert "Only the project file" in trained("recommend", "--user", 1, "--set", "scenarios.a.n=1").err


@pytest.fixture
def notes_on(project, home, monkeypatch):
    def settle(text):
        (project / "temporec.toml").write_text(text)
        settings = resolve(read_project(), {})
        items = pd.DataFrame({"item": [ITEM], "published": ["2016-05-01"]})
        return settle_scenarios(settings, read_project(), settings.rules, read_log(ratings(), items=items))[1]

    monkeypatch.chdir(project)
    return settle


def test_a_run_names_a_scenario_whose_rules_pass_no_item(notes_on):
    _, week, never = notes_on("""
        scenarios.week.where = "published >= datetime('now', '-7 days')"
        scenarios.archive.where = "published < datetime('now', '-7 days')"
        scenarios.never.where = "item = 'none'"
    """)
    assert "scenario week, so its lists are empty" in week and "'now' is the clock" in week
    assert "scenario never" in never and "clock" not in never


def test_an_export_that_its_scenario_cannot_give_is_refused_before_any_fit(notes_on):
    with pytest.raises(InputError, match="cannot list repeats only"):
        notes_on("export.scenario = 'top'\nexport.repeats = 'only'\nscenarios.top.kind = 'trending'")

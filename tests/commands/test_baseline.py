"""Runs in which the baseline beats a model that has no champion."""

import mlflow
import pandas as pd
from starlette.testclient import TestClient

from pipeline.config.ranker import FEATURE_GROUPS
from pipeline.serving.app import create_app
from pipeline.serving.champions import Champions
from pipeline.tracking import location
from pipeline.tracking.client import client
from pipeline.tracking.registry import Registered
from tests.commanding import ratings

DLDA = Registered("default", "dlda")
# An untrained reranker, left with little but the cosines of topics that are mere noise.
BAD_RECIPE = {"topics": 200, "sweeps": 1, "ranking": "cosine", "ranker.windows": 0}
BAD_RECIPE |= {f"ranker.{group}": "false" for group in FEATURE_GROUPS if group != "taste"}
BAD_LISTS = [f"--set=dlda.{key}={value}" for key, value in BAD_RECIPE.items()]


def versions(temporec, model="dlda"):
    rows = temporec("models", "--json").json()
    return [(row["baseline"], row["champion"]) for row in rows if row["model"] == model]


def test_the_baseline_answers_everywhere_until_a_model_passes(temporec, project, home, monkeypatch):
    user, denied = ratings()["user"].iloc[0], ratings()["item"].tail(2000).mode()[0]
    result = temporec("run", "--data", "log.csv", f"--set=rules.deny={denied}", *BAD_LISTS).ok()
    said = "default-dlda version 1 (the baseline: recent popularity): promoted to champion."
    assert said in result.out and said in next(home.glob("reports/default/*-report.html")).read_text()
    assert "version 2: refused. Version 1 is the one that answers." in result.out
    assert versions(temporec) == [("recent_popularity", True), (None, False)]
    assert "baseline: recent popularity" in temporec("models").ok().out
    stored = client().get_model_version_by_alias("default-dlda", "champion")
    assert stored.tags["temporec.baseline"] == "recent_popularity" and "baseline" in stored.description

    answer = temporec("recommend", "--user", user)
    assert "From default-dlda version 1 (the baseline: recent popularity)." in answer.err
    listed = answer.table()["item"].tolist()
    assert len(listed) == 10 and denied not in listed
    exported = pd.read_parquet(home / "exports/default/dlda/version-1")
    assert exported.loc[exported["user"] == user, "item"].tolist() == listed
    monkeypatch.setenv("MLFLOW_TRACKING_URI", location.home_uri())
    pyfunc = mlflow.pyfunc.load_model("models:/default-dlda@champion")
    assert pyfunc.predict(pd.DataFrame({"user": [user]}))["item"].tolist() == listed
    champions = Champions("default")
    champions.refresh()
    with TestClient(create_app(champions, None), base_url="http://127.0.0.1") as http:
        rows = http.post("/recommend", json={"users": [user]}).json()["results"]
    champions.stop()
    assert [row["item"] for row in rows] == listed

    temporec("forget", "--user", user, "--yes").ok()
    assert user not in DLDA.load(DLDA.champion()).model.log.users

    temporec("run", "--data", "newer.csv", *BAD_LISTS).ok()
    assert versions(temporec)[2:] == [("recent_popularity", True), (None, False)]
    temporec("run").ok()
    assert versions(temporec)[4:] == [(None, True)]
    temporec("run", *BAD_LISTS).ok()
    assert versions(temporec)[4:] == [(None, True), (None, False)]


def test_biases_predict_ratings_in_place_of_a_refused_model(temporec, project, home):
    log = ratings()
    # Each user has a level of their own, which a model with no biases and tiny vectors misses.
    level = pd.factorize(log["user"])[0] % 5 + 1
    log.assign(rating=level).to_csv(project / "log.csv", index=False)
    flat = ("solver=map", "biases=false", "regularisation=1000")
    result = temporec("run", "--data", "log.csv", *(f"--set=temporalmf.{each}" for each in flat)).ok()
    assert "version 1 (the baseline: user and item biases): promoted" in result.out
    assert versions(temporec, "temporalmf") == [("biases", True), (None, False)]
    log[["user", "item"]].head(5).to_csv(project / "pairs.csv", index=False)
    assert temporec("predict", "--pairs", "pairs.csv").table()["prediction"].between(1, 5).all()
    assert not (home / "exports/default/temporalmf").exists()

import hashlib
import re
import shutil

import mlflow
import numpy as np
import pandas as pd
import pytest

from pipeline.tracking import location
from pipeline.tracking.client import client
from tests.commanding import ratings
from tests.faults import all_runs, assert_no_run_is_open, assert_registry_is_whole, parent_runs

STEPS = [
    "ingest",
    "validate",
    "split",
    "segment",
    "fit_dlda",
    "build_networks",
    "fit_temporalmf",
    "fit_baselines",
    "evaluate",
    "register",
    "promote",
    "export",
    "report",
]


def test_a_run_shows_its_steps_and_ends_with_the_results(first_run):
    _, result = first_run
    assert set(STEPS) <= set(re.findall(r"^\[\d+:\d\d\] (\w+)", result.err, re.MULTILINE))
    assert len(result.err.splitlines()) < 45
    for words in (
        "NDCG@10",
        "recent popularity",
        "user and item biases",
        "<b>Film</b>",
        "temporec recommend",
    ):
        assert words in result.out
    assert result.out.count("version 1: promoted to champion") == 2


def test_mlflow_holds_a_parent_and_comparable_children(trained):
    (parent,) = parent_runs()
    children = {run.info.run_name: run for run in all_runs() if run.info.run_id != parent.info.run_id}
    assert set(children) == {"dlda", "temporalmf", "popularity", "recent_popularity", "biases"}
    assert {run.info.status for run in all_runs()} == {"FINISHED"}
    assert (parent.data.params["dlda.topics"], parent.data.metrics["rows_read"]) == ("8", 8100)
    for kind in ("dlda", "temporalmf"):
        data = children[kind].data
        assert {"ndcg_at_10", "f_at_30", "heavy/rmse", "coverage_at_10", "fit_seconds"} <= set(data.metrics)
        assert data.metrics["interval/rmse_low"] < data.metrics["rmse"] < data.metrics["interval/rmse_high"]
        curve = next(name for name in data.metrics if name.startswith("curve/"))
        assert len(client().get_metric_history(children[kind].info.run_id, curve)) > 1
        assert data.tags["airflow.run_id"] == parent.data.tags["airflow.run_id"]
        assert children[kind].inputs.dataset_inputs[0].dataset.name == "default"
    assert "topic_coherence" in children["dlda"].data.metrics
    files = {file.path for file in client().list_artifacts(parent.info.run_id)}
    assert files == {"report.html", "validation.html"}


def test_the_report_is_self_contained_and_escapes_titles(first_run):
    html = next(first_run[0].glob("reports/default/*-report.html")).read_text()
    assert "&lt;b&gt;Film&lt;/b&gt;" in html and "<b>" not in html
    assert html.count('src="data:image') == html.count("src=") == 3


def test_the_export_holds_every_users_list(trained, home):
    exported = pd.read_parquet(home / "exports/default/dlda/version-1")
    listed = trained("recommend", "--all").table()
    assert exported["user"].nunique() == ratings(0.9)["user"].nunique()
    assert exported[["user", "item", "title"]].equals(listed[["user", "item", "title"]])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda log: log.iloc[:0], "empty"),
        (lambda log: log.iloc[:4000], "--accept-data-change"),
        (lambda log: log.assign(rating=log["rating"] * 2), "scale"),
        (lambda log: log.assign(rating=log["rating"].mask(log.index == 8500, 999)), "999"),
    ],
)
def test_bad_data_stops_at_once_and_leaves_the_registry_as_it_was(trained, project, home, change, words):
    before = trained("models", "--json").json()
    change(ratings()).to_csv(project / "bad.csv", index=False)
    result = trained("run", "--data", "bad.csv")
    assert result.code == 2 and words in result.err and "Traceback" not in result.err
    steps = re.findall(r"^\[\d+:\d\d\] (\w+)", result.err, re.MULTILINE)
    assert len(steps) == len(set(steps)) and "split" not in steps
    assert trained("models", "--json").json() == before
    assert [run.info.status for run in parent_runs()] == ["FINISHED", "FAILED"]
    assert len(list(home.glob("reports/default/*-validation.html"))) == 2


def test_an_intended_change_is_let_through_and_a_log_without_ratings_trains_dlda(trained, project):
    ratings(0.5).drop(columns="rating").to_csv(project / "plays.csv", index=False)
    result = trained("run", "--data", "plays.csv", "--accept-data-change", "--set", "exclude_seen=false").ok()
    assert "TemporalMF was skipped: the log has no ratings" in result.out
    versions = [(row["model"], row["version"]) for row in trained("models", "--json").json()]
    assert versions == [("dlda", 1), ("dlda", 2), ("temporalmf", 1)]
    lists = trained("recommend", "--all", "--version", "2").table()
    assert len(lists.merge(ratings(0.5), on=["user", "item"])) > 0


def test_nothing_after_a_cut_reaches_what_is_fitted_or_chosen_for_it(trained, project, home):
    log = ratings(0.9)
    later = np.arange(len(log)) >= 0.8 * len(log)
    # The same users are asked about, so that their lists can be compared.
    log.loc[later, "item"] = "new-" + log["item"].sample(frac=1, random_state=0).to_numpy()[later]
    log.loc[later, "rating"] = 6 - log["rating"]
    log.loc[later, "timestamp"] += pd.Timedelta(days=100)
    log.to_csv(project / "changed.csv", index=False)
    trained("run", "--data", "changed.csv", "--name", "changed").ok()
    (first,), (second,) = (list(home.glob(f"work/{name}/*")) for name in ("default", "changed"))
    for system in ("dlda", "temporalmf", "recent_popularity", "popularity", "biases"):
        fitted = [pd.read_json(work / system / "cut-1.json", typ="series") for work in (first, second)]
        assert fitted[0][["facts", "curves"]].to_dict() == fitted[1][["facts", "curves"]].to_dict()
        if system != "biases":
            lists = [pd.read_parquet(work / system / "cut-1-lists.parquet") for work in (first, second)]
            assert len(lists[0]) and lists[0].equals(lists[1])


def test_a_password_reaches_no_file_and_no_output(temporec, project, home):
    from functools import partial
    from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
    from threading import Thread

    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=project)
    ) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://me:hunter2xyz@127.0.0.1:{server.server_port}"
        results = [temporec("run", "--data", f"{address}/{name}") for name in ("log.csv", "absent.csv")]
        server.shutdown()
    assert [result.code for result in results] == [0, 2]
    assert "hunter2xyz" not in "".join(result.out + result.err for result in results)
    assert [path for path in home.rglob("*") if path.is_file() and b"hunter2xyz" in path.read_bytes()] == []


def test_a_copied_home_answers_alone_and_never_touches_the_original(trained, home, tmp_path, monkeypatch):
    def contents():
        files = (path for path in home.rglob("*") if path.is_file())
        return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}

    lists = trained("recommend", "--all").ok().out
    before, copy = contents(), shutil.copytree(home, tmp_path / "a copy")
    monkeypatch.setenv("TEMPOREC_HOME", str(copy))
    assert trained("recommend", "--all").ok().out == lists
    trained("run", "--data", "newer.csv").ok()
    assert contents() == before
    shutil.rmtree(home)
    assert_registry_is_whole()
    assert_no_run_is_open()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", location.home_uri())
    assert (
        len(mlflow.pyfunc.load_model("models:/default-dlda/1").predict(pd.DataFrame({"user": ["7"]}))) == 10
    )


def test_wrong_settings_are_refused_before_airflow_starts(temporec):
    for arguments, words in [
        (["--set", "dlda.topcs=3"], "Did you mean 'dlda.topics'"),
        (["--set", "dlda.topics"], "KEY=VALUE"),
        (["--config", "absent.toml"], "absent.toml"),
        (["--set", "schedule=0 3 * * *"], "project file"),
        ([], "--data"),
    ]:
        result = temporec("run", *arguments)
        assert result.code == 2 and words in result.err and "Airflow's log" not in result.err

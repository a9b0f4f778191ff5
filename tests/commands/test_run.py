import hashlib
import re
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import mlflow
import numpy as np
import pandas as pd
import pytest

from pipeline.config.memory import FIXED_GB
from pipeline.evaluation.backtest import walk
from pipeline.steps.context import RunContext
from pipeline.steps.cuts import at_each_cut
from pipeline.steps.ranking import load_answers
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
    "collect_examples",
    "rank",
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
    children = {
        run.info.run_name.removesuffix(" #1"): run
        for run in all_runs()
        if run.info.run_id != parent.info.run_id
    }
    assert set(children) == {"dlda", "temporalmf", "popularity", "recent_popularity", "biases"}
    assert parent.info.run_name.startswith("#1 retrain ")
    assert min(parent.data.metrics) == "0_main/dlda/ndcg_at_10"
    assert parent.data.metrics["0_main/temporalmf/rmse"] == parent.data.metrics["temporalmf/rmse"]
    assert {run.info.status for run in all_runs()} == {"FINISHED"}
    assert (parent.data.params["dlda.topics"], parent.data.metrics["rows_read"]) == ("8", 8100)
    for kind in ("dlda", "temporalmf"):
        data = children[kind].data
        assert {"ndcg_at_10", "f_at_30", "heavy/rmse", "coverage_at_10", "fit_seconds"} <= set(data.metrics)
        assert data.metrics["interval/rmse_low"] < data.metrics["rmse"] < data.metrics["interval/rmse_high"]
        assert list(dict(sorted(data.metrics.items())).values())[:3] == [
            data.metrics[name] for name in ("ndcg_at_10", "next/ndcg_at_10", "rmse")
        ]
        version = client().get_model_version(f"default-{kind}", "1")
        assert version.description == f"Promoted: {version.tags['reason']}."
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
    assert html.count('src="data:image') == html.count("src=") > 3


def test_the_report_opens_with_what_ships_and_whether_it_beats_something_simple(trained, home):
    html = next(home.glob("reports/default/*-report.html")).read_text()
    first_screen, _, rest = html.partition("<h2>Comparison")
    assert first_screen.count("version 1: promoted to champion") == 2
    assert len(re.findall('class="card', first_screen)) == 6
    metrics = {run.info.run_name: run.data.metrics for run in all_runs()}
    for metric in ("hit_rate_at_10", "next/hit_rate_at_10"):
        ours, floor = (100 * metrics[f"{kind} #1"][metric] for kind in ("dlda", "recent_popularity"))
        assert f"Of 100 users, {ours:.0f} chose a listed item, against {floor:.0f}." in first_screen
    recall = f"{metrics['dlda #1']['candidate_recall']:.4g}"
    assert re.search(f"<code>candidate_recall</code><br>Share[^<]*</td><td>{recall}</td>", rest)
    assert "<br></td>" not in rest
    assert "<td></td></tr>" not in rest.partition("<h2>Settings")[0]  # Every fact and curve has a caption.
    assert "<figcaption></figcaption>" not in rest


def test_the_report_gives_each_figure_its_users_and_explains_its_terms(first_run):
    html = next(first_run[0].glob("reports/default/*-report.html")).read_text()
    cards = re.findall(r"This rests on (\d+) users", html)
    assert len(cards) == 6
    for header, users in zip(
        ("NDCG@10\nhigher", "Next-item NDCG@10\nhigher", "RMSE\nlower"), cards[::2], strict=True
    ):
        assert f"<th>{header} is better\n{users} users</th>" in html
    terms = set(re.findall("<dt>(.*?)</dt>", html))
    assert {"Precision", "Cut", "Fallback", "Gate", "Champion", "δ (delta)", "D-LDA", "TemporalMF"} <= terms
    assert "BPTF" not in terms


@pytest.mark.services
@pytest.mark.parametrize("width", [450, 700, 1200])
def test_nothing_in_the_report_is_cut_off(first_run, page, width):
    page.set_viewport_size({"width": width, "height": 900})
    page.set_content(next(first_run[0].glob("reports/default/*-report.html")).read_text())
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    excess = page.locator("html, .table").evaluate_all("all => all.map(e => e.scrollWidth - e.clientWidth)")
    assert len(excess) > 20 and max(excess) == 0


def test_the_export_holds_every_users_list(trained, home):
    exported = pd.read_parquet(home / "exports/default/dlda/version-1")
    listed = trained("recommend", "--all").table()
    assert exported["user"].nunique() == ratings(0.9)["user"].nunique()
    assert exported[["user", "item", "title"]].equals(listed[["user", "item", "title"]])


def test_the_command_exports_each_models_shards_in_one_task(trained, home):
    result = trained("run", "--data", "newer.csv", "--set", "export.shard_users=70").ok()
    tasks = re.findall(r"\] export \(model (\w+), version 2, shard 0 and 4 more\)", result.err)
    assert sorted(tasks) == ["dlda", "temporalmf"]
    for model in ("dlda", "temporalmf"):
        folder = home / f"exports/default/{model}/version-2"
        assert len(list(folder.glob("*.parquet"))) == 5 and (folder / "_SUCCESS").exists()
        assert pd.read_parquet(folder)["user"].value_counts().tolist() == [10] * ratings()["user"].nunique()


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
    assert len(steps) == len(set(steps)) and "split" not in steps and steps[-1] == "close"
    assert trained("models", "--json").json() == before
    assert [run.info.status for run in parent_runs()] == ["FINISHED", "FAILED"]
    assert len(list(home.glob("reports/default/*-validation.html"))) == 2


def test_an_intended_change_is_let_through_and_a_log_without_ratings_trains_both(trained, project):
    ratings(0.5).drop(columns="rating").to_csv(project / "plays.csv", index=False)
    # With fixed weights, lists would be full of repeats, which this log lacks.
    settings = ["--set", "exclude_seen=false", "--set", "temporalmf.ranker.windows=1"]
    result = trained("run", "--data", "plays.csv", "--accept-data-change", *settings).ok()
    assert re.search("temporalmf version 2: .*NDCG@10", result.out, re.DOTALL) and "RMSE" not in result.out
    versions = [(row["model"], row["version"]) for row in trained("models", "--json").json()]
    assert versions == [("dlda", 1), ("dlda", 2), ("temporalmf", 1), ("temporalmf", 2)]
    lists = trained("recommend", "--all", "--version", "2", "-n", "200").table()
    assert len(lists.merge(ratings(0.5), on=["user", "item"])) > 0


def test_nothing_after_a_cut_reaches_what_is_fitted_or_chosen_for_it(trained, project, home):
    log = ratings(0.9)
    later = np.arange(len(log)) >= 0.8 * len(log)
    # The same users are asked about, so that their lists can be compared.
    log.loc[later, "item"] = "new-" + log["item"].sample(frac=1, random_state=0).to_numpy()[later]
    log.loc[later, "rating"] = 6 - log["rating"]
    log.loc[later, "timestamp"] += pd.Timedelta(days=100)
    log.to_csv(project / "changed.csv", index=False)
    trained("run", "--data", "changed.csv", "--items", "items.csv", "--name", "changed").ok()
    (first,), (second,) = (list(home.glob(f"work/{name}/*")) for name in ("default", "changed"))
    for system in ("dlda", "temporalmf", "recent_popularity", "popularity", "biases"):
        fitted = [pd.read_json(work / system / "cut-1.json", typ="series") for work in (first, second)]
        assert fitted[0][["facts", "curves"]].to_dict() == fitted[1][["facts", "curves"]].to_dict()
        if system != "biases":
            lists = [pd.read_parquet(work / system / "cut-1-lists.parquet") for work in (first, second)]
            assert len(lists[0]) and lists[0].equals(lists[1])


def test_a_password_reaches_no_file_and_no_output(temporec, project, home):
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


def test_a_source_that_is_briefly_down_is_tried_again(temporec, project):
    statuses = [503, 503, 404]

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_error(statuses.pop(0))

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=project)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/log.csv"
        inspected, result = temporec("inspect", address), temporec("run", "--data", address)
        server.shutdown()
    assert inspected.code == 1 and inspected.err.startswith(f"temporec: Cannot reach {address}: 503")
    # The second try's answer is bad input, so there is no third.
    assert len(re.findall(r"\] ingest", result.err)) == 2
    assert result.code == 2 and f"temporec: Cannot read {address}: it was not found" in result.err


def test_the_tasks_of_each_cut_give_what_one_walk_through_the_cuts_gives(trained, home):
    (folder,) = home.glob("work/default/*")
    run = RunContext(str(folder.relative_to(home)))
    system, holdouts = run.candidate("dlda"), {cut: run.holdout_at(label) for label, cut in run.cuts.items()}

    def fit(system, cut, interactions):
        return system.model().fitted(interactions, run.settings.seed, 1, run.settings.exclude_seen)

    *tested, whole = walk([system], run.log, holdouts, fit, run.settings.seed, 1)
    for label, outcome in zip(run.cuts, tested, strict=True):
        answers = load_answers(run, system, label), outcome.answers["dlda"]
        for part in ("lists", "next_lists", "predictions"):
            stored, expected = (getattr(each, part) for each in answers)
            assert len(stored) and stored.to_numpy().tolist() == expected.to_numpy().tolist()
    lists = whole.recommenders["dlda"].recommend(run.log.users.ids)
    assert trained("recommend", "--all").table()["item"].tolist() == lists["item"].tolist()
    assert not (folder / "scratch").exists()


@pytest.mark.parametrize(("megabytes", "threads"), [(6, [4, 4, 4]), (10, [4, 2, 2])])
def test_two_cuts_are_done_at_once_only_if_the_memory_has_room(trained, home, megabytes, threads):
    """A cut of this log is estimated at about 4 MB."""
    (folder,) = home.glob("work/default/*")
    run = RunContext(str(folder.relative_to(home))).with_threads(4)
    run.plan.window.memory = FIXED_GB + megabytes / 1000
    found = at_each_cut(lambda own, cut: (cut, own.threads), run, ["a", "b", "c"])
    assert found == list(zip("abc", threads, strict=True))

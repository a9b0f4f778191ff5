"""The compose file, and runs on its services."""

import re
import time
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import s3fs

from pipeline.store import Store
from pipeline.tracking.registry import Registered
from tests.clean import list_in_clean_python
from tests.commanding import WarmCommands, ratings
from tests.deployment.cluster import ROOT, compose_services, running
from tests.deployment.processes import kill_tree, lay_out
from tests.faults import assert_no_run_is_open, assert_registry_is_whole, wait_until

pytestmark = pytest.mark.services
MOST_MAPPED = 6


@pytest.fixture(scope="module")
def compose(tmp_path_factory):
    return compose_services(tmp_path_factory.mktemp("compose"))


@pytest.fixture(scope="module")
def warm_commands():
    """A process of its own: once a run has started Airflow in one, libraries log among its lists."""
    with WarmCommands() as commands:
        yield commands


def test_the_compose_file_is_safe_by_default(compose):
    assert re.search(r"^USER temporec$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    for name, service in compose.items():
        assert re.search(r":\d+\.\d+", service["image"]), name
        assert service["image"] == compose["init"]["image"] or service["user"] not in ("root", "0"), name
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}, name
        assert "healthcheck" in service or name == "init", name
        assert "start_interval" not in service.get("healthcheck", {}), name  # It needs Docker 25.
    assert [name for name, service in compose.items() if "build" in service] == ["init"]
    assert not {"ports", "container_name"} & set(compose["worker"])


@pytest.fixture(scope="module")
def cluster(compose, postgres_url, redis_url, s3_endpoint, tmp_path_factory):
    root, project = tmp_path_factory.mktemp("cluster"), partial(lay_out, settings="export.shard_users = 80\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIRFLOW__CORE__MAX_MAP_LENGTH", str(MOST_MAPPED))
        with running(root, compose, postgres_url, redis_url, project) as found:
            found.start_workers("worker-1", "worker-2")
            yield found


def workers_of(api, run, *prefixes):
    return {Path(task["hostname"]).name for task in api.tasks(run) if task["task_id"].startswith(prefixes)}


def test_work_spreads_over_the_workers_and_the_models_equal_a_local_runs(
    cluster, temporec, tmp_path, monkeypatch
):
    api, both = cluster.api, {"worker-1", "worker-2"}
    with Store().writing("incoming/log.csv") as path:
        ratings(0.9).to_csv(path, index=False)
    run = api.trigger({"data": Store().location("incoming/log.csv")})
    api.succeeds(run)
    assert workers_of(api, run, "fit_dlda", "fit_temporalmf") == workers_of(api, run, "export") == both
    assert workers_of(api, run, "collect_examples", "rank") == both
    assert [task["task_id"] for task in api.tasks(run)].count("export") == MOST_MAPPED  # for 8 shards
    wait_until(lambda: cluster.ask().is_success, 60)
    assert_registry_is_whole()

    questions = [["recommend", "--all", "--model", model] for model in ("dlda", "temporalmf")]
    from_cluster = [temporec(*question).ok().out for question in questions]
    exported = pd.read_parquet(
        "temporec/store/exports/default/dlda/version-1", filesystem=s3fs.S3FileSystem()
    )
    assert exported["item"].tolist() == temporec(*questions[0]).table()["item"].tolist()
    dlda, user = Registered("default", "dlda"), exported["user"][0]
    assert dlda.champion().source.startswith("mlflow-artifacts:")  # The server passes the files on.
    assert list_in_clean_python(dlda, user, tmp_path / "clean") == exported["item"][:10].tolist()
    lay_out(tmp_path)
    with monkeypatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI"), patch.delenv("TEMPOREC_STORE")
        temporec("run", "--data", "log.csv").ok()
        assert [temporec(*question).ok().out for question in questions] == from_cluster


def test_trials_and_study_cells_spread_over_the_workers(cluster):
    api = cluster.api
    run = api.trigger({"data": "log.csv", "name": "tuned", "tune.trials": 3, "export.top": 0}, "tune")
    api.succeeds(run)
    assert len(workers_of(api, run, "trials")) == 2
    assert_registry_is_whole("tuned")
    run = api.trigger(
        {
            "data": "log.csv",
            "name": "studied",
            "study.systems": "ease,titemknn,tuserknn,pmf",
            "study.trials": 1,
        },
        "study",
    )
    api.succeeds(run)
    assert len(workers_of(api, run, "test_cells")) == 2


def test_a_dead_workers_task_is_taken_up(cluster):
    api, dlda = cluster.api, Registered("default", "dlda")
    if dlda.champion() is None:
        api.succeeds(api.trigger({"data": "log.csv"}))
        wait_until(lambda: cluster.ask().is_success, 60)
    # The workers read what `serve` has stored.
    newer = ratings().iloc[len(ratings(0.9)) :].astype({"timestamp": str})
    cluster.post(newer.to_dict("records")).raise_for_status()
    run = api.trigger({"data": "events:posted", "history": "log.csv", "export.top": 0})

    def fitting(attempt):
        fits = (task for task in api.tasks(run) if task["task_id"].startswith("fit_"))
        return [
            task
            for task in fits
            if task["state"] in ("running", "success")[:attempt] and task["try_number"] == attempt
        ]

    victim = Path(wait_until(lambda: fitting(1), 300, 0.05)[0]["hostname"]).name
    kill_tree(cluster.servers.pid_of(victim))
    killed = time.monotonic()
    assert cluster.ask().json()["version"] == 1
    (retry,) = wait_until(lambda: fitting(2), 300, 0.5)
    print(f"Taken up after {time.monotonic() - killed:.0f} s")
    assert Path(retry["hostname"]).name != victim
    api.succeeds(run)
    assert len(dlda.versions()) == 2 and dlda.find("2").origin.posted.position == len(newer)
    wait_until(lambda: cluster.ask().json()["version"] == 2, 60)
    assert_registry_is_whole()
    assert_no_run_is_open()

"""Unattended retraining, on the scheduler that `temporec up` starts."""

import signal
import socket
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from pipeline.tracking.history import history
from pipeline.tracking.registry import Registered
from tests.commanding import ratings
from tests.deployment.processes import lay_out, served, up
from tests.faults import assert_no_run_is_open, assert_registry_is_whole, damage, parent_runs, wait_until

pytestmark = pytest.mark.services
DLDA = Registered("default", "dlda")


def test_ten_scheduled_retrains_need_no_hand(temporec, tmp_path):
    def publish(log):
        log.to_csv(tmp_path / "draft.csv", index=False)
        (tmp_path / "draft.csv").replace(tmp_path / "live.csv")

    logs = [ratings(0.73 + 0.03 * number) for number in range(10)]
    logs[3] = logs[3].head(3000)
    logs[6] = logs[6].assign(rating=logs[6]["rating"] * 2)
    lay_out(tmp_path, 'data = "live.csv"\nschedule = "* * * * *"\nreuse_backtest = 0.05\n')
    publish(ratings(0.7))
    temporec("run").ok()
    publish(logs[0])
    with up(tmp_path) as api, served(tmp_path) as version:
        (asset,) = api.get("/assets")["assets"]
        outcomes, versions = [], []
        for number, following in enumerate([*logs[1:], logs[-1], logs[-1]]):
            if number > 0:
                api.post("/assets/events", asset_id=asset["id"])  # Sooner than the next tick.
            run = api.path_of(wait_until(lambda at=number: api.runs()[at:], 150, 0.5)[0])
            wait_until(lambda run=run: api.state_of(run, "ingest") in ("success", "skipped"), 300, 0.5)
            publish(following)
            outcomes.append(api.outcome(run))
            wait_until(lambda: version() == DLDA.champion_number(), 30)
            versions.append(version())
        assert [number for number, outcome in enumerate(outcomes) if outcome != "success"] == [3, 6]
        assert versions == [2, 3, 4, 4, 5, 6, 6, 7, 8, 9, 9]
        assert api.state_of(run, "ingest") == "skipped" and len(parent_runs()) == 11

        # A damaged champion still answers from memory, and is a reason not to skip.
        damage(DLDA.champion())
        api.post("/assets/events", asset_id=asset["id"])
        wait_until(lambda: version() == 10, 300, 1)
        assert {run["run_type"] for run in api.runs()} == {"scheduled", "asset_triggered"}
        wait_until(lambda: parent_runs()[-1].info.status == "FINISHED", 120, 1)
    assert_no_run_is_open()


def test_a_triggered_run_can_be_cleared_and_registers_nothing_twice(temporec, tmp_path, home):
    lay_out(tmp_path)
    with up(tmp_path, stop=signal.SIGKILL) as api:
        assert api.get("/dags/retrain")["timetable_summary"] is None
        for secret in ("passwords.json", "airflow/secrets.json"):
            assert (home / secret).stat().st_mode & 0o077 == 0
        for source in ("postgresql://me:hunter2xyz@127.0.0.1/db", "http://127.0.0.1/a.csv?token=hunter2xyz"):
            refused = api.http.post(
                "/dags/retrain/dagRuns", json={"logical_date": None, "conf": {"data": source}}
            )
            assert refused.status_code == 400

        run = api.trigger({"data": "log.csv"})
        api.succeeds(run)
        (parent,) = parent_runs()
        for task, query in (("register", {}), ("fit_dlda", {"map_index": 0})):
            link = api.get(f"{run}/taskInstances/{task}/links", **query)["extra_links"]["MLflow run"]
            assert link.startswith(api.mlflow_url) and parent.info.run_id in link

        for first in ("register", "ingest"):
            run_id = api.get(run)["dag_run_id"]
            options = {"dry_run": False, "only_failed": False, "include_downstream": True}
            api.post("/dags/retrain/clearTaskInstances", dag_run_id=run_id, task_ids=[first], **options)
            api.succeeds(run)
        assert [task["try_number"] for task in api.tasks(run) if task["task_id"] == "register"] == [3]
        assert len(parent_runs()) == len(DLDA.versions()) == len(history(DLDA)) == 1
        assert temporec("up", "--airflow-port", api.url.rpartition(":")[2]).code == 2
    assert_registry_is_whole()
    assert_no_run_is_open()
    assert [path for path in home.rglob("*") if path.is_file() and b"hunter2xyz" in path.read_bytes()] == []


def test_writes_to_airflow_that_meet_all_arrive(tmp_path, mlflow_home):
    lay_out(tmp_path)
    with up(tmp_path) as api, ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda number: api.post("/variables", key=f"key{number}", value="a"), range(60)))
        with closing(sqlite3.connect(mlflow_home / "airflow/airflow.db", timeout=30)) as slow_writer:
            slow_writer.execute("BEGIN IMMEDIATE")
            waiting = pool.submit(api.post, "/variables", key="late", value="a")
            time.sleep(7)  # SQLite's own patience is five seconds.
        waiting.result()
        assert api.get("/variables")["total_entries"] == 61


def test_a_taken_port_is_explained(temporec):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = temporec("up", "--airflow-port", port)
    assert result.code == 2 and f"port {port}: it is taken. Choose another with --airflow-port" in result.err

import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

from pipeline.data.array_file import write_array
from pipeline.orchestration.servers import Servers, module
from pipeline.tracking.registry import Registered
from tests.deployment.forked import forked
from tests.deployment.processes import finish, kill_tree, lay_out, read_until, served, started
from tests.faults import assert_no_run_is_open, assert_registry_is_whole, parent_runs, wait_until
from tests.services import free_ports

pytestmark = pytest.mark.services
DLDA = Registered("default", "dlda")
STEPS = [
    "ingest",
    "validate",
    "split",
    "segment",
    "build_networks",
    "fit_baselines",
    "score_champions",
    "fit_dlda",
    "fit_temporalmf",
    "collect_examples",
    "rank",
    "evaluate",
    "register",
    "promote",
    "export",
    "report",
]


@pytest.fixture(autouse=True)
def project(tmp_path):
    lay_out(tmp_path)


def test_a_kill_during_each_step_loses_nothing(temporec, tmp_path):
    temporec("run", "--data", "log.csv").ok()
    for step in STEPS:
        with forked(tmp_path, "run", "--data", "newer.csv") as run:
            read_until(run, f"] {step}")
            # Far enough in for the slower steps to have written something.
            time.sleep(0.4 if step in ("ingest", "evaluate", "register", "promote") else 0.05)
        assert_registry_is_whole()
    temporec("run", "--data", "newer.csv").ok()
    assert_registry_is_whole()
    assert_no_run_is_open()
    assert DLDA.champion() == DLDA.find("latest")
    statuses = [run.info.status for run in parent_runs()]
    assert statuses[-1] == "FINISHED" and statuses.count("KILLED") >= len(STEPS) - 2


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_run_and_starts_no_retry(tmp_path, mlflow_home, ending):
    with started(tmp_path, "run", "--data", "log.csv") as run:
        read_until(run, "] validate")
        run.send_signal(ending)
        output = run.stdout.read()
    assert run.returncode == 130 and "interrupted" in output and "] validate" not in output
    assert DLDA.versions() == []


def test_two_runs_at_once_in_a_new_home(tmp_path):
    with (
        started(tmp_path, "run", "--data", "log.csv") as one,
        started(tmp_path, "run", "--data", "log.csv") as two,
    ):
        finish(one), finish(two)
    assert [version.outcome for version in DLDA.versions()] == ["promoted", "promoted"]
    assert [run.info.status for run in parent_runs()] == ["FINISHED", "FINISHED"]
    assert_registry_is_whole()


def test_mlflow_stops_during_registration(temporec, tmp_path, mlflow_home, monkeypatch):
    (port,) = free_ports(1)
    store = [
        "--backend-store-uri",
        f"sqlite:///{tmp_path}/team.db",
        "--artifacts-destination",
        tmp_path / "team",
    ]
    command = module("mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1, *store)
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    with Servers(tmp_path) as servers:

        def start_mlflow():
            servers.start("mlflow", command, environment, tmp_path)
            servers.wait_for("mlflow", port, "/health")

        start_mlflow()
        assert f"MLflow at http://127.0.0.1:{port}" in temporec("run", "--data", "log.csv").ok().err
        with served(tmp_path) as version, started(tmp_path, "run", "--data", "newer.csv") as run:
            read_until(run, "] register")
            wait_until(lambda: len(DLDA.versions()) == 2, 60, 0.02)  # One model is in, and one is not.
            kill_tree(servers.pid_of("mlflow"))
            servers.stop("mlflow")
            read_until(run, "Failed")
            assert version() == 1
            start_mlflow()
            finish(run)
            wait_until(lambda: version() == 2, 30)
        assert [len(Registered("default", model).versions()) for model in ("dlda", "temporalmf")] == [2, 2]
        assert_registry_is_whole()
        assert_no_run_is_open()


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=192m", "tmpfs", disk], check=False).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_the_disk_fills_during_a_run(temporec, tmp_path, small_disk, mlflow_home, monkeypatch):
    monkeypatch.setenv("TEMPOREC_HOME", str(shutil.copytree(mlflow_home, small_disk / "home")))
    temporec("run", "--data", "log.csv").ok()
    lists = temporec("recommend", "--all").ok().out
    with started(tmp_path, "run", "--data", "newer.csv") as run:
        read_until(run, "] register")
        with pytest.raises(OSError, match="No space"):
            (small_disk / "filler").write_bytes(bytes(192 << 20))
        output = run.stdout.read()
        assert run.wait() == 1 and "Traceback" not in output
        assert "No space" in output or "disk is full" in output
    assert temporec("recommend", "--all").ok().out == lists
    (small_disk / "filler").unlink()
    temporec("run", "--data", "newer.csv").ok()
    assert temporec("recommend", "--all").ok().out != lists
    assert_registry_is_whole()
    assert_no_run_is_open()


def test_an_array_that_fills_the_disk_says_so(small_disk):
    with pytest.raises(OSError, match="No space"), (small_disk / "array").open("wb") as file:
        write_array(file, np.zeros(200 << 20, np.uint8))

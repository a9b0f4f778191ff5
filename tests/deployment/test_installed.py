"""The package outside the checkout, as a wheel and from a git URL."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline.orchestration.environment import BUNDLES
from tests.deployment.processes import finish, lay_out, started, up
from tests.faults import assert_registry_is_whole

pytestmark = pytest.mark.services
ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's sources in a repository of their own."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("pipeline", "dags", "expectations"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"],
    ):
        call("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def programs(repository, tmp_path_factory):
    """The programs of a new environment that holds the wheel, with no extra."""
    folder = tmp_path_factory.mktemp("installed")
    call(UV, "build", "--wheel", "--out-dir", folder, repository)
    call(sys.executable, "-m", "venv", folder / "venv")
    python, constraints = folder / "venv/bin/python", ROOT / "constraints.txt"
    call(
        UV,
        "pip",
        "install",
        "--compile-bytecode",
        "--python",
        python,
        "-c",
        constraints,
        *folder.glob("*.whl"),
    )
    return python.parent


def test_run_and_up_work_from_any_folder_and_leave_the_users_airflow_alone(
    programs, repository, tmp_path, home
):
    call(programs / "pip", "install", "--no-deps", "--force-reinstall", f"git+{repository.as_uri()}")
    (package,) = programs.parent.glob("lib/*/site-packages/pipeline")
    for compiled in (ROOT / "pipeline").rglob("*.nb[ic]"):  # Numba takes them if the source is the same.
        shutil.copy(compiled, package / compiled.relative_to(ROOT / "pipeline"))
    theirs = tmp_path / "their-airflow"
    theirs.mkdir()
    variables = {
        "command": programs / "temporec",
        "HOME": str(theirs),
        "AIRFLOW_HOME": str(theirs),
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{theirs}/airflow.db",
    }
    lay_out(tmp_path)
    with started(tmp_path, "run", "--data", "log.csv", **variables) as run:
        assert finish(run).count("promoted to champion") == 2
    with up(tmp_path, **variables) as api:
        assert {dag["dag_id"] for dag in api.get("/dags")["dags"]} == {
            "retrain",
            "tune",
            "study",
            "catalogue",
            "monitor",
        }
    assert [path.name for path in theirs.iterdir() if not path.name.startswith(".")] == []
    assert_registry_is_whole()


def test_a_teams_own_airflow_takes_the_bundle(programs, tmp_path, monkeypatch):
    lay_out(tmp_path, 'data = "log.csv"\n')
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/team.db")
    environment = os.environ | {
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps(BUNDLES),
        "TEMPOREC_CONFIG": str(tmp_path / "temporec.toml"),
    }
    assert json.dumps(BUNDLES) in (ROOT / "docs/deployment.md").read_text()
    for command in (["db", "migrate"], ["dags", "test", "retrain"]):
        call(programs / "airflow", *command, env=environment, cwd=tmp_path)
    assert_registry_is_whole()

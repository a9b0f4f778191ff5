import gc
import os
import shutil

import pytest
from hypothesis import settings

import pipeline.tracking  # noqa: F401  (turns MLflow's telemetry off)
from tests.commanding import WarmCommands

pytest_plugins = ["tests.services"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Tests never write to a team's servers, or to the user's own Airflow or home.
for variable in list(os.environ):
    if variable.startswith(("AIRFLOW", "TEMPOREC_", "MLFLOW_TRACKING_", "MLFLOW_REGISTRY_")):
        del os.environ[variable]

# As the command does. Walking the libraries' objects again and again is much of a short test.
gc.set_threshold(100_000)

# These go first, so that both processes end on short files. While one compiles the kernels for the first
# file, the other has the tests of reading, which need none.
FIRST = (
    "commands/test_champions",
    "deployment/test_schedule",
    "deployment/test_cluster",
    "deployment/test_faults",
    "data/",
    "posted/",
    "commands/",
    "deployment/",
    "test_docs",
    "studies/",
    "released/",
    "test_accuracy",
    "ranking/",
    "tracking/",
    "models/",
)


def pytest_collection_modifyitems(items):
    def place(item):
        return next(
            (at for at, name in enumerate(FIRST) if item.nodeid.startswith(f"tests/{name}")), len(FIRST)
        )

    items.sort(key=place)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test's own home, which does not exist until something uses it."""
    monkeypatch.setenv("TEMPOREC_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    from pipeline.tracking.client import client

    folder = tmp_path_factory.mktemp("empty") / "home"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEMPOREC_HOME", str(folder))
        client()
    return folder


@pytest.fixture
def mlflow_home(home, empty_store):
    """A home with an empty MLflow store, copied because making one takes seconds."""
    shutil.copytree(empty_store, home, dirs_exist_ok=True)
    return home


@pytest.fixture(scope="session")
def warm_commands():
    with WarmCommands() as commands:
        yield commands


@pytest.fixture
def temporec(warm_commands, mlflow_home, tmp_path):
    """Runs a command in `tmp_path`, with this test's home."""
    return lambda *arguments, **environment: warm_commands.run(tmp_path, arguments, environment)

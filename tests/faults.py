import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import unquote, urlparse

from pipeline.config.models import trained_models
from pipeline.tracking import location, runs
from pipeline.tracking.client import client
from pipeline.tracking.registry import Registered


def damage(version):
    """Flip one byte of a version in the home."""
    arrays = next(Path(unquote(urlparse(version.source).path)).rglob("compressed.npz"))
    content = bytearray(arrays.read_bytes())
    content[len(content) // 2] ^= 1
    arrays.write_bytes(content)
    return version


def wait_until(condition, seconds, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"nothing happened in {seconds} s"
        time.sleep(pause)
    return result


def all_runs(name="default"):
    return client().search_runs([runs.experiment_id(name)])


def parent_runs(name="default"):
    """Oldest first."""
    return [run for run in reversed(all_runs(name)) if runs.PARENT_TAG not in run.data.tags]


def assert_registry_is_whole(name="default"):
    """The champions answer, every version loads, and no run has two."""
    for registered in (Registered(name, model) for model in trained_models()):
        versions = registered.versions()
        assert len(versions) == len(client().search_model_versions(f"name = '{registered.title}'"))
        assert len({version.run_id for version in versions}) == len(versions)
        for version in (*versions, registered.find("champion")):
            assert len(registered.load(version).model.recommend(["anyone"])) == 10


def assert_no_run_is_open(name="default"):
    assert [run.info.run_name for run in all_runs(name) if run.info.status == "RUNNING"] == []


def delete_and_collect(run_ids):
    """Delete runs as MLflow's UI does, and then `mlflow gc`."""
    for run_id in run_ids:
        client().delete_run(run_id)
    uri = location.home_uri()
    command = [sys.executable, "-m", "mlflow", "gc", "--backend-store-uri", uri, "--tracking-uri", uri]
    collected = subprocess.run(command, capture_output=True, text=True, cwd=location.database_path().parent)
    assert all(f"{run_id} has been permanently deleted" in collected.stdout for run_id in run_ids), collected

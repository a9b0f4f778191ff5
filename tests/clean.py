"""Loads a stored version in a Python that has only the packages of the version's requirements.txt."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from packaging.requirements import Requirement

from pipeline.tracking import files, location
from pipeline.tracking.client import client

SCRIPT = """
import importlib.util, json, sys
import mlflow, pandas

assert importlib.util.find_spec("pipeline") is None
model = mlflow.pyfunc.load_model(sys.argv[1])
print(json.dumps(model.predict(pandas.DataFrame({"user": [sys.argv[2]]}))["item"].tolist()))
"""


def link_installed(requirement, site, seen):
    """In place of a download."""
    found = distribution(requirement.name)
    if (found.name, *requirement.extras) in seen:
        return
    seen.add((found.name, *requirement.extras))
    for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
        with suppress(FileExistsError):
            (site / top).symlink_to(found.locate_file(top))
    for needed in map(Requirement, found.requires or ()):
        if not needed.marker or any(needed.marker.evaluate({"extra": e}) for e in ("", *requirement.extras)):
            with suppress(PackageNotFoundError):
                link_installed(needed, site, seen)


def list_in_clean_python(registered, user, folder):
    """The champion's list. The process has no cloud keys, and knows only the tracking address."""
    (site := folder / "site-packages").mkdir(parents=True)
    stored, seen = (
        files.repository(client().get_model_version_by_alias(registered.title, "champion").source),
        set(),
    )
    for line in Path(stored.download_artifacts("requirements.txt", str(folder))).read_text().splitlines():
        link_installed(Requirement(line), site, seen)
    environment = {key: value for key, value in os.environ.items() if key.startswith("MLFLOW_")}
    environment |= {
        "PYTHONPATH": str(site),
        "HOME": str(folder),
        "NUMBA_OPT": "0",  # It compiles for one list.
        "MLFLOW_TRACKING_URI": location.tracking_uri(),
    }
    command = [sys.executable, "-S", "-c", SCRIPT, f"models:/{registered.title}@champion", user]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])

"""The model that the docs show, installed outside the checkout, and plug-ins that cannot be used."""

import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from pipeline import load_model
from pipeline.config.project import read_project, resolve
from pipeline.errors import InputError
from pipeline.steps.layers import layers
from pipeline.tracking.registry import Registered
from tests.clean import list_in_clean_python
from tests.commanding import QUICK_TOML, WarmCommands, ratings
from tests.faults import all_runs

PAGE = (Path(__file__).parents[2] / "docs/models.md").read_text()
EXAMPLE = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
RATER = """
from pipeline import ModelSettings
from pipeline.models.baselines import UserItemBiases

class Settings(ModelSettings):
    metric = "mae"
    prepare_task = "prepare"

class Rater(UserItemBiases):
    kind, settings_type = "rater", Settings
"""


def install(folder):
    """As a wheel, which needs no build backend and so no network."""
    point, group = re.search(r'`(together = .*?)` under `\[project.entry-points."(.*?)"\]`', PAGE).groups()
    info, wheel = "shop_models-1.dist-info", folder / "shop_models-1-py3-none-any.whl"
    files = {
        "shop_models.py": EXAMPLE,
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: shop-models\nVersion: 1\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[{group}]\n" + point.replace('"', ""),
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    options = ["--offline", "--no-cache", "--python", sys.executable, "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", "-q", *options, wheel], check=True)
    return folder / "site"


def served_and_loaded(user):
    import mlflow
    from fastapi.testclient import TestClient

    from pipeline.serving.app import create_app
    from pipeline.serving.champions import Champions
    from pipeline.tracking import location

    champions = Champions("default")
    champions.refresh()
    assert not champions.problems and "rater" in champions.loaded
    http = TestClient(create_app(champions), "http://127.0.0.1")
    served = http.post("/recommend", json={"users": [user], "model": "together"}).json()["results"]
    champions.loaded["together"].packaged.model.save("saved")
    mlflow.set_tracking_uri(location.home_uri())
    stored = mlflow.pyfunc.load_model("models:/default-together@champion")
    tables = (
        pd.DataFrame(served),
        load_model("saved").recommend([user]),
        stored.predict(pd.DataFrame({"user": [user]})),
    )
    return [table["item"].tolist() for table in tables]


def test_the_docs_model_is_run_tuned_and_served(temporec, project, home, monkeypatch):
    assert len(EXAMPLE.splitlines()) < 40
    extra = 'tune.trials = 3\ntogether.ranker.windows = 1\nplugins = ["rater:Rater"]\n'
    (project / "temporec.toml").write_text(QUICK_TOML + extra)
    (project / "rater.py").write_text(RATER)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(install(project))
        patch.syspath_prepend(project)
        with WarmCommands() as plugged:
            arguments = ["--data", "log.csv"]
            result = plugged.run(project, ["run", *arguments, "--set", "together.damping=0.4"]).ok()
            assert "] fit_together" in result.err and "Chosen together" in result.out
            assert "default-together version 1: promoted" in result.out
            assert re.search("default-rater version 1: promoted.*\n.*MAE", result.out)
            assert "Chosen together: the best of 3 trials" in plugged.run(project, ["tune"]).ok().err
            rows = plugged.run(project, ["models", "--json"]).json()
            lists = plugged.run(project, ["recommend", "--all", "--model", "together"]).table()
            ratings().drop(columns="rating").to_csv(project / "plays.csv", index=False)
            result = plugged.run(project, ["run", "--data", "plays.csv", "--name", "plays"]).ok()
            assert "rater was skipped: the log has no ratings" in result.out
            user = lists["user"][0]
            assert plugged.submit(served_and_loaded, user).result() == [lists["item"][:10].tolist()] * 3

    runs = {run.info.run_name.partition(" #")[0]: run.data for run in all_runs()}
    assert runs["together"].metrics["ndcg_at_10"] > runs["popularity"].metrics["ndcg_at_10"]
    trials = [runs[f"together-trial-{number}"] for number in range(3)]
    tried = [float(trial.params["together.damping"]) for trial in trials]
    assert tried[0] == 0.4 and len(set(tried)) == 3
    best = max(trials, key=lambda trial: trial.metrics["tuning/ndcg_at_10"])
    assert [row for row in rows if row["model"] == "together"][-1]["recipe"]["damping"] == float(
        best.params["together.damping"]
    )
    assert (home / "exports/default/together/version-1/_SUCCESS").exists()
    assert not (home / "exports/default/rater").exists() and "rater-trial-1" not in runs

    alone = list_in_clean_python(Registered("default", "together"), user, project / "clean")
    assert alone == lists["item"][:10].tolist()

    # Where the plug-in is missing, its models say so and the others still answer.
    (project / "temporec.toml").unlink()
    with pytest.raises(InputError, match=r"'together'.*install its package"):
        load_model(project / "saved")
    result = temporec("recommend", "--user", user, "--model", "together")
    assert result.code == 2 and "install its package" in result.err
    assert len(temporec("recommend", "--user", user).table()) == 10


@pytest.fixture
def named(project, monkeypatch):
    """Names the docs' model in the project file, with a change to its text."""

    def name(old="", new=""):
        module = f"plugin_{project.name}"
        (project / f"{module}.py").write_text(EXAMPLE.replace(old, new))
        (project / "temporec.toml").write_text(f"plugins = {json.dumps([f'{module}:Together'])}\n")
        monkeypatch.syspath_prepend(project)
        monkeypatch.chdir(project)

    return name


def test_the_project_file_names_a_plugin_and_a_trigger_cannot(named):
    named()
    assert resolve(read_project(), {"together.damping": "0.2"}).recipe("together")["damping"] == 0.2
    with pytest.raises(InputError, match=r"Did you mean 'together\.damping'"):
        resolve({}, {"damping": 1})
    with pytest.raises(InputError, match="Only the project file can set 'plugins'"):
        layers({"plugins": ["shop_models:Together"]})


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("import numpy", "import absent_library", "No module named 'absent_library'"),
        ("class Together(Model)", "class Together", "no subclass of pipeline.Model"),
        ('kind = "together"', "", "no kind"),
        ('"together"', '"dlda"', "taken by pipeline.models.dlda"),
        ('"together"', '"export"', "taken by a setting"),
        ('"together"', '"a-b"', "small letters"),
        ('{"damping"', '{"dampin"', "Did you mean 'damping'"),
        ("(0.1, 1.0)", "(0.1, 2.0)", "less than or equal to 1"),
        ("label =", "floor =", "floor must be one of"),
    ],
)
def test_a_plugin_that_cannot_be_used_is_named_with_the_cause(named, old, new, words):
    named(old, new)
    with pytest.raises(InputError, match=rf":Together', which .*temporec.toml names.*{words}"):
        read_project()


def test_the_command_line_and_the_settings_load_no_kernel():
    code = (
        "import sys; from pipeline.cli.main import build_parser;"
        "from pipeline.config.settings import Settings;"
        "build_parser(); Settings.parse({}); sys.exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

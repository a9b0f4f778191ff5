from pathlib import Path

import pandas as pd
import pytest

from pipeline.tracking import runs
from pipeline.tracking.client import client
from tests.searching import holders

FEW = [
    "--set",
    "study.systems=tuserknn,tagmf,socialmf",
    "--set",
    "study.trials=2",
    "--set",
    "study.cuts=1",
]


@pytest.fixture
def data(planted, tmp_path):
    frame = planted.log.to_frame()
    frame.assign(user="<b>" + frame["user"]).to_csv(tmp_path / "log.csv", index=False)
    return ["--data", "log.csv"]


def nested_runs():
    found = client().search_runs([runs.experiment_id("default")])
    assert {run.info.status for run in found} == {"FINISHED"}
    return [run for run in found if runs.PARENT_TAG in run.data.tags]


def test_a_study_resumes_and_ships_nothing(temporec, data, side, home, tmp_path):
    side["tags"].assign(user="<b>" + side["tags"]["user"]).to_csv(tmp_path / "tags.csv", index=False)
    first = temporec("study", "compare", *data, *FEW, "--output", "first").ok()
    assert "Not run: TagMF, rating: it needs a tags file: give --tags." in first.err
    assert [run.data.tags["reused"] for run in nested_runs()] == ["False"] * 6  # two trials and a test, twice

    second = temporec("study", "compare", *data, *FEW, "--tags", "tags.csv", "--output", "second").ok()
    assert sorted(run.data.tags["reused"] for run in nested_runs()) == ["False"] * 9 + ["True"] * 6
    before, after = (pd.read_csv(tmp_path / folder / "compare.csv") for folder in ("first", "second"))
    assert set(after["series"]) == {"TUserKNN", "TagMF"}
    assert after.loc[after["series"] == "TUserKNN", "value"].tolist() == before["value"].tolist()
    assert "second/compare.html" in second.out and "<img" in (tmp_path / "second/compare.html").read_text()
    assert not (home / "snapshots/default/accepted.json").exists()
    assert not client().search_registered_models()

    less = ["--set", "study.systems=tuserknn", "--set", "memory=1.501"]
    assert "fitted and tested on the newest" in temporec("study", "compare", *data, *FEW, *less).ok().err
    assert [run.data.tags["reused"] for run in nested_runs()].count("True") == 6
    assert not list(home.glob("work/*/*/scratch"))


def test_a_study_without_cells_keeps_ids_as_text_until_they_are_forgotten(temporec, data, home, tmp_path):
    result = temporec("study", "activity", *data, "--since", "2020-03-01", "--output", "out").ok()
    html = (tmp_path / "out/activity.html").read_text()
    assert "from 2020-03-0" in html and "This user has" in html and "b&gt;u" not in html and "<b>" not in html
    assert "A larger δ gives fewer sessions: holds." in result.out

    user = pd.read_csv(tmp_path / "out/activity-timeline.csv")["user"][0]
    assert "activity-timeline.csv" in {Path(path).name for path in holders(home, user[3:])}
    temporec("forget", "--user", user, "--yes").ok()
    assert holders(home, user[3:]) == []
    pages = [path.read_text() for path in home.rglob("*activity.html")]
    assert len(pages) == 2 and pages[0] == pages[1]  # One is in the store, and one in MLflow.
    assert "This user has" not in pages[0] and 'alt="One user' not in pages[0]
    assert 'alt="Sessions per user' in pages[0]

    cycles = pd.read_csv(tmp_path / "out/activity-life-cycles.csv")["user"]
    assert ('alt="Life cycles"' in pages[0]) == (user not in set(cycles))
    temporec("forget", "--user", cycles[0], "--yes").ok()
    assert not any('alt="Life cycles"' in path.read_text() for path in home.rglob("*activity.html"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--since", "last week"], "study.since"),
        (["--set", "study.systems=svd"], "'tuserknn'"),
        (["--output", "log.csv"], "another folder"),
        (["--trust", "absent.csv"], "absent.csv"),
    ],
)
def test_bad_options_are_refused_before_any_cell(temporec, data, arguments, cause):
    result = temporec("study", "compare", *data, *arguments)
    assert result.code == 2 and cause in result.err and "cells" not in result.err

"""Runs on a log that has grown a little, which keep the last backtest."""

import re

import numpy as np
import pytest

from pipeline.models.learned import to_arrays
from pipeline.steps.context import RunContext, Trigger
from pipeline.steps.intake import ingest
from pipeline.tracking.client import client
from pipeline.tracking.registry import Registered
from tests.commanding import ratings
from tests.faults import assert_registry_is_whole

DLDA = Registered("default", "dlda")


def same(one, other):
    one, other = to_arrays(one), to_arrays(other)
    return one.keys() == other.keys() and all(np.array_equal(one[key], other[key]) for key in one)


def test_only_the_models_that_ship_are_fitted_and_new_code_still_faces_what_was_measured(trained, project):
    for share, growth in ((0.92, "2.2%"), (0.94, "4.4%")):
        ratings(share).to_csv(project / "log.csv", index=False)
        result = trained(
            "run", "--data", "log.csv", "--items", "items.csv", "--set", "reuse_backtest=0.05"
        ).ok()
        assert re.findall(r"\] fit_dlda \((.*)\)", result.err) == ["whole"]
        assert f"has grown by {growth}" in result.out and result.out.count("promoted to champion") == 2
    assert_registry_is_whole()
    first, kept = (DLDA.find(number) for number in ("1", "3"))
    before, after = (DLDA.load(version).model for version in (first, kept))
    assert kept.metrics == first.metrics and len(after.log) == len(ratings(0.94))
    assert same(after.ranker.ranking.rerankers.next, before.ranker.ranking.rerankers.next)
    assert after.facts["candidate_recall"] == before.facts["candidate_recall"]
    assert after.facts["sessions"] > before.facts["sessions"]

    # Code that does the same must measure the same, which it does only on the first run's cuts.
    kept.origin.conditions.code = "other"
    client().set_model_version_tag("default-dlda", "3", "temporec.origin", kept.origin.model_dump_json())
    result = trained("run").ok()
    assert "version 3's cuts too" in result.err and "has grown" not in result.out
    anew = DLDA.champion()
    assert anew.number == 4 and "changed code shows no significant loss" in anew.reason
    assert anew.metrics != first.metrics and same(DLDA.load(anew).model.model.learned, after.model.learned)


@pytest.fixture
def is_reused(trained, project, monkeypatch):
    monkeypatch.chdir(project)

    def planned(log, dag="retrain", **changes):
        log.to_csv("log.csv", index=False)
        changes = {"data": "log.csv", "items": "items.csv", "reuse_backtest": 0.05} | changes
        return bool(
            RunContext(ingest(Trigger(dag, "a", "20240101-030000", changes, False, "me"))).plan.reused
        )

    return planned


def test_by_default_only_a_large_log_keeps_its_backtest(is_reused, monkeypatch):
    assert not is_reused(ratings(0.91), reuse_backtest=None)
    monkeypatch.setattr("pipeline.steps.reuse._MANY_EVENTS", 8000)
    assert is_reused(ratings(0.92), reuse_backtest=None)
    assert not is_reused(ratings(0.95), reuse_backtest=None) and not is_reused(
        ratings(0.92), reuse_backtest=0
    )


def test_anything_but_a_few_later_events_is_tested_anew(is_reused, project, home):
    log = ratings(0.92)
    assert is_reused(log) and is_reused(ratings(0.9)) and is_reused(ratings(), reuse_backtest=0.2)
    assert not is_reused(ratings(0.95)) and not is_reused(ratings(0.89))
    assert not is_reused(log.drop(5)) and not is_reused(log.assign(rating=6 - log["rating"]))
    assert not is_reused(log, "tune")
    (project / "other.csv").write_text((project / "items.csv").read_text().replace("Film", "Book"))
    for change in (
        {"seed": 1},
        {"dlda.topics": 9},
        {"exclude_seen": False},
        {"evaluation.window": 0.1},
        {"rules.variety": 0.5},
        {"items": "other.csv"},
    ):
        assert not is_reused(log, **change), change
    min(home.glob("work/default/*/backtest.json")).with_name("biases").joinpath("cut-1.json").unlink()
    assert not is_reused(ratings(0.91))

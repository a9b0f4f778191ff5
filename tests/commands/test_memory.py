"""Runs whose `memory` has room for only the newest part of the log."""

import gc
import weakref

import pandas as pd

from pipeline.config.memory import FIXED_GB
from pipeline.data.window import EARLIER_BYTES, EVENT_BYTES, ITEM_BYTES, USER_BYTES
from pipeline.steps.context import RunContext
from pipeline.steps.exporting import export, mark_complete
from pipeline.tracking.client import client
from pipeline.tracking.registry import Registered
from tests.commanding import ratings
from tests.searching import holders

DLDA = Registered("default", "dlda")
MEMORY = FIXED_GB + (5000 * EVENT_BYTES + 3100 * EARLIER_BYTES + 300 * USER_BYTES + 200 * ITEM_BYTES) / 1e9


def test_a_run_fits_on_the_newest_events_and_answers_for_all(temporec, project, home):
    log = ratings()
    log.loc[:400:20, "user"] = "left-early"
    log.head(8100).to_csv(project / "log.csv", index=False)
    run = ["run", "--data", "log.csv", "--set", f"memory={MEMORY}", "--set", "exclude_seen=true"]
    out = temporec(*run).ok().out
    first = DLDA.champion()
    fitted = DLDA.load(first).model.log
    assert 5000 <= len(fitted) < 6000 and "left-early" not in fitted.users
    assert f"newest {len(fitted):,} events" in out and f"The {8100 - len(fitted):,} before them" in out

    exported = pd.read_parquet(home / "exports/default/dlda/version-1")
    assert set(exported["user"]) == set(log.head(8100)["user"])
    assert exported[["user", "item"]].merge(log.head(8100)).empty
    assert set(temporec("recommend", "--user", "left-early").table()["source"]) == {"model"}

    # The window moves on, and changed code is still tested on the events that the champion was.
    first.origin.conditions.code = "other"
    client().set_model_version_tag("default-dlda", "1", "temporec.origin", first.origin.model_dump_json())
    log.to_csv(project / "log.csv", index=False)
    assert "version 1's cuts too" in temporec(*run).ok().err
    assert "changed code shows no significant loss" in DLDA.champion().reason
    assert DLDA.champion().origin.conditions.window_start > first.origin.conditions.window_start

    assert holders(home, "left-early")
    temporec("forget", "--user", "left-early", "--yes").ok()
    assert not holders(home, "left-early")


def test_an_export_loads_each_model_once_and_never_holds_two(temporec, home, monkeypatch):
    settings = ["--set", f"memory={MEMORY}", "--set", "export.shard_users=100"]
    temporec("run", "--data", "log.csv", *settings).ok()
    load, held, held_at_loads = Registered.load, weakref.WeakSet(), []

    def watched(*arguments, **options):
        held_at_loads.append(len(held))
        packaged = load(*arguments, **options)
        held.add(packaged.model.ranker)
        return packaged

    monkeypatch.setattr(Registered, "load", watched)
    (plan,) = home.glob("work/default/*/plan.json")
    run = RunContext(str(plan.parent.relative_to(home)))
    gc.disable()
    try:
        for model in ("dlda", "temporalmf"):
            for shard in range(3):
                export(run, {"model": model, "version": 1, "shard": shard})
    finally:
        gc.enable()
        mark_complete("default", "temporalmf", 1)
    assert held_at_loads == [0, 0]


def test_memory_that_holds_no_event_is_refused(temporec):
    refusal = temporec("run", "--data", "log.csv", "--set", "memory=1")
    assert refusal.code and f"greater than {FIXED_GB}" in refusal.err

"""Runs on posted events, night after night, with a prune in between."""

from contextlib import closing

import pandas as pd
import pytest

from pipeline.data.events import as_events
from pipeline.data.posted.store import EventStore
from pipeline.errors import NothingToDo
from pipeline.steps import snapshots
from pipeline.steps.context import RunContext, Trigger
from pipeline.steps.intake import ingest
from pipeline.tracking.registry import Registered
from tests.commanding import ratings


def post(frame):
    with closing(EventStore("default")) as store:
        store.append(as_events(frame))


def left_to_replay():
    with closing(EventStore("default")) as store:
        return sum(len(page.rows) for page in store.pages())


def test_a_scheduled_run_waits_for_the_first_event(mlflow_home, project, monkeypatch):
    (project / "temporec.toml").write_text('data = "events:posted"\nschedule = "0 3 * * *"')
    monkeypatch.chdir(project)
    night = Trigger("retrain", "scheduled", "20240101-030000", {}, unattended=True, owner="scheduler")
    with pytest.raises(NothingToDo, match="No event has been posted"):
        ingest(night)
    post(ratings())
    assert len(RunContext(ingest(night)).log) == len(ratings())


def test_a_prune_drops_what_every_kept_version_has_and_the_next_run_loses_nothing(trained, project):
    whole, first = ratings(), len(ratings(0.9))
    post(whole[first - 300 : first + 200])  # The champion's file has 300 of these.
    assert "300 posted events" in trained("prune").ok().out and left_to_replay() == 500
    trained("prune", "--yes").ok()
    assert left_to_replay() == 200

    # The history now ends where the posted events begin, so only the pruned ones fill the gap.
    whole[: first - 300].to_csv(project / "history.csv", index=False)
    post(whole[first + 200 :])
    trained("run", "--data", "events:posted", "--history", "history.csv").ok()
    pd.testing.assert_frame_equal(snapshots.last_accepted("default").whole().to_frame(), whole)
    assert Registered("default", "dlda").champion().origin.posted.position == len(whole) - first + 300
    assert snapshots.accepted("default").source["history"] == str(project / "history.csv")

    # A rollback to version 1 would replay them.
    assert "posted events" not in trained("prune", "--keep", "1", "--yes").ok().out
    assert left_to_replay() == len(whole) - first

"""Ratings that do not fit their log, from the post to the next run."""

from contextlib import closing

from pipeline.data.events import as_events
from pipeline.data.generator import generate
from pipeline.data.posted.store import EventStore
from pipeline.steps import snapshots
from pipeline.steps.context import RunContext, Trigger
from pipeline.steps.intake import ingest, validate
from pipeline.tracking.promotion import promote
from pipeline.tracking.registry import Registered
from tests.posting import later_events


def test_a_server_refuses_a_rating_far_off_the_champions_scale(add_version, serve, small_models):
    add_version(), promote(Registered("shop", "dlda"), "1")
    http, champions = serve()
    good, other = later_events(small_models["dlda"][0].log, count=2)
    refusal = http.post("/events", json={"events": [good, other | {"rating": 50}]})
    assert refusal.status_code == 422 and "events.1.rating: 50 is off the scale" in refusal.json()["detail"]
    assert champions.feed.store.head().position == 0


def test_stored_ratings_do_not_stop_the_runs_of_a_log_without_any(mlflow_home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = generate(60, 50, 1200, seed=0).log
    for day, events in enumerate([log.to_frame().drop(columns="rating"), later_events(log, count=100)], 1):
        with closing(EventStore("default")) as store:
            store.append(as_events(events))
        changes = {"data": "events:posted"}
        trigger = Trigger("retrain", f"day {day}", f"2024010{day}-030000", changes, False, owner="test")
        validate(RunContext(ingest(trigger)))
        accepted = snapshots.last_accepted("default").whole()
        assert len(accepted) == len(log) and accepted.rating is None

"""Posted events cannot be edited, so no fault in them may leave later runs without a way on."""

import re
from contextlib import closing
from dataclasses import replace

import pandas as pd
import pytest

from pipeline.config.settings import POSTED, Settings
from pipeline.data.events import as_events
from pipeline.data.generator import generate
from pipeline.data.log import Vocabulary
from pipeline.data.parts import PartedLog
from pipeline.data.posted.source import MISPLACED, read_data
from pipeline.data.posted.store import EventStore
from pipeline.data.validation import validate

FRAME = generate(200, 100, 4000, seed=0).log.to_frame()
FRAME["rating"] = FRAME["rating"].round().clip(1, 5)
OLD, NIGHT = FRAME[:3600], FRAME[3600:]


def post(events):
    with closing(EventStore("default")) as store:
        store.append(as_events(events) if isinstance(events, pd.DataFrame) else events)


@pytest.fixture(params=["history", "store"])
def run(request, tmp_path):
    """Return a function that reads and validates the source, of which `OLD` was accepted before."""
    source = {"data": POSTED}
    if request.param == "history":
        source["history"] = str(tmp_path / "history.csv")
        OLD.rename(columns={"timestamp": "order_date"}).to_csv(source["history"], index=False)
    else:
        post(OLD)
    accepted = [read_data(Settings.parse(source)).log]

    def run(**changes):
        settings = Settings.parse(source | changes)
        reading = read_data(settings, previous=PartedLog.of(accepted[-1]))
        validation = validate(reading.facts, reading.log, settings, accepted[-1])
        accepted.extend([reading.log] * validation.passed)
        return reading, validation

    return run


def test_swapped_posts_stay_aside_until_they_are_accepted(run):
    post(NIGHT)
    post(NIGHT[:50].assign(user=NIGHT["item"], item=NIGHT["user"]))
    for _ in range(2):
        reading, validation = run()
        assert validation.passed and len(reading.log) == len(FRAME)
        assert reading.facts.reasons == {MISPLACED: 50}
    for changes in ({"accept_data_change": True}, {}):
        reading, validation = run(**changes)
        assert validation.passed and len(reading.log) == len(FRAME) + 50


def test_ratings_in_a_narrow_range_are_kept_with_a_warning(run):
    post(NIGHT.assign(rating=5))
    reading, validation = run()
    assert validation.passed and len(reading.log) == len(FRAME)
    assert "keep to a narrow range" in " ".join(validation.warnings)


def test_a_stopped_run_gives_the_setting_that_leaves_the_faulty_posts_out(run):
    post(NIGHT[:200].assign(item="sku:" + NIGHT["item"]))
    _, validation = run()
    assert not validation.passed and "Mend the rows" not in validation.message
    post(NIGHT[200:])
    reading, validation = run(posted_where=re.search('posted_where = "(.*?)"', validation.message)[1])
    assert validation.passed and len(reading.log) == len(FRAME) - 200


@pytest.mark.parametrize(("item", "changes"), [("NULL", {}), ("nothing", {"no_item_ids": "nothing"})])
def test_a_stored_id_that_stands_for_no_item_is_left_out(run, item, changes):
    # Release 0.2.0 took NULL from a client.
    post(replace(as_events(NIGHT.assign(item="any")), items=Vocabulary([item])))
    reading, validation = run(**changes)
    assert validation.passed and item not in reading.log.items
    assert reading.counts["no_item"] == len(NIGHT) and not reading.counts["rejected"]

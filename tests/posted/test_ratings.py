"""No posted rating stops a run: a server refuses it, or the run sets it aside."""

from contextlib import closing
from dataclasses import replace

import pandas as pd
import pytest

from pipeline.config.settings import POSTED, Settings
from pipeline.data.events import as_events
from pipeline.data.generator import generate
from pipeline.data.log import SECOND
from pipeline.data.parts import PartedLog
from pipeline.data.posted.ratings import require_fitting_ratings
from pipeline.data.posted.source import read_data
from pipeline.data.posted.store import EventStore
from pipeline.data.validation import validate
from pipeline.errors import InputError

_LOG = generate(60, 50, 1200, seed=0).log
RATED = replace(_LOG, rating=_LOG.rating.round().clip(1, 5), declared_scale=None)
UNRATED = replace(RATED, rating=None)


def post(events):
    with closing(EventStore("default")) as store:
        store.append(as_events(events))


def later(ratings, after=0):
    start = int(RATED.time[-1]) // SECOND + after
    return [
        {"user": RATED.users.ids[n % 60], "item": f"new-{n % 7}", "rating": rating, "timestamp": start + n}
        for n, rating in enumerate(ratings, 1)
    ]


@pytest.fixture(params=["history", "store"])
def begin(request, tmp_path):
    """Makes a log the start of the source, and returns a function that reads and validates the source."""

    def begin(log):
        source = {"data": POSTED}
        if request.param == "history":
            source["history"] = str(tmp_path / "history.csv")
            log.to_frame().to_csv(source["history"], index=False)
        else:
            post(log.to_frame())

        def run(previous, **changes):
            settings = Settings.parse(source | changes)
            reading = read_data(settings, previous=previous and PartedLog.of(previous))
            validation = validate(reading.facts, reading.log, settings, previous)
            assert validation.passed, validation.message
            return reading

        return run

    return begin


@pytest.mark.parametrize(
    ("log", "bad", "previous", "settings", "why"),
    [
        (UNRATED, [4], UNRATED, {}, "the log has none"),
        (UNRATED, [4], None, {}, "the log has none"),
        (UNRATED, [4], UNRATED, {"accept_data_change": True}, "the log has none"),
        (UNRATED, [4, 2] * 100, UNRATED, {"rating_scale": "1,5"}, "the log has none"),
        (RATED, [50], RATED, {}, "off the scale"),
        (RATED, [50, -1e308, 1e308], None, {}, "off the scale"),
        (RATED, [6], RATED, {"rating_scale": "1,5"}, "off the scale"),
        (RATED, [60, 80, 100] * 200, RATED, {}, "off the scale"),
        (RATED, [6, 7] * 20, RATED, {}, "off the scale"),
    ],
)
def test_a_run_sets_aside_ratings_that_do_not_fit_and_says_so(begin, log, bad, previous, settings, why):
    run, good = begin(log), later([None if log.rating is None else 3] * 5, after=1000)
    post(later(bad) + good)
    reading = run(previous, **settings)
    expected = as_events(pd.concat([log.to_frame(), as_events(good).to_frame()]))
    pd.testing.assert_frame_equal(reading.log.to_frame(), expected.to_frame())
    assert list(reading.facts.reasons.values()) == [len(bad)] == [len(reading.rejects)]
    assert any(f"{why}: {len(bad)}." in line for line in reading.summary())
    assert run(reading.log, **settings).log.digest() == reading.log.digest()


def test_a_rating_just_past_those_seen_so_far_is_kept(begin):
    run = begin(RATED)
    post(later([0.5, 50, 4]))
    assert run(RATED).log.scale == (0.5, 5)


def test_what_was_set_aside_counts_once_the_change_is_declared(begin):
    run = begin(UNRATED)
    post(later([1, 2, 3, 4, 5] * 10))
    rated = run(UNRATED, accept_data_change=True).log
    post(later([8, 10] * 20, after=1000))
    assert len(rated.rated()) == len(run(rated).log.rated()) == 50
    assert len(run(rated, rating_scale="1,10").log.rated()) == 90


def test_placeholder_times_that_a_server_took_are_set_aside(begin):
    run, old = begin(RATED), as_events(later([3]))
    with closing(EventStore("default")) as store:
        for second in range(40):
            store.append(replace(old, time=old.time * 0 + second * SECOND))
    assert run(RATED).facts.reasons == {"the timestamp is a placeholder": 40}


@pytest.mark.parametrize(
    ("known", "declared", "rating", "refusal"),
    [
        (UNRATED, None, 4, "no ratings"),
        (RATED, None, 50, "50 is off the scale, 1 to 5"),
        (RATED, None, -50, "-50 is off the scale, 1 to 5"),
        (replace(RATED, declared_scale=(1, 5)), None, 6, "6 is off the scale"),
        (None, (1, 5), 6, "6 is off the scale"),
    ],
)
def test_a_server_refuses_a_rating_that_it_knows_not_to_fit(known, declared, rating, refusal):
    with pytest.raises(InputError, match=rf"events\.1\.rating: .*{refusal}"):
        require_fitting_ratings([None, rating], known, declared)
    require_fitting_ratings([None, rating], known, (-100, 100))
    require_fitting_ratings([None, rating], None)
    require_fitting_ratings([None, 0.5], RATED)

"""Validation part by part, held to that of the same log in one piece."""

import json
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import pytest

from pipeline.config.reading import DataSettings
from pipeline.data.log import DAY
from pipeline.data.reading import read_log, read_source
from pipeline.data.validation import outline, validate
from pipeline.online.impressions import impressions_in
from tests.data.test_validation import HOUR, YEAR, changed, events
from tests.parted import in_parts

LOG = events(size=2000).assign(
    user=lambda log: "u" + log["user"].astype(str), item=lambda log: "item-" + log["item"].astype(str)
)
OLD, NEW = LOG[:1600], slice(1600, None)
SPAN = 8 * DAY
# Each log follows OLD, and fails this check.
CASES = {
    "grown": (LOG, None),
    "only the last weeks": (LOG[900:], None),
    "overwritten": (pd.concat([LOG[300:], LOG[5:300].assign(timestamp=LOG["timestamp"].max())]), None),
    "with impressions": (LOG.assign(event=np.where(LOG.index % 3, "click", "impression")), None),
    "with a gap": (LOG.drop(range(500, 900)), "continues the last log"),
    "cut short": (LOG[:1200], "ends no earlier"),
    "swapped": (changed(NEW, "user", LOG["item"][NEW].to_numpy(), LOG), "new events keep their columns"),
    "other users": (
        changed(NEW, "user", "x-" + LOG["user"][NEW], LOG),
        "new events keep the form of user ids",
    ),
    "another scale": (changed(NEW, "rating", 6.5, LOG), "keeps its rating scale"),
    "off the scale": (changed([7, 1111], "rating", 99.0, LOG), "ratings on the scale"),
    "placeholders": (changed(slice(200), "timestamp", 0, LOG), "times are not placeholders"),
    "in the future": (
        changed(slice(1900, None), "timestamp", 1_600_000_000 + 90 * YEAR, LOG),
        "no times in the future",
    ),
}


def validated(frame, previous=None, cut=lambda log: log, **settings):
    parsed = DataSettings.parse(settings)
    reading, impressions = read_source(frame, parsed), partial(impressions_in, weights={})
    before = None if previous is None else cut(read_log(previous))
    return validate(reading.facts, cut(reading.log), parsed, before, impressions=impressions)


def failed(validation):
    return {check.name: check for check in validation.checks if not check.passed}


@pytest.mark.parametrize("case", CASES)
def test_parts_get_the_verdicts_of_the_whole_log(case, monkeypatch):
    frame, fault = CASES[case]
    whole, parted = validated(frame, OLD), validated(frame, OLD, partial(in_parts, span=SPAN))
    assert parted.checks == whole.checks and parted.drift == pytest.approx(whole.drift)
    assert fault in failed(whole) if fault else whole.passed

    monkeypatch.setattr(outline, "SAMPLE_EVENTS", 700)
    sampled = validated(frame, OLD, partial(in_parts, span=SPAN))
    assert failed(sampled).keys() == failed(whole).keys()
    for name in {"new_events", "events_ratio", "new_user_share", "activity_ratio"} & whole.drift.keys():
        assert sampled.drift[name] == pytest.approx(whole.drift[name])


def test_the_share_of_lost_events_is_estimated_when_very_many_are_lost(monkeypatch):
    def held(validation):
        return float(failed(validation)["continues the last log"].message.split("holds ")[1].split("%")[0])

    frame = LOG.drop(range(200, 1400))
    exact = held(validated(frame, OLD))
    monkeypatch.setattr(outline, "SAMPLE_EVENTS", 700)
    assert held(validated(frame, OLD, partial(in_parts, span=SPAN))) == pytest.approx(exact, abs=6)


def test_a_part_that_both_logs_have_is_read_once(monkeypatch):
    monkeypatch.setattr(outline, "SAMPLE_EVENTS", 300)
    loads = []
    assert validated(LOG, OLD, partial(in_parts, span=SPAN, loads=loads)).passed
    times = Counter(loads)
    assert [times[first] for first in sorted(times)[1:4]] == [1, 1, 1]


def test_own_suites_count_the_rows_of_every_part(tmp_path, monkeypatch):
    def expect(kind, **given):
        return {"type": f"expect_{kind}", "kwargs": given, "meta": {"name": f"{kind} {given}"}}

    expectations = [
        expect("column_values_to_match_regex", column="item", regex="^item"),
        expect("column_values_to_match_regex", column="item", regex="^item", mostly=0.99),
        expect("column_values_to_not_be_null", column="rating", mostly=0.9),
        expect("column_values_to_not_be_null", column="rating", mostly=0.7),
        expect("table_row_count_to_be_between", min_value=2001),
        expect("table_row_count_to_equal", value=2000),
        expect("column_mean_to_be_between", column="rating", min_value=2.5, max_value=3.5),
        expect("column_values_to_not_be_null", column="colour"),
    ]
    (suite := tmp_path / "own.json").write_text(json.dumps({"expectations": expectations}))
    frame = changed(slice(500), "rating", None, changed([*range(1000, 1015), 1900], "item", "odd", LOG))
    frame = frame.assign(timestamp=frame["timestamp"] + HOUR, event="click")
    whole = validated(frame, suites=[str(suite)]).checks[-8:]
    assert [check.passed for check in whole] == [False, True, False, True, False, True, True, False]
    monkeypatch.setattr(outline, "SAMPLE_EVENTS", 300)
    assert validated(frame, cut=partial(in_parts, span=SPAN), suites=[str(suite)]).checks[-8:] == whole

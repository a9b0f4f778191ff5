import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pipeline.config.reading import DataSettings
from pipeline.data.catalogue import Catalogue
from pipeline.data.reading import read_log, read_source
from pipeline.data.validation import Validation, validate
from pipeline.errors import InputError
from pipeline.reports.validation import validation_page
from pipeline.shipped import shipped

T, HOUR, YEAR = 1_600_000_000, 3600, 365 * 86_400
SCRIPT = "<script>alert(1)</script>"


def events(seed=0, size=1000):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "user": rng.integers(1, 80, size),
            "item": rng.integers(1, 300, size),
            "rating": rng.integers(1, 6, size).astype(float),
            "timestamp": T + HOUR * np.arange(size),
        }
    )


LOG = events()


def changed(rows, column, value, frame=LOG):
    frame = frame.astype({column: object})
    frame.loc[frame.index[rows], column] = value
    return frame


def swapped(one, other, frame=LOG):
    return frame.rename(columns={one: other, other: one})


def check(frame, previous=None, **settings):
    parsed = DataSettings.parse(settings)
    reading = read_source(frame, parsed)
    return validate(reading.facts, reading.log, parsed, None if previous is None else read_log(previous))


def failures(validation):
    return {check.name for check in validation.checks if not check.passed or check.waived}


GOOD = {
    "a few hundred events": (LOG[:200], None),
    "no ratings": (LOG.drop(columns="rating"), None),
    "likes and rare dislikes": (changed(slice(9), "rating", -1, LOG.assign(rating=1)), None),
    "fives and a rare one": (changed([3], "rating", 1, LOG.assign(rating=5)), None),
    "percent ratings": (LOG.assign(rating=np.arange(1000) % 101), None),
    "many guests": (changed(slice(400), "user", None), None),
    "a stray in the future": (changed([5], "timestamp", T + 100 * YEAR), LOG),
    "a stray in the past": (changed([5], "timestamp", 0), LOG),
    "the same log": (LOG, LOG),
    "a longer log": (LOG, LOG[:600]),
    "a sliding window": (LOG[400:], LOG[:600]),
    "a sliding window with an old stray": (changed([0], "timestamp", T - 9 * YEAR, LOG[400:]), LOG[:600]),
    "a late stray, since mended": (LOG, changed([5], "timestamp", T + 3 * YEAR, LOG[:600])),
    "ratings overwritten": (LOG.assign(timestamp=LOG["timestamp"] + YEAR * (LOG.index % 5 == 0)), LOG),
    "a user erased": (LOG[LOG["user"] != LOG["user"].iloc[-1]], LOG),
    "a rare new extreme": (changed([900, 950], "rating", 0.5), LOG[:600]),
}
BAD = {
    "few bad rows": (changed(slice(11), "rating", "x"), None),
    "enough events": (LOG[:30], None),
    "enough users": (LOG.assign(user=1), None),
    "enough items": (LOG.assign(item=1), None),
    "users come back": (LOG.assign(user=LOG.index), None),
    "times differ": (LOG.assign(timestamp=T), None),
    "no times in the future": (changed(slice(50), "timestamp", T + 100 * YEAR), None),
    "times are not placeholders": (changed(slice(50), "timestamp", 0), None),
    "times look like times": (swapped("item", "timestamp"), None),
    "ratings on the scale": (changed([1, 2, 3], "rating", 10), None),
    "ratings look like ratings": (swapped("rating", "timestamp"), None),
    "items look like ids": (swapped("rating", "item"), None),
    "users look like ids": (swapped("rating", "user"), None),
    "no user stands for many": (changed(slice(300), "user", "till"), None),
    "no user dominates an item": (changed(slice(40), "user", 1, changed(slice(40), "item", 1)), None),
    "times belong to events": (
        LOG.assign(timestamp=T + HOUR * LOG["item"], rating=None, user=LOG.index % 97),
        None,
    ),
    "ratings differ": (LOG.assign(rating=1), None),
    "continues the last log": (events(seed=1), LOG),
    "continues the last log: cut off by user": (LOG[LOG["user"] < 70], LOG),
    "continues the last log: swapped": (swapped("user", "item"), LOG),
    "continues the last log: no overlap": (LOG[600:], LOG[:600]),
    "ends no earlier": (LOG[:990], LOG),
    "ends no earlier: with a far stray": (changed([5], "timestamp", T + 3 * YEAR, LOG[:990]), LOG),
    "ends no earlier: with a near stray": (changed([5], "timestamp", T + 1001 * HOUR, LOG[:990]), LOG),
    "keeps its size": (LOG[-60:], LOG),
    "keeps its ratings": (LOG.drop(columns="rating"), LOG),
    "keeps its rating scale: doubled": (LOG.assign(rating=LOG["rating"] * 2), LOG),
    "keeps its rating scale: halved": (LOG.assign(rating=LOG["rating"] / 2), LOG),
    "keeps its rating scale: new events": (
        LOG.assign(rating=LOG["rating"] * (1 + (LOG.index >= 960))),
        LOG[:960],
    ),
}


@pytest.mark.parametrize("case", GOOD)
def test_a_sound_log_passes(case):
    validation = check(*GOOD[case])
    assert not failures(validation), validation.message


@pytest.mark.parametrize("case", BAD)
def test_each_fault_is_caught(case):
    validation = check(*BAD[case])
    assert case.partition(":")[0] in failures(validation)
    assert not re.search(r"[{}]|None", validation.message)


ITEMS = Catalogue.of(IDS := LOG["item"].astype("str").unique(), {"price": ["2.5"] * len(IDS)})
BAD_CATALOGUES = {
    "some item is available": Catalogue.of(IDS, {"available": ["0"] * len(IDS)}),
    "the catalogue has the log's items": Catalogue.of(IDS[:3], {}),
    "the catalogue continues the last": Catalogue.of(IDS[:3], {}),
    "prices are numbers": Catalogue.of(IDS, {"price": ["on request"] * len(IDS)}),
}


@pytest.mark.parametrize("case", [None, *BAD_CATALOGUES])
def test_each_fault_of_a_catalogue_is_caught(case):
    reading, catalogue = read_source(LOG, DataSettings()), BAD_CATALOGUES.get(case, ITEMS)
    log = replace(reading.log, catalogue=catalogue)
    found = failures(validate(reading.facts, log, DataSettings(), None, (catalogue, ITEMS)))
    assert case in found if case else not found


def test_every_shipped_check_has_a_fault_above():
    suites = [json.loads(path.read_text()) for path in shipped("expectations").glob("*.json")]
    suites = [suite for suite in suites if suite["name"] != "new_events"]  # See test_new_events.py.
    names = {one["meta"]["name"] for suite in suites for one in suite["expectations"]}
    names.remove("posted ratings use the scale")  # See test_faulty_posts.py.
    assert names == {case.partition(":")[0] for case in BAD} | set(BAD_CATALOGUES)


def test_a_failure_names_check_column_rows_and_cures_that_work():
    frame = changed([7], "rating", 99)
    validation = check(frame)
    assert re.search(
        r"(?s)'ratings on the scale' on column 'rating'.*rating_scale.*'99.0'", validation.message
    )
    assert Validation.model_validate_json(validation.model_dump_json()) == validation
    assert not check(frame, rating_scale="1,5").passed
    assert check(frame, rating_scale="1,5", off_scale="reject").passed
    assert check(frame, rating_scale="1,100").passed


def test_an_intended_change_goes_through_but_bad_data_does_not():
    assert re.search(r"--name.*--accept-data-change", check(events(seed=1), LOG).message)
    accepted = check(events(seed=1), LOG, accept_data_change=True)
    assert accepted.passed and "unrelated" in accepted.warnings[0]
    assert not check(LOG[:30], LOG, accept_data_change=True).passed
    assert check(LOG.assign(rating=LOG["rating"] * 2), LOG, rating_scale="1,10").passed


def test_drift():
    earlier = LOG[:500].assign(rating=np.tile([2, 4], 250))
    later = LOG[500:].assign(rating=4, user=999, timestamp=T + 499 * HOUR + np.arange(1, 501) * HOUR // 2)
    drift = check(pd.concat([earlier, later]), earlier).drift
    expected = {
        "new_events": 500,
        "activity_ratio": 2,
        "rating_mean_change": 1,
        "rating_ks_distance": 0.5,
        "new_user_share": 1 / (earlier["user"].nunique() + 1),
    }
    assert {name: drift[name] for name in expected} == pytest.approx(expected, rel=0.01)


def suite(write, *expectations):
    listed = [{"type": f"expect_{kind}", "kwargs": kwargs, **more} for kind, kwargs, more in expectations]
    return write(json.dumps({"name": "own", "expectations": listed}), "suites/own.json")


def test_own_suites_run(write):
    path = suite(
        write,
        ("column_values_to_match_regex", {"column": "item", "regex": r"^\d+$"}, {}),
        ("column_mean_to_be_between", {"column": "rating", "min_value": 4}, {"severity": "warning"}),
        ("column_values_to_be_between", {"column": "timestamp", "min_value": "2020-01-01T00:00:00Z"}, {}),
        ("table_row_count_to_be_between", {"min_value": 10}, {"meta": None}),
    )
    passed = check(LOG, suites=str(path.parent))
    assert passed.passed, passed.message
    assert len(passed.warnings) == 1
    assert "item='x'" in check(changed([3], "item", "x"), suites=[str(path)]).message
    missing = suite(write, ("column_values_to_not_be_null", {"column": "price"}, {"severity": "warning"}))
    assert "price" in check(LOG, suites=str(missing)).message


@pytest.mark.parametrize(
    ("expectation", "cause"),
    [
        (
            ("column_values_to_be_betwen", {"column": "rating"}, {}),
            "unknown.*expect_column_values_to_be_between",
        ),
        (("column_values_to_be_between", {"column": "rating", "least": 1}, {}), "least"),
        (("table_row_count_to_equal", {"value": {"$PARAMETER": "nothing"}}, {}), "nothing"),
        (("table_row_count_to_equal", {"value": 1}, {"severity": "fatal"}), "severity"),
    ],
)
def test_a_mistake_in_a_suite_is_an_error(expectation, cause, write):
    with pytest.raises(InputError, match=cause):
        check(LOG, suites=str(suite(write, expectation)))


def test_a_missing_or_broken_suite_is_an_error(write, tmp_path):
    for path, cause in ((tmp_path / "none.json", "no suite"), (write("[1", "a.json"), "not a Great")):
        with pytest.raises(InputError, match=cause):
            check(LOG, suites=str(path))


def test_the_report_escapes_text_and_loads_nothing():
    frame = changed(slice(20), "rating", SCRIPT).rename(columns={"user": f"{SCRIPT}u"})
    settings = DataSettings.parse({"columns.user": f"{SCRIPT}u"})
    reading = read_source(frame, settings)
    page = validation_page(SCRIPT, reading.facts, validate(reading.facts, reading.log, settings, reading.log))
    assert "Failed: few bad rows" in page and "&lt;script&gt;" in page
    assert not re.search(r"<script|src=|href=|https?:", page)


@pytest.mark.parametrize(("size", "hits"), [(1000, 3000), (400, 40), (20_000, 3000)])
def test_a_user_who_dominates_an_item_is_named_and_nothing_else_is_blamed(size, hits):
    log = events(size=size)
    times = log["timestamp"].max() + 1 + np.arange(hits)
    robot = pd.DataFrame({"user": "robot", "item": "obscure", "rating": 5.0, "timestamp": times})
    validation = check(pd.concat([log, robot]), log)
    assert validation.passed, validation.message
    named = rf"(?s)One user has {hits:,} events on the item 'obscure'.*user='robot'"
    assert re.search(named, "\n".join(validation.warnings))

"""`where` compares times as times, however the column and the condition spell them."""

from contextlib import closing

import pandas as pd
import pytest

from pipeline.config.settings import POSTED, Settings
from pipeline.data.events import as_events
from pipeline.data.log import SECOND
from pipeline.data.posted.source import read_data
from pipeline.data.posted.store import EventStore
from pipeline.data.reading import read_log
from pipeline.errors import InputError

MOMENT = 1_700_000_000  # 2023-11-14 22:13:20
MIDNIGHT = MOMENT + 6400
TIMES = [999_999_999, MOMENT - 1, MOMENT, MOMENT + 0.5, MIDNIGHT, MIDNIGHT + 1]
EVENTS = pd.DataFrame({"user": "u", "item": list("abcdef"), "timestamp": TIMES})
BY_DATE = [
    ("timestamp > '2023-11-14 22:13:20'", "def"),
    ("timestamp >= '2023-11-15'", "ef"),
    ("'2023-11-15T00:00:00Z' < timestamp", "f"),
    ("\"timestamp\" = '2023-11-15T01:00:00+01:00'", "e"),
    ("timestamp = '2023-11-14 22:13:20.5'", "d"),
    (f"timestamp BETWEEN '2023-11' AND {MOMENT}", "bc"),
    ("timestamp > date('2023-11-16', '-1 day')", "f"),
]
BY_NUMBER = [
    (f"timestamp > {MOMENT}", "def"),
    (f"{MOMENT} >= timestamp", "abc"),
    (f"timestamp > {MOMENT}000", "def"),
    (f"timestamp IN ({MOMENT}.5, {MIDNIGHT})", "de"),
    (f"timestamp < {MOMENT} + 6400", "abcd"),
    ("timestamp > 86400", "abcdef"),
    ("timestamp > '2023' AND timestamp LIKE '%-14 %'", "bcd"),
]


def posted(events, **settings):
    with closing(EventStore("default")) as store:
        store.append(as_events(events))
    return read_data(Settings.parse({"data": POSTED} | settings)).log


@pytest.mark.parametrize(("condition", "items"), BY_DATE + BY_NUMBER)
def test_posted_times_and_dates_in_a_table_compare_with_any_time(condition, items):
    dated = as_events(EVENTS).to_frame()
    for log in (posted(EVENTS, where=condition), read_log(dated, where=condition)):
        assert "".join(log.items.ids) == items


@pytest.mark.parametrize(("condition", "items"), BY_DATE)
def test_unix_times_in_a_table_compare_with_a_date(condition, items):
    assert "".join(read_log(EVENTS, where=condition).items.ids) == items


def test_one_condition_serves_a_history_in_milliseconds_and_the_posted_events(tmp_path):
    EVENTS.assign(user="old", timestamp=[int(time * 1000) for time in TIMES]).to_csv(
        history := tmp_path / "history.csv", index=False
    )
    log = posted(EVENTS, history=str(history), where=f"timestamp > {MOMENT * 1000}")
    assert len(log) == 6 and log.time.min() > MOMENT * SECOND


@pytest.mark.parametrize(
    "condition",
    ["timestamp / 1000 > 5", f"{MOMENT} - timestamp < 60", "date(timestamp, 'unixepoch') > '2020-01-01'"],
)
def test_arithmetic_on_times_is_refused_with_its_cure(condition):
    with pytest.raises(InputError, match=r"calculates with 'timestamp'.*strftime"):
        posted(EVENTS, where=condition)
    assert len(posted(EVENTS, where=f"strftime('%s', timestamp) - {MOMENT} > 0")) == 2

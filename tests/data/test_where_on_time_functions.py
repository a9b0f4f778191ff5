"""A function that gives a time as text is not silently compared with a number."""

import pandas as pd
import pytest

from pipeline import read_log
from pipeline.errors import InputError

DAYS = ["2023-11-13", "2023-11-14", "2023-11-16"]
FRAME = pd.DataFrame({"user": list("abc"), "item": list("xyz"), "timestamp": DAYS})


@pytest.fixture
def path(tmp_path):
    FRAME.to_csv(tmp_path / "log.csv", index=False)
    return tmp_path / "log.csv"


@pytest.mark.parametrize("time", ["strftime('%s', timestamp)", "coalesce(timestamp, 0)", "date(timestamp)"])
def test_a_comparison_that_would_always_hold_is_refused(path, time):
    with pytest.raises(InputError, match="AS INTEGER"):
        read_log(path, where=f"user != 'd' AND {time} > 1700000000")


@pytest.mark.parametrize(
    "where",
    [
        "CAST(strftime('%s', timestamp) AS INTEGER) > 1700000000",
        "0 + strftime('%s', timestamp) > 1700000000",
        "date(timestamp) > '2023-11-15'",
    ],
)
def test_a_sound_comparison_chooses_the_later_rows(path, where):
    assert read_log(path, where=where).users.ids.tolist() == ["c"]

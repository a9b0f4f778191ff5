"""Reading in chunks and parts gives what reading at once gives."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from pipeline.config.reading import DataSettings
from pipeline.data.reading import read_source
from pipeline.errors import InputError

START = 1_700_000_000


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TEMPOREC_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def awkward(seed):
    """Return the text of a CSV file with some of the oddities of real exports, and settings for it."""
    rng = np.random.default_rng(seed)
    size = 1100 if seed % 8 == 0 else 150

    def one(*options):
        return options[rng.integers(len(options))]

    def spoiled(values, *odd):
        """The odd cells are few or many, and scattered or all in one stretch."""
        count = one(0, 1, 3, 3, size // 4)
        rows = one(rng.choice(size, count, replace=False), np.arange(count), size - 1 - np.arange(count))
        values = np.array(values).astype(str).astype(object)
        values[rows] = rng.choice(odd, count)
        return values

    user, item, span = rng.integers(1, 20, size), rng.integers(1, 15, size), one(30, 10**5, 10**7)
    seconds = np.sort(START + rng.integers(0, span, size))[:: one(1, -1)]
    moments = pd.to_datetime(one(seconds, rng.permutation(seconds)), unit="s")
    form = one("%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M", "%m/%d/%Y", "%Y%m%d%H%M%S", "s", "ms")
    times = moments.as_unit(form).asi8 if form in ("s", "ms") else moments.strftime(form)
    odd_times = ["", "soon", "7", "1970-01-01", "2099-01-01", "2026-01-01", "12/25/2023", str(START)]
    columns = {
        "user": spoiled(user, "", "NULL", "guest", "0", " 3 ", "3.0", "1.5", "1.2E+15"),
        "item": spoiled(item, "", "undefined", "NaN", "7.0", "\\N", "unknown"),
        "timestamp": spoiled(times, *rng.choice(odd_times, 2)),
    }
    optional = {
        "rating": spoiled(rng.integers(1, 6, size), *one(["0"], ["", "n/a", "good", "99"])),
        one("event", "type"): spoiled(np.array(["view", "Buy"])[one(item, user) % 2], "", "search", "click"),
        "order_id": spoiled([f"{n}.0" for n in one(user, item)], "", "null", "4.5", "5.5", "1.2E+15"),
        "request_id": spoiled(one(user, np.arange(size)), ""),
        "rank": spoiled(one(item, rng.integers(0, 9, size)), "", "0.5", "first"),
        one("value", "revenue"): spoiled(one(item % 5, [f"{n}.299 €" for n in item]), "", "(2)", "3.50 €"),
        "context": spoiled(['{"device": "tv"}'] * size, "", "tv", '{"device": "phone"}'),
        "title": spoiled([f"Item {n}" for n in item], "", "Other", "Another"),
        "clicked": spoiled(rng.integers(0, 2, size), "", "yes", "maybe"),
        "impressions": spoiled([f"{n}|{n + 1}|2" for n in item], "", "4,5"),
        "country": spoiled(user % 3, "007", "", "x"),
    }
    frame = pd.DataFrame(columns | {name: cells for name, cells in optional.items() if rng.random() < 0.4})
    if rng.random() < 0.1:
        frame["item"] = [f"N{n}-1 N{n + 1}-0" for n in item]
    lines = frame.to_csv(index=False).splitlines()
    lines += [*lines[1:6], *one([], ["a,b"], [lines[3] + ",x,y"])]
    settings = one({}, {}, {"rating_scale": "1,5", "off_scale": "reject"}, {"max_rejected_share": 0.5})
    if "country" in frame:
        settings |= {"where": one("country > 0", "country = '1'", "timestamp >= '2023-11-15'")}
    return "\n".join(lines) + "\n", DataSettings.parse(settings)


def outcome(path, settings, **options):
    """Return all that a reading tells, or the message that refuses it."""
    try:
        reading = read_source(path, settings, **options)
    except InputError as error:
        return str(error)
    log, titles = reading.log, reading.log.catalogue
    described = titles and [(item, titles.title(item)) for item in titles.ids.ids]
    return reading.facts.model_dump(), log.digest(), reading.rejects.to_csv(index=False), described


@pytest.mark.parametrize("seed", range(40))
def test_small_chunks_give_what_one_chunk_gives(seed, write, monkeypatch):
    if seed % 3 == 0:
        monkeypatch.setattr("pipeline.data.tallies.MOST_KEPT", 12)
    text, settings = awkward(seed)
    path = write(text)
    assert outcome(path, settings, most_rows=text.count("\n") // 4) == outcome(path, settings)


def test_the_order_of_day_and_month_is_settled_by_one_row_in_the_last_chunk(write):
    rows = "".join(f"u{n},i,01/02/2024\n" for n in range(30))
    path = write(f"user,item,timestamp\n{rows}u,i,13/02/2024\n")
    times = read_source(path, DataSettings(), most_rows=5).log.to_frame()["timestamp"]
    assert set(times.dt.strftime("%F")) == {"2024-02-01", "2024-02-13"}


def test_a_column_that_only_a_later_file_has(write):
    write("user,item,timestamp\n" + "".join(f"u,i,{START + n}\n" for n in range(9)), "days/1.csv")
    folder = write(f"user,item,timestamp,event\nu,i,{START + 9},buy\n", "days/2.csv").parent
    reading = read_source(folder, DataSettings(), most_rows=4)
    assert reading.log.to_frame()["event"].tolist() == [""] * 9 + ["buy"]


def steady(start, stop):
    numbers = np.random.default_rng(0).permutation(np.arange(start, stop))
    return pd.DataFrame(
        {"user": numbers % 7 + 1, "item": numbers % 5 + 1, "timestamp": START + numbers // 3 * 60}
    )


def test_parts_are_small_and_keep_their_ends_as_the_log_moves_on():
    def ends(frame):
        parts = read_source(frame, DataSettings(), most_rows=100).parts.parts
        assert max(part.events for part in parts) <= 100 and sum(part.events for part in parts) == len(frame)
        assert all(one.last < other.first for one, other in pairwise(parts))
        return [(part.first, part.last, part.load().digest()) for part in parts]

    before, after = ends(steady(0, 1500)), ends(steady(300, 1800))
    shared = [part for part in before if part[0] >= after[0][0]]
    assert len(shared) > 12 and set(shared[1:-1]) <= set(after)


def test_events_of_one_timestamp_stay_in_one_part():
    frame = pd.DataFrame({"user": range(1, 51), "item": "a", "timestamp": [START] * 49 + [START + 1]})
    assert [part.events for part in read_source(frame, DataSettings(), most_rows=10).parts.parts] == [49, 1]


def test_a_small_log_uses_no_disk_and_a_large_one_leaves_no_file(home):
    assert len(read_source(steady(0, 300), DataSettings(), most_rows=300).parts.parts) == 1
    assert not home.exists()
    reading = read_source(steady(0, 300), DataSettings(), most_rows=100)
    assert len(reading.log) == 300 and not any((home / "tmp").iterdir())

"""A random log, written in each form, reads back as itself."""

import bz2
import csv
import gzip
import lzma
import sqlite3
import zipfile
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from pipeline.config.reading import DataSettings
from pipeline.data.lists import read_pairs, read_users
from pipeline.data.log import SECOND, EventLog
from pipeline.data.sources import delimited
from pipeline.data.writing import write_table

IDS = [
    "007",
    "7",
    "NA",
    "null",
    "nan",
    "1e5",
    "Zoë",
    "钓贺",
    "9007199254740993",
    "9007199254740992",
    "-5",
    "a b",
]
AWKWARD = ["a,b", 'say "hi"', "x;y|z", "=1+1", "'=1", "@me", "two\nlines", "a\tb", "<b>", "'tis"]


def random_log(seed, ids):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(150, 300))
    times = rng.integers(1_500_000_000, 1_700_000_000, size) * SECOND
    return EventLog.from_columns(
        rng.choice(ids, size), rng.choice(ids, size), times, rng.integers(1, 11, size) / 2
    )


def spelled(frame, spelling, zone="UTC"):
    return frame.assign(timestamp=frame["timestamp"].dt.tz_convert(zone).dt.strftime(spelling))


def unix(frame, per_second=1):
    return frame.assign(timestamp=frame["timestamp"].astype("int64") // SECOND * per_second)


def text(frame, **options):
    return frame.to_csv(index=False, **options).encode()


def european(frame):
    named = spelled(frame, "%d.%m.%Y %H:%M:%S").set_axis(["User ID", "Item ID", "Rating", "Date"], axis=1)
    return b"\xef\xbb\xbf" + text(named, sep=";", decimal=",", lineterminator="\r\n")


def two_time_columns(frame):
    times = frame.pop("timestamp").dt
    return text(frame.assign(order_date=times.strftime("%Y-%m-%d"), order_time=times.strftime("%H:%M:%S")))


def zipped(frame, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("logs/a.csv", text(frame[:100]))
        archive.writestr("logs/b.parquet", frame[100:].to_parquet())
        archive.writestr("__MACOSX/logs/._a.csv", b"\0\5\x16\7")
        archive.writestr("logs/README.txt", "An export.")


def daily_files(frame, path):
    """No file but one has a day past the 12th, and they differ in the order of their columns."""
    path.mkdir()
    (path / "_SUCCESS").touch()
    (path / "quiet-day.csv").write_text("user,item,rating,timestamp\n")
    for number, (_, part) in enumerate(frame.groupby(frame["timestamp"].dt.day.clip(9, 13))):
        columns = np.roll(frame.columns, number)
        (path / f"{number}.csv").write_bytes(text(spelled(part, "%d/%m/%Y %H:%M:%S")[columns]))


def workbook(frame, path):
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"About": ["An export"]}).to_excel(book, sheet_name="Notes", index=False)
        naive = frame.assign(timestamp=frame["timestamp"].dt.tz_localize(None))
        naive.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)


def database(frame, path):
    with closing(sqlite3.connect(path)) as connection:
        unix(frame).to_sql("events", connection, index=False)


def typed_parquet(frame, path):
    zoned = frame["timestamp"].dt.tz_convert("Asia/Kolkata").dt.as_unit("ns")
    frame.assign(timestamp=zoned).astype({"user": "category", "rating": "float32"}).to_parquet(path)


CONTENTS = {
    "csv": text,
    "index column": lambda frame: frame.to_csv().encode(),
    "quote all": lambda frame: text(frame, quoting=csv.QUOTE_ALL),
    "tabs, no header": lambda frame: text(unix(frame), sep="\t", header=False),
    "time before rating": lambda frame: text(unix(frame).iloc[:, [0, 1, 3, 2]], header=False),
    "pipes": lambda frame: text(unix(frame, 10**3), sep="|"),
    "spaces": lambda frame: text(unix(frame, 10**6), sep=" ", header=False),
    "double colon": lambda frame: text(unix(frame), sep="\1", header=False).replace(b"\1", b"::"),
    "nanoseconds": lambda frame: text(unix(frame, 10**9)),
    "float seconds": lambda frame: text(unix(frame, 1.0)),
    "european": european,
    "american": lambda frame: text(spelled(frame, "%-m/%-d/%y %-I:%M:%S %p")),
    "month names": lambda frame: text(spelled(frame, "%d-%b-%Y %H:%M:%S")),
    "mail dates": lambda frame: text(spelled(frame, "%a, %d %b %Y %H:%M:%S %z", "America/St_Johns")),
    "ctime": lambda frame: text(spelled(frame, "%a %b %d %H:%M:%S %z %Y", "America/Los_Angeles")),
    "warehouse": lambda frame: text(spelled(frame, "%Y-%m-%d %H:%M:%S.000 UTC")),
    "digits": lambda frame: text(spelled(frame, "%Y%m%d%H%M%S")),
    "date and time": two_time_columns,
    "old mac": lambda frame: text(frame, lineterminator="\r"),
    "title rows": lambda frame: b"Ratings by user,,\nExported,2024-01-02\n\n" + text(frame) + b",,,\n \n",
    "space after separator": lambda frame: text(frame).replace(b",", b", "),
    "joined files": lambda frame: text(frame[:150]) + text(frame[120:]),
    "recbole": lambda frame: text(
        unix(frame), sep="\t", header=["user_id:token", "item_id:token", "rating:float", "timestamp:float"]
    ),
    "long reviews": lambda frame: text(frame.assign(review='Good, "very"\n\nand long')),
    "json lines": lambda frame: unix(frame).to_json(orient="records", lines=True).encode(),
    "json array": lambda frame: unix(frame).to_json(orient="records", indent=1).encode(),
    "json answer": lambda frame: b'{"count": 1, "data": %s}' % unix(frame).to_json(orient="records").encode(),
    "json columns": lambda frame: unix(frame).to_json().encode(),
    "gzip": lambda frame: gzip.compress(text(frame)),
    "bzip2": lambda frame: bz2.compress(text(frame), 1),
    "xz": lambda frame: lzma.compress(text(frame), preset=0),
}
FILES = {form.__name__: form for form in (zipped, daily_files, workbook, database, typed_parquet)}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that rows, and quoted cells, cross from block to block."""
    monkeypatch.setattr(delimited, "_BLOCK", 1500)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("form", [*CONTENTS, *FILES])
def test_each_form_reads_back(form, seed, read, tmp_path):
    log, path = random_log(seed, IDS), tmp_path / "export.xlsx"  # The name must not matter.
    shuffled = log.to_frame().sample(frac=1, random_state=seed)
    if form in FILES:
        FILES[form](shuffled, path)
    else:
        path.write_bytes(CONTENTS[form](shuffled))
    reading = read(path)
    pd.testing.assert_frame_equal(reading.log.to_frame(), log.to_frame())
    assert reading.counts["set_aside"] == 0
    assert reading.counts["read"] == len(log) + reading.counts["repeats"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["a.csv", "a.TSV", "a.parquet", "a.json", "a.jsonl", "a.csv.gz"])
def test_what_we_write_reads_back_with_awkward_ids(name, seed, read, tmp_path):
    log = random_log(seed, IDS + AWKWARD)
    frame = log.to_frame()
    write_table([frame[:0], frame[:70], frame[70:]], tmp_path / name)
    assert read(tmp_path / name).log.digest() == log.digest()
    assert read_users(tmp_path / name, DataSettings()) == frame["user"].tolist()
    pd.testing.assert_frame_equal(read_pairs(tmp_path / name, DataSettings()), frame.drop(columns="rating"))

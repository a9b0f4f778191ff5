import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from pipeline.data.log import EventLog
from pipeline.data.snapshot import load_snapshot, save_snapshot
from pipeline.data.writing import write_table
from pipeline.errors import InputError

CELLS = ["=1+1", "+a b", "-a b", "@x", "-5", "-a_b.c", "a=b", "'=x", "'x"]


def test_csv_defuses_formulas_and_leaves_numbers_and_plain_ids(capsys):
    write_table([pd.DataFrame({"item": CELLS, "score": -1.5})], None)
    expected = ["'=1+1", "'+a b", "'-a b", "'@x", "-5", "-a_b.c", "a=b", "''=x", "'x"]
    assert capsys.readouterr().out == "item,score\n" + "".join(f"{cell},-1.5\n" for cell in expected)


def test_json_and_parquet_are_exact(tmp_path):
    blocks = [
        pd.DataFrame({"item": CELLS, "score": 0.1 + 0.2, "title": None}),
        pd.DataFrame({"item": ["a\rb"], "score": np.nan, "title": "T"}),
    ]
    expected = [{"item": cell, "score": 0.1 + 0.2, "title": None} for cell in CELLS]
    expected.append({"item": "a\rb", "score": None, "title": "T"})
    for name in ("a.json", "a.jsonl", "a.parquet", "a.csv"):
        write_table(iter(blocks), tmp_path / name)
    assert json.loads((tmp_path / "a.json").read_text()) == expected
    assert list(map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())) == expected
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == expected
    assert len(pd.read_csv(tmp_path / "a.csv")) == len(expected)


def test_an_empty_table_keeps_its_columns(tmp_path):
    for name in ("a.csv", "a.json", "a.parquet"):
        write_table([pd.DataFrame(columns=["user", "item"])], tmp_path / name)
    assert (tmp_path / "a.csv").read_text() == "user,item\n"
    assert json.loads((tmp_path / "a.json").read_text()) == []
    assert pq.read_table(tmp_path / "a.parquet").column_names == ["user", "item"]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_failure_leaves_the_old_file(name, write):
    def blocks():
        yield pd.DataFrame({"a": [1]})
        raise KeyboardInterrupt

    path = write("old", name)
    with pytest.raises(KeyboardInterrupt):
        write_table(blocks(), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_a_bad_place_or_extension_is_refused(write):
    file = write("")
    for path, cause in ((file.with_suffix(".xlsx"), "End it in .csv"), (file / "a.csv", "Cannot write")):
        with pytest.raises(InputError, match=cause):
            write_table([], path)


@pytest.mark.parametrize(("rating", "scale"), [([0.1, 5, 3], (0.0, 5.0)), (None, None)])
def test_a_snapshot_is_the_same_log(rating, scale, tmp_path):
    log = EventLog.from_columns(["é", "007", "7"], ["b", "a", "b"], [-1, 2**57, 3], rating, scale)
    save_snapshot(log, tmp_path / "s.parquet")
    assert load_snapshot(tmp_path / "s.parquet").digest() == log.digest()


def test_a_snapshot_of_another_format_is_refused(tmp_path):
    path = tmp_path / "s.parquet"
    save_snapshot(EventLog.from_columns(["a"], ["b"], [1]), path)
    pq.write_table(pq.read_table(path).replace_schema_metadata({"temporec": '{"format": 99}'}), path)
    with pytest.raises(InputError, match="format 99"):
        load_snapshot(path)
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(InputError, match="damaged"):
        load_snapshot(path)

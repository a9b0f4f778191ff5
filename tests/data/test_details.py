"""Event types, quantities, baskets, guests, unrated events and `where`."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.config.reading import DataSettings
from pipeline.data.log import GUEST
from pipeline.data.reading import read_log
from pipeline.data.snapshot import load_snapshot, save_snapshot
from pipeline.data.validation import validate
from pipeline.data.writing import write_table
from pipeline.errors import InputError

T = 1_700_000_000
SHOP = f"""OrderID,sku,Action,Qty,stars,ts,CustomerID
o1,a, View ,,,{T},7
o1,a,PURCHASE,2,5,{T},7
o2,b,purchase,-1,,{T + 1},
o2,c,,"1,5",NA,{T + 1},
,c,view,1,,{T + 2},
,b,view,1,3,{T + 3},8
o3,b,view,1,,soon,
"""


def orders(size=300):
    n = np.arange(size)
    return pd.DataFrame({"user": n // 3 % 20 + 1, "item": n * 7 % 31, "timestamp": T + n // 3 * 3600})


def test_a_shops_export(read):
    reading = read(SHOP)
    rows = reading.log.to_frame().drop(columns="timestamp").fillna(99).to_numpy().tolist()
    assert rows == [
        ["7", "a", 5, "purchase", 2, "o1"],
        ["7", "a", 99, "view", 99, "o1"],
        ["", "b", 99, "purchase", -1, "o2"],
        ["", "c", 99, "", 1.5, "o2"],
        ["8", "b", 3, "view", 1, ""],
    ]
    assert reading.log.users.ids[reading.log.is_guest].tolist() == [GUEST + "o2"]
    assert [reading.counts[key] for key in ("guest", "no_user", "rejected")] == [2, 2, 0]
    assert "Users: 2; items: 3" in reading.summary()


def test_quantities_as_accounts_write_them(read):
    log = read(pd.DataFrame({"user": 1, "item": list("abc"), "time": T, "qty": ["(2)", "3-", "1 200"]})).log
    assert log.quantity.tolist() == [-2, -3, 1200]


def test_a_log_of_guests_alone_is_refused():
    with pytest.raises(InputError, match="has a user"):
        read_log(orders().assign(user=None, basket=1))


def test_none_ignores_a_column(read):
    log = read(SHOP, columns=dict.fromkeys(["event", "quantity", "basket", "rating"], "none")).log
    assert (log.to_frame().columns.tolist(), len(log)) == (["user", "item", "timestamp"], 2)


@pytest.mark.parametrize("name", ["clean.csv", "clean.parquet", "clean.jsonl"])
def test_the_cleaned_log_reads_back(name, read, tmp_path):
    log = read(SHOP).log
    write_table([log.to_frame()], tmp_path / name)
    assert read(tmp_path / name).log.digest() == log.digest()


def test_a_snapshot_holds_every_column_and_null_for_a_guest(read, tmp_path):
    log, path = read(SHOP).log, tmp_path / "snapshot.parquet"
    save_snapshot(log, path)
    assert load_snapshot(path).digest() == log.digest()
    assert pq.read_table(path)["user"].to_pylist() == ["7", "7", None, None, "8"]


def test_a_snapshot_of_format_1_opens(tmp_path):
    columns = {
        "user": pa.array(["1.0", "1.5"]).dictionary_encode(),
        "item": pa.array(["b", "a"]).dictionary_encode(),
        "rating": [4.0, 2.0],
        "timestamp": pa.array([1, 2], pa.timestamp("us", "UTC")),
    }
    about = json.dumps({"format": 1, "declared_scale": [1, 5]})
    pq.write_table(pa.table(columns, metadata={"temporec": about}), tmp_path / "old.parquet")
    log = load_snapshot(tmp_path / "old.parquet")
    assert log.to_frame().iloc[:, :3].to_numpy().tolist() == [["1.0", "b", 4], ["1.5", "a", 2]]
    assert (log.time.tolist(), log.scale) == ([1, 2], (1, 5))


@pytest.mark.parametrize(
    ("columns", "note"),
    [
        ({"quantity": "a dozen"}, "does not hold numbers"),
        ({"event": np.arange(300)}, "300 different values"),
        ({"type": orders()["item"] % 2}, "describes the items"),
        ({"session": np.arange(300) // 60}, "different users"),
        ({"order_id": 1, "invoice_no": 2}, "columns.basket=order_id"),
    ],
)
def test_a_doubtful_column_is_left_out_with_a_note(columns, note, read):
    reading = read(orders().assign(**columns))
    assert reading.log.digest() == read(orders()).log.digest()
    assert note in "\n".join(reading.notes)


def test_a_row_or_a_file_may_lack_an_optional_column(read, write):
    write(f"user,item,time,event\na,b,{T},view\na,c,{T + 1}\n", "days/1.csv")
    folder = write(f"user,item,time\na,d,{T + 2}\n", "days/2.csv").parent
    assert read(folder).log.to_frame()["event"].tolist() == ["view", "", ""]


def test_guests_and_unrated_events_continue_a_log_without_them(read):
    frame = orders().assign(rating=np.arange(300) % 5 + 1.0, basket=np.arange(300) // 3)
    guests = frame.assign(user=None, basket=frame["basket"] + 1000)
    later = frame.assign(rating=None, timestamp=frame["timestamp"] + 400_000, basket=frame["basket"] + 2000)
    reading = read(pd.concat([frame, guests, later]))
    validation = validate(reading.facts, reading.log, DataSettings(), read(frame).log)
    assert (validation.passed, validation.warnings, reading.counts["guest"]) == (True, [], 300)
    assert validation.drift["new_user_share"] == 0
    few = read(pd.concat([frame[:6], guests]))
    assert "enough users" in validate(few.facts, few.log, DataSettings(), None).message


SALES = pd.DataFrame(
    {
        "user": "u",
        "item": ["007", "7", "70", "8"],
        "date": ["13/01/2024", "01/02/2024", "14/02/2024", "21/03/2024"],
        "Unit Price": ["9", "10,5", "100", ""],
        "Invoice": ["C1", "2", "3", "4"],
        "Übergröße": [0, 0, 0, 1],
        "paid": [True, False, True, False],
    }
)


@pytest.mark.parametrize("form", ["frame", "csv", "parquet", "sqlite"])
@pytest.mark.parametrize(
    ("where", "items"),
    [
        ('"unit price" > 10', ["7", "70"]),
        ('"Unit Price" IS NULL', ["8"]),
        ("Übergröße = 1", ["8"]),
        ("item = '007'", ["007"]),
        ("Invoice NOT LIKE 'C%' AND paid", ["70"]),
        ("date BETWEEN '2024-02-01' AND '2024-02-14'", ["7", "70"]),
    ],
)
def test_where_filters_any_source(form, where, items, read, tmp_path):
    path = tmp_path / "sales"
    if form == "sqlite":
        with closing(sqlite3.connect(path)) as connection:
            SALES.to_sql("sales", connection, index=False)
    elif form != "frame":
        getattr(SALES, f"to_{form}")(path, index=False)
    reading = read(SALES if form == "frame" else path, where=where)
    assert (reading.log.items.ids.tolist(), reading.counts["filtered"]) == (items, 4 - len(items))


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ('"Unit Prize" > 1', "no such column.*'Unit Price'"),
        ("item = 'z'", "None of the 4 rows"),
        ("1); ATTACH 'other.db' AS other; --", "one statement"),
        ("EXISTS (SELECT 1 FROM sqlite_master)", "not a SQL condition"),
        ("load_extension('other.db')", "not authorized"),
    ],
)
def test_where_is_only_a_condition_on_the_source(where, cause, read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=cause):
        read(SALES, where=where)
    assert not list(tmp_path.iterdir())

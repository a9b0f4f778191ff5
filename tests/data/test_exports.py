"""Exports whose column names or cells could mislead."""

import json
import sqlite3
import uuid
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pipeline.config.reading import DataSettings
from pipeline.data.reading import read_log
from pipeline.data.validation import validate
from pipeline.errors import InputError

N = np.arange(140)
TIME = pd.Series(pd.to_datetime(1_700_000_000 + N * 9001, unit="s"))
BASE = pd.DataFrame({"user": 12_000_000 + N % 14, "item": 99_995 + N * 3 % 11, "timestamp": TIME})
UNTIMED, ITEMLESS = BASE.drop(columns="timestamp"), BASE.drop(columns="item")

SAME = {
    "a duration": (UNTIMED.assign(play_time=N * 50_000, date=TIME), {}),
    "an article's date": (UNTIMED.assign(created_at="2020-01-01", read_at=TIME), {}),
    "a day beside its timestamp": (UNTIMED.assign(event_date=20231114, event_timestamp=TIME), {}),
    "a name that says UTC": (UNTIMED.assign(timestamp_utc=TIME), {"timezone": "Asia/Tokyo"}),
    "JavaScript's times": (UNTIMED.assign(ts=TIME.dt.strftime("%a %b %d %Y %H:%M:%S GMT+0000 (UTC)")), {}),
    "Java's times": (UNTIMED.assign(ts=TIME.dt.strftime("%Y-%m-%dT%H:%M:%S+00:00[Europe/London]")), {}),
    "Java's floats": (BASE.assign(user=[f"1.2{n:06d}E7" if n else "1.2E7" for n in N % 14]), {}),
    "R's floats": (BASE.assign(item=BASE["item"].astype(str).replace("100000", "1e+05")), {}),
    "an id beside a title": (ITEMLESS.assign(Const=BASE["item"], Title="Heat"), {}),
}


@pytest.mark.parametrize(("frame", "settings"), SAME.values(), ids=SAME)
def test_it_is_read_rightly(frame, settings, read):
    assert read(frame.to_csv(index=False), **settings).log.digest() == read(BASE).log.digest()


REFUSED = {
    "times second": (BASE.assign(n=0, item=BASE["item"] * 4000).iloc[:, [0, 2, 1, 3]], "no header"),
    "artist and track": (ITEMLESS.assign(artist=N % 3, track_name=N % 11), "--set columns.item=track_name"),
    "app and sku": (ITEMLESS.assign(app_id=N % 2, ti_sku=N % 11), "--set columns.item=ti_sku"),
    "shared titles": (ITEMLESS.assign(title=N % 11 % 9, ref=N % 11), "--set columns.item=ref"),
    "rounded ids": (BASE.assign(user=[f"-4.{n}e+18" for n in N % 7]), "lost digits"),
    "lists of items": (BASE.assign(item=[json.dumps(["a", "b"][: n % 2 + 1]) for n in N]), "is a list"),
    "joined items": (ITEMLESS.assign(items=["a|b", "c"] * 70), "is a list"),
}


@pytest.mark.parametrize(("frame", "cause"), REFUSED.values(), ids=REFUSED)
def test_it_is_refused_with_the_cause(frame, cause, write):
    with pytest.raises(InputError, match=cause):
        read_log(write(frame.to_csv(index=False, header=cause != "no header")))


def test_the_items_own_date_fails_validation(read):
    reading = read(UNTIMED.assign(created_at=TIME[BASE["item"] % 11].to_numpy()))
    assert "the item's own date" in validate(reading.facts, reading.log, DataSettings(), None).message


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_nested_ids_and_lists_of_items(form, read, tmp_path):
    def saved(records):
        frame, path = pd.DataFrame(records), tmp_path / "log"
        frame.to_parquet(path) if form == "parquet" else frame.to_json(path, orient="records", lines=True)
        return read(path)

    rows = BASE.astype(str).to_numpy().tolist()
    deep = [{"user": {"id": u}, "properties": {"time": t, "product": {"id": i}}} for u, i, t in rows]
    assert saved(deep).log.digest() == read(BASE).log.digest()
    lines = [{"item_id": "a", "quantity": 1}, {"item_id": "b", "quantity": 2}]
    order = {"user_id": "u", "ts": 1_700_000_000, "event": "purchase", "items": lines, "tags": ["x"] * 3}
    reading = saved([order, order | {"event": "search", "items": []}])
    assert reading.log.to_frame()[["item", "quantity"]].to_numpy().tolist() == [["a", 1], ["b", 2]]
    assert (reading.counts["no_item"], reading.counts["rejected"]) == (1, 0)


@pytest.mark.parametrize(("role", "word"), [("user", "undefined"), ("user", "0"), ("item", "(not set)")])
def test_a_word_for_no_id_is_no_id(role, word, read):
    reading = read(pd.concat([BASE, BASE[:50].assign(**{role: word})]))
    assert (reading.log.digest(), reading.facts.rejected_share) == (read(BASE).log.digest(), 0)


def test_an_ordinary_user_may_be_called_0(read):
    assert "0" in read(BASE.assign(user=N % 14)).log.users
    assert "0" in read(pd.concat([BASE, BASE[:50].assign(user=0)]), guest_ids="none").log.users


def test_a_fuller_user_column_is_pointed_out(read):
    reading = read(BASE.assign(user=BASE["user"].where(N % 2 == 0), user_pseudo_id=N % 9))
    assert "--set columns.user=user_pseudo_id" in "\n".join(reading.notes)


@pytest.mark.parametrize(
    ("ratings", "settings", "unrated"),
    [
        ([0, 0, 3, 4, 5], {}, 56),
        ([0, 0, 3, 4, 5], {"rating_scale": "0,5"}, 0),
        ([0, 1, 2, 3, 4], {}, 0),
        ([0, 0, 0, 1], {}, 0),
        ([0] + [8] * 69, {}, 0),
    ],
)
def test_zero_is_a_rating_unless_it_stands_apart(ratings, settings, unrated, read):
    assert np.isnan(read(BASE.assign(rating=np.resize(ratings, 140)), **settings).log.rating).sum() == unrated


@pytest.mark.parametrize("mark", ["_delta_log/0.json", ".hoodie/hoodie.properties"])
@pytest.mark.parametrize("part", ["", "/day=1", "/*/*.csv"])
def test_a_table_that_keeps_deleted_rows_is_refused(mark, part, read, write, tmp_path):
    write("{}", f"table/{mark}")
    write(BASE.to_csv(index=False), "table/day=1/part.csv")
    with pytest.raises(InputError, match="deleted"):
        read(f"{tmp_path}/table{part}")


def test_binary_ids(read, tmp_path):
    user = uuid.uuid5(uuid.NAMESPACE_DNS, "example.org")
    BASE[:2].assign(user=user.bytes, item=[b"\xff\x01", "é".encode()]).to_parquet(tmp_path / "a")
    log = read(tmp_path / "a").log
    assert (log.users.ids.tolist(), log.items.ids.tolist()) == ([str(user)], ["ff01", "é"])


def test_zstd(read):
    packed = pa.compress(BASE.to_csv(index=False).encode(), "zstd", asbytes=True)
    assert read(packed).log.digest() == read(BASE).log.digest()
    with pytest.raises(InputError, match="cut short"):
        read(packed[:-20])


@pytest.mark.parametrize("name", ["50%25 off.db", "what?.db", "a#b.db"])
def test_any_name_of_a_sqlite_file(name, read, tmp_path):
    with closing(sqlite3.connect(tmp_path / name)) as connection:
        BASE.to_sql("log", connection, index=False)
    assert read(tmp_path / name).log.digest() == read(BASE).log.digest()


@pytest.mark.parametrize("key", ["query", "table", "sheet", "mirror"])
def test_a_setting_that_does_not_apply_is_an_error(key, read):
    for source in (BASE, BASE.to_csv(index=False)):
        with pytest.raises(InputError, match=f"setting {key} applies only"):
            read(source, **{key: "x"})

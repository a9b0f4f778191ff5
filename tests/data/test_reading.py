import json
import os
import time
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from pipeline.config.reading import DataSettings
from pipeline.data.facts import ReadingFacts
from pipeline.data.generator import generate
from pipeline.data.reading import read_log, read_source
from pipeline.errors import InputError

HEADER = "user,item,rating,timestamp\n"
T = 1_700_000_000


def good_rows(count):
    return "".join(f"u{n % 7},i{n},{n % 5 + 1},{T + n}\n" for n in range(count))


@pytest.mark.parametrize(
    ("header", "taken"),
    [
        (
            "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country",
            "CustomerID,StockCode,InvoiceDate,Quantity,InvoiceNo",
        ),
        (
            "reviewerID,asin,reviewerName,vote,overall,unixReviewTime,reviewTime",
            "reviewerID,asin,overall,unixReviewTime",
        ),
        ("rating,title,asin,parent_asin,user_id,timestamp,helpful_vote", "user_id,asin,rating,timestamp"),
        ("review_id,user_id,business_id,stars,useful,date", "user_id,business_id,stars,date"),
        ("timestamp,visitorid,event,itemid,transactionid", "visitorid,itemid,timestamp,event,transactionid"),
        ("userID,artistID,tagID,timestamp", "userID,artistID,timestamp"),
        ("t_dat,customer_id,article_id,price", "customer_id,article_id,t_dat"),
        ("User-ID,user,ISBN,Book-Rating,created_at,updated_at", "User-ID,ISBN,Book-Rating,created_at"),
    ],
)
def test_the_columns_of_known_exports_are_recognised(header, taken, read):
    reading = read(f"{header}\n" + ",".join([str(T)] * len(header.split(","))))
    assert ",".join(reading.columns.values()) == taken


def test_columns_can_be_chosen_by_name_or_position(read):
    named = read(
        f"wer,was,Note,wann\na,b,4,{T}\n", columns={"user": "wer", "item": "Was", "timestamp": "wann"}
    )
    assert named.log.rating is None
    assert "'Note'" in named.summary()[-1]
    placed = read(
        "a\t2009-05-04T23:08:57Z\tb\tBand\n", columns={"user": 1, "item": 3, "timestamp": 2, "rating": "none"}
    )
    assert placed.log.to_frame().iloc[0].tolist() == ["a", "b", pd.Timestamp("2009-05-04T23:08:57Z")]
    assert read(HEADER + good_rows(3), columns={"rating": "none"}).log.rating is None


def test_positions_that_leave_out_the_rating_do_not_guess_one(read):
    line = "a\t2009-05-04T23:08:57Z\tb\tBand\tc\tSong\n"
    assert read(line, columns={"user": 1, "item": 5, "timestamp": 2}).log.rating is None


@pytest.mark.parametrize(
    ("content", "settings", "cause"),
    [
        (b"", {}, "is empty"),
        (HEADER, {}, "is empty"),
        ("user,item,rating\na,b,4\n", {}, "no timestamp column.*columns.timestamp"),
        (f"item,rating,timestamp\nb,4,{T}\n", {}, "no user column.*columns.user"),
        (f"wer,was,wann\na,b,{T}\n", {}, "no user column.*'wer'"),
        (f"user,movie_id,product_id,time\na,b,c,{T}\n", {}, "'movie_id' and 'product_id'.*columns.item"),
        ("2024-01-02,7,108775015\n", {}, "no header.*positions"),
        ("a,b,4\nc,d,5\n", {}, "no header.*timestamp"),
        (f"a,b,c,4,{T}\n", {}, "no header.*positions"),
        (HEADER + good_rows(2), {"columns.user": "who"}, "columns.user is 'who'"),
        (HEADER + good_rows(2), {"columns.user": "item", "columns.item": "2"}, "name one column"),
        (HEADER + f"a,b,x,{T}\n", {}, "not a number.*columns.rating=none"),
        (HEADER + "a,b,4,soon\n", {}, "not a time.*time_format"),
        (f"{HEADER}Zoë,b,4,{T}\n".encode("cp1252"), {}, "encoding"),
        ((HEADER + good_rows(9000) + f"Zoë,b,4,{T}\n").encode("cp1252"), {}, "encoding"),
        ((HEADER + good_rows(2)).encode("utf-16"), {}, "encoding"),
        ((HEADER + good_rows(2)).encode("utf-16-le"), {}, "encoding"),
        (b"\x1f\x8b\x08\0\0\0\0\0\0\3", {}, "cut short"),
        (b"PAR1 and no more", {}, "damaged"),
        (b"PK\x03\x04 and no more", {}, "damaged"),
        (b"\xd0\xcf\x11\xe0 and no more", {}, "damaged"),
        ('[\n{"user": 1,', {}, "not valid JSON"),
        ("<!DOCTYPE html>\n<p>Sign in", {}, "web page"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_no_log_is_refused_with_its_cause(content, settings, cause, read):
    with pytest.raises(InputError, match=cause):
        read(content, **settings)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_encoding_setting_is_used(encoding, read):
    assert list(read(f"{HEADER}Zoë,b,4,{T}\n".encode(encoding), encoding=encoding).log.users.ids) == ["Zoë"]


def test_every_row_is_accounted_for_with_its_number_and_reason(read):
    odd = {
        f",i,4,{T}": "no user",
        f"NULL,i,4,{T}": "no user",
        f"u,,4,{T}": "no item",
        f"u,i,good,{T}": "the rating is not a number",
        f"u,i,inf,{T}": "the rating is not a number",
        f'u,i,"1,234",{T}': "the rating is not a number",
        "u,i,4,2023-02-30": "the timestamp is not a time",
        f"u,i,4,{T}000": "the timestamp is not a time",
        "u,i,4,2199-01-01": "the timestamp is in the future",
        "u,i,4,0": "the timestamp is a placeholder",
        f"u,9.78044E+12,4,{T}": "the item id lost digits in a spreadsheet or a float column",
        f"u,i,4,5,{T}": "the row does not fit the table's columns",
        "u,i": "the row does not fit the table's columns",
    }
    content = HEADER + good_rows(200) + "\n" + "\n".join(odd) + "\n" + good_rows(3)
    reading = read(content, guest_ids="NULL")
    counts = {"read": 216, "kept": 200, "repeats": 3, "set_aside": 13, "rejected": 11, "no_user": 2}
    assert reading.counts == counts
    assert reading.rejects["reason"].tolist() == list(odd.values())
    assert reading.rejects["row"].tolist() == list(range(203, 216))
    assert reading.rejects["timestamp"][6] == "2023-02-30"
    assert ReadingFacts.model_validate_json(reading.facts.model_dump_json()) == reading.facts


@pytest.mark.parametrize("at", [3, 150])
@pytest.mark.parametrize("closing", ["Song", '12"', '"Weird Al" Yankovic'])
def test_a_stray_quote_swallows_no_rows(at, closing, read):
    songs = ["Song"] * 200
    songs[at], songs[at + 20] = '"Heroes', closing
    rows = "".join(f"u\ti{n}\t{T + n}\t{song}\n" for n, song in enumerate(songs))
    assert read("user\titem\ttime\tsong name\n" + rows).counts["kept"] == 200


def test_a_bad_line_of_json_is_one_bad_row(read):
    lines = [json.dumps({"user": {"id": 2**63 + n}, "item": n, "time": T}) for n in range(3)]
    reading = read("\n".join([lines[0], "", lines[1][:20], lines[2]]))
    assert list(reading.log.users.ids) == [str(2**63), str(2**63 + 2)]
    assert reading.rejects["row"].tolist() == [3]


@pytest.mark.parametrize(
    ("cells", "ids"),
    [
        (["17850.0", "17850", " 17850 ", "007"], ["007", "17850"]),
        (["1.0", "1.1", "1.10", "1"], ["1", "1.0", "1.1", "1.10"]),
        (["Zoe\u0308", "Zoë"], ["Zoë"]),
    ],
)
def test_ids_merge_only_where_they_are_one(cells, ids, read):
    assert list(read(HEADER + "".join(f"{cell},i,4,{T}\n" for cell in cells)).log.users.ids) == ids


@pytest.mark.parametrize("as_parquet", [False, True])
def test_typed_columns_mean_what_their_text_would(as_parquet, read, tmp_path):
    frame = pd.DataFrame(
        {
            "CustomerID": [17850.0, np.nan, 12345678901234.0, 2.0**60],
            "sku": pd.array([2**62 + 1, 2, 3, 4], dtype="Int64"),
            "rating": [Decimal("4.50"), Decimal("1.00"), Decimal("3.00"), Decimal("3.00")],
            "date": pd.date_range("2024-01-02", periods=4).date,
        }
    )
    frame.to_parquet(tmp_path / "a.parquet")
    reading = read(tmp_path / "a.parquet" if as_parquet else frame)
    assert reading.log.to_frame().astype(str).to_numpy().tolist() == [
        ["17850", str(2**62 + 1), "4.5", "2024-01-02 00:00:00+00:00"],
        ["12345678901234", "3", "3.0", "2024-01-04 00:00:00+00:00"],
    ]
    assert (reading.counts["no_user"], reading.counts["rejected"]) == (1, 1)


def test_an_id_too_long_for_its_float_is_a_bad_row(read):
    reading = read(pd.DataFrame({"user": np.float32([123_456_789, 5]), "item": "a", "time": T}))
    assert (list(reading.log.users.ids), reading.counts["rejected"]) == (["5"], 1)


def test_read_log_leaves_the_frame_alone_and_passes_a_log_through():
    frame = pd.DataFrame({"user": [7, "007"], "item": "a", "timestamp": [T, T + 1]}).set_index("timestamp")
    before = frame.copy()
    log = read_log(frame)
    pd.testing.assert_frame_equal(frame, before)
    assert list(log.users.ids) == ["007", "7"]
    assert read_log(log) is log


def test_read_log_raises_on_too_many_bad_rows_and_says_how_to_go_on(write):
    path = write(HEADER + good_rows(97) + f"u,i,x,{T}\n" * 3 + f",i,4,{T}\n" * 900)
    with pytest.raises(InputError, match=r"(?s)max_rejected_share=0.03.*row 99"):
        read_log(path)
    assert len(read_log(path, max_rejected_share=0.03)) == 97
    with pytest.raises(InputError, match="future"):
        read_log(write(HEADER + "u,i,4,2199-01-01\n"))


def test_files_must_agree_on_having_ratings(read, write):
    write(HEADER + good_rows(2), "days/1.csv")
    folder = write(f"user,item,time\na,b,{T}\n", "days/2.csv").parent
    with pytest.raises(InputError, match=r"Only one of .* has a rating column"):
        read(folder)
    assert read(f"{folder}/1*.csv").counts["kept"] == 2


def test_a_path_with_brackets_is_not_a_glob(read, write):
    assert read(write(HEADER + good_rows(2), "log [1].csv")).counts["kept"] == 2


def test_a_pipe_is_read(read):
    source, sink = os.pipe()
    os.write(sink, (HEADER + good_rows(5)).encode())
    os.close(sink)
    assert read(f"/dev/fd/{source}").counts["kept"] == 5
    os.close(source)


def test_one_of_several_sheets_must_be_chosen(read, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for year in ("2010", "2011"):
            pd.DataFrame({"user": [year], "item": 1, "time": T}).to_excel(book, sheet_name=year, index=False)
    with pytest.raises(InputError, match="sheet=NAME"):
        read(tmp_path / "a.xlsx")
    assert list(read(tmp_path / "a.xlsx", sheet=2011).log.users.ids) == ["2011"]


def test_a_merged_user_cell_is_no_guest(read, tmp_path):
    frame = pd.DataFrame({"user": ["a", "a", "b"], "item": [1, 2, 3], "time": T})
    frame.set_index(["user", "item"]).to_excel(tmp_path / "a.xlsx", startrow=1, startcol=2)
    assert read(tmp_path / "a.xlsx").log.to_frame()["user"].tolist() == ["a", "a", "b"]


def test_the_machines_zone_does_not_matter(read):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "America/New_York")
        time.tzset()
        log = read(HEADER + "a,b,4,2023-11-14 22:13:20\n").log
    time.tzset()
    assert log.time[0] == T * 10**6


@pytest.mark.parametrize("text", ["-1,5", "[-1, 5]", "-1-5", "(-1,5.0)", "-1..5", "-1 to 5", [-1, 5]])
def test_the_rating_scale_is_parsed_as_typed(text):
    assert DataSettings.parse({"rating_scale": text}).rating_scale == (-1, 5)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("rating_scale", "5,1"),
        ("rating_scale", "5"),
        ("encoding", "klingon"),
        ("encoding", "rot13"),
        ("timezone", "Mars/Base"),
        ("time_format", "DD/MM/YYYY"),
    ],
)
def test_bad_settings_are_refused(key, value):
    with pytest.raises(InputError, match=key):
        DataSettings.parse({key: value})


@pytest.mark.parametrize(("late_rows", "set_aside"), [(1, 1), (5, 0)])
def test_a_lone_time_years_ahead_is_set_aside_but_a_log_that_resumes_is_not(late_rows, set_aside):
    log = generate(100, 100, 2000).log
    frame = log.to_frame()
    late = frame.tail(late_rows).assign(timestamp=lambda rows: rows["timestamp"] + pd.Timedelta(days=900))
    reading = read_source(pd.concat([frame, late]), DataSettings())
    assert reading.counts["rejected"] == set_aside
    assert (reading.log.digest() == log.digest()) == bool(set_aside)

import gzip
import json
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.errors import InputError

HEADER, ROW = "user,item,timestamp\n", "a,b,1700000000\n"
FRAME = pd.DataFrame({"user": "a", "item": "b", "timestamp": range(1_700_000_000, 1_700_000_500)})


@pytest.mark.parametrize(
    "source",
    [FRAME, FRAME.to_csv(), FRAME.to_parquet(), FRAME.to_json(orient="records", lines=True)],
    ids=["frame", "csv", "parquet", "json"],
)
def test_rows(source, read):
    assert read(source, max_rows=500).counts["kept"] == 500
    with pytest.raises(InputError, match=r"499 rows.*max_rows"):
        read(source, max_rows=499)


def test_files_share_one_allowance(read, write):
    write(HEADER + ROW * 300, "days/1.csv")
    with pytest.raises(InputError, match="max_rows"):
        read(write(HEADER + ROW * 300, "days/2.csv").parent, max_rows=500)


@pytest.mark.parametrize(
    "source",
    [
        HEADER + "x" * 2000 + ROW,
        HEADER + ROW * 200 + "x" * 2000 + ROW + ROW,
        (json.dumps({"user": "a", "item": "b", "time": 1, "text": "x" * 2000}) + "\n") * 2,
        FRAME.assign(user="x" * 2000).to_parquet(),
    ],
    ids=["first row", "later row", "json", "parquet"],
)
def test_field_length(source, read):
    with pytest.raises(InputError, match="max_field_length"):
        read(source, max_field_length=1000)


def test_unpacked_size(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", HEADER + ROW * 10_000)
    for source in (tmp_path / "a.zip", gzip.compress((HEADER + ROW * 10_000).encode())):
        with pytest.raises(InputError, match="max_unpacked_gb"):
            read(source, max_unpacked_gb=0.0001)


def test_a_small_file_that_unpacks_to_gigabytes_is_refused_by_default(read, tmp_path):
    with pytest.raises(InputError, match="200 times its size"):
        read(gzip.compress(HEADER.encode()) + gzip.compress(ROW.encode() * 700_000) * 50)
    long_ids = pa.DictionaryArray.from_arrays(pa.array([0] * 50_000), ["x" * 500_000])
    table = pa.table({"user": long_ids, "item": long_ids, "time": [1] * 50_000})
    pq.write_table(table, tmp_path / "a.parquet", store_schema=False, write_statistics=False)
    with pytest.raises(InputError, match="past the limit"):
        read(tmp_path / "a.parquet")


def test_a_cell_in_a_sheets_far_corner(read, tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "user"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="XFD1048576"):
        read(tmp_path / "a.xlsx")

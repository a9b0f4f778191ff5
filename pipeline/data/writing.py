"""Tables out, a block at a time, in the format that the file's extension names."""

import csv
import gzip
import io
import json
import os
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.data.times import microseconds
from pipeline.errors import InputError

FORMATS = (".csv", ".tsv", ".parquet", ".json", ".jsonl")
_ROWS = 100_000


def table_format(path: Path) -> str:
    """The format that `path` asks for. Call it early to refuse a bad name before any work."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in FORMATS:
        raise InputError(f"Cannot tell a format from the name {path}. End it in {', '.join(FORMATS)}.")
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
    return suffix


def write_table(blocks: Iterable[pd.DataFrame], path: Path | None) -> None:
    """With no path, CSV goes to standard output. A file appears whole or not at all."""
    if path is None:
        sys.stdout.flush()
        for text in _delimited(blocks, ","):
            if hasattr(sys.stdout, "buffer"):  # UTF-8 whatever the locale; a notebook's stream has no bytes.
                sys.stdout.buffer.write(text.encode())
            else:
                sys.stdout.write(text)
        sys.stdout.flush()
        return
    kind = table_format(path)
    with replacing(path) as file:
        packed = path.suffix.lower() == ".gz"
        with gzip.GzipFile("", "wb", 6, file, mtime=0) if packed else nullcontext(file) as out:
            if kind == ".parquet":
                _parquet(blocks, out)
            elif kind in (".csv", ".tsv"):
                out.writelines(text.encode() for text in _delimited(blocks, "," if kind == ".csv" else "\t"))
            else:
                out.writelines(text.encode() for text in _json(blocks, lines=kind == ".jsonl"))


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is complete."""
    path = path.resolve()
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = partial.open("wb")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    try:
        with file:
            if path.exists():
                partial.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _slices(blocks: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    for block in blocks:
        for start in range(0, max(len(block), 1), _ROWS):
            yield block.iloc[start : start + _ROWS]


def _values(column: "pd.Series[Any]", for_spreadsheet: bool) -> list[Any]:
    """Plain Python values, with None for what is missing and times in ISO 8601."""
    if column.dtype.kind == "M":
        times = microseconds(column).view("datetime64[us]")
        text = pa.array(
            np.datetime_as_string(times, timezone="UTC").tolist(), pa.string(), mask=np.isnat(times)
        )
        return list(pc.replace_substring(text, ".000000Z", "Z").to_pylist())
    if column.dtype.kind in "iufb":
        missing = column.isna() | (column.isin([np.inf, -np.inf]) & (not for_spreadsheet))
        return (column.astype(object).where(~missing, None) if missing.any() else column).tolist()
    if not for_spreadsheet:
        return column.astype(object).where(column.notna(), None).tolist()
    text = pa.array(column.astype("str"), pa.large_string())
    # Text that already starts with apostrophes gets one more, so that reading takes off just ours.
    formula = pc.match_substring_regex(text, r"^'*[\t\r]*[=+\-@]")
    formula = pc.and_not(formula, pc.match_substring_regex(text, r"^[\pL\pN_.\-]+$"))
    if pc.any(formula).as_py():
        text = pc.if_else(formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)
    return list(text.to_pylist())


def _delimited(blocks: Iterable[pd.DataFrame], separator: str) -> Iterator[str]:
    for number, block in enumerate(_slices(blocks)):
        out = io.StringIO()
        columns = [_values(column, for_spreadsheet=True) for _, column in block.items()]
        rows: list[Sequence[Any]] = [_values(pd.Series(block.columns, dtype="str"), for_spreadsheet=True)] * (
            number == 0
        )
        rows += zip(*columns, strict=True)
        csv.writer(out, delimiter=separator, lineterminator="\n").writerows(rows)
        if "\r" in out.getvalue():  # Before Python 3.13, csv leaves a lone carriage return unquoted.
            out = io.StringIO()
            csv.writer(out, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(rows)
        yield out.getvalue()


def _json(blocks: Iterable[pd.DataFrame], lines: bool) -> Iterator[str]:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    lead = "" if lines else "[\n"
    for block in _slices(blocks):
        names = list(block.columns)
        rows = zip(*(_values(column, for_spreadsheet=False) for _, column in block.items()), strict=True)
        for row in rows:
            yield lead + encode(dict(zip(names, row, strict=True))) + "\n" * lines
            lead = "" if lines else ",\n"
    if not lines:
        yield "[]\n" if lead == "[\n" else "\n]\n"


def _parquet(blocks: Iterable[pd.DataFrame], out: Any) -> None:
    writer, empty = None, pa.table({})
    try:
        for block in blocks:
            table = pa.Table.from_pandas(block, preserve_index=False).replace_schema_metadata()
            # A first block may hold no title at all, and a later one some.
            fields = [f.with_type(pa.string()) if pa.types.is_null(f.type) else f for f in table.schema]
            if not len(table):
                empty = table.cast(pa.schema(fields))
                continue
            writer = writer or pq.ParquetWriter(out, pa.schema(fields))
            writer.write_table(table.cast(writer.schema))
        if writer is None:
            pq.write_table(empty, out)
    finally:
        if writer:
            writer.close()

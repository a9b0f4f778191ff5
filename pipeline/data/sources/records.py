"""Formats whose columns have names and types of their own: DataFrames, Parquet and JSON."""

import io
import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.data.sources.delimited import read_line
from pipeline.data.sources.nested import (
    ranking_as_impressions,
    record_paths,
    spread,
    type_paths,
    value_at,
    variant_records,
)
from pipeline.data.sources.table import (
    BLOCK_ROWS,
    HEAD_ROWS,
    Block,
    Job,
    Table,
    arrow_text,
    cell_text,
    numbered,
    series_text,
)
from pipeline.errors import InputError

MAX_JSON_DOCUMENT = 300_000_000  # One document is parsed whole, at several times its size.
_JSON_ROWS = 5_000
# Numbers stay as they are written: a long id would lose digits as a float.
_decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).decode


def frame_table(frame: pd.DataFrame, job: Job) -> Table:
    job.limits.check_rows("The DataFrame", len(frame))
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)

    def blocks(positions: list[int]) -> Iterator[Block]:
        parts = (frame.iloc[start : start + BLOCK_ROWS] for start in range(0, len(frame), BLOCK_ROWS))
        return numbered([series_text(part.iloc[:, at]) for at in positions] for part in parts)

    def head(at: int) -> list[str]:
        return list(map(cell_text, frame.iloc[:HEAD_ROWS, at]))

    if len(frame) and frame.columns.equals(pd.RangeIndex(frame.shape[1])):
        sample = [list(map(cell_text, row)) for row in frame.head(HEAD_ROWS).itertuples(index=False)]
        return Table("The DataFrame", [""] * frame.shape[1], blocks, head, sample)
    return Table("The DataFrame", list(map(str, frame.columns)), blocks, head)


def parquet_table(name: str, stream: IO[bytes], job: Job) -> Table:
    file, packed = pq.ParquetFile(stream), stream.seek(0, io.SEEK_END)
    job.limits.check_rows(name, file.metadata.num_rows)
    schema = file.schema_arrow
    paths = [path for field in schema for path in type_paths(field.type, (field.name,))]
    flat = [field.name for field in schema if not pa.types.is_nested(field.type)]

    def cells(batch: pa.RecordBatch, at: int) -> Any:
        column = batch[paths[at][0]]
        if paths[at][0] not in flat:
            return [value_at(value, paths[at][1:]) for value in column.to_pylist()]
        # A file of a few bytes can repeat one long cell a million times, so weigh it before decoding.
        if pa.types.is_dictionary(column.type):
            size = pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py()
            job.limits.check_size(name, size or 0, packed)
        return arrow_text(column)

    def batches(positions: list[int], rows: int) -> Iterator[pa.RecordBatch]:
        wanted = list(dict.fromkeys(paths[at][0] for at in positions))
        inside = tuple(f"{column}." for column in wanted)
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
        size = sum(c.total_uncompressed_size for c in chunks if f"{c.path_in_schema}.".startswith(inside))
        job.limits.check_size(name, size, packed)
        coded = [column for column in wanted if column in flat]
        # Reading ahead would keep the whole file in memory.
        reader = pq.ParquetFile(stream, read_dictionary=coded, pre_buffer=False, buffer_size=1 << 20)
        yield from reader.iter_batches(rows, columns=wanted)

    def blocks(positions: list[int]) -> Iterator[Block]:
        first = 1
        for batch in batches(positions, BLOCK_ROWS):
            rows = np.arange(first, first := first + len(batch))
            yield spread([cells(batch, at) for at in positions], rows, {}, job)

    def head(at: int) -> list[str]:
        batch = next(batches([at], HEAD_ROWS), None)
        return [] if batch is None else [str(cell) for cell in cells(batch, at)]

    return Table(name, [".".join(path) for path in paths], blocks, head)


def json_table(name: str, text: IO[str], size: int, start: str, job: Job) -> Table | None:
    """One object a line, or one document with an array of objects. `start` is the file's beginning."""
    first, _, others = start.strip().partition("\n")
    one_a_line = first.startswith("{") and (
        others.lstrip().startswith("{") if others else size > MAX_JSON_DOCUMENT
    )
    records: Iterator[tuple[int, Any]]
    if one_a_line and not first.rstrip().endswith("["):
        lines = enumerate(iter(lambda: read_line(text, name, job), ""), 1)
        records = ((number, _parsed(line)) for number, line in lines if line.strip())
    else:
        records = _document(name, text, size, job)
    if job.layout.keeps_all:
        records = ((number, each) for number, record in records for each in variant_records(record))
    elif job.layout.is_log:
        records = ((number, ranking_as_impressions(record)) for number, record in records)
    head = list(islice(records, _JSON_ROWS))
    if not head:
        return None
    paths = list(dict.fromkeys(path for _, record in head for path in record_paths(record)))

    def blocks(positions: list[int]) -> Iterator[Block]:
        for part in chain([head], iter(lambda: list(islice(records, _JSON_ROWS)), [])):
            columns = [[value_at(record, paths[at]) for _, record in part] for at in positions]
            bad = {at: str(record) for at, (_, record) in enumerate(part) if not isinstance(record, dict)}
            yield spread(columns, np.array([number for number, _ in part]), bad, job)

    def first_cells(at: int) -> list[str]:
        return [cell_text(value_at(record, paths[at])) for _, record in head[:HEAD_ROWS]]

    return Table(name, [".".join(path) for path in paths], blocks, first_cells)


def _parsed(line: str) -> Any:
    """A line's object, or else the line."""
    try:
        record = _decode(line)
    except (ValueError, RecursionError):
        record = None
    return record if isinstance(record, dict) else line.strip()


def _document(name: str, text: IO[str], size: int, job: Job) -> Iterator[tuple[int, Any]]:
    if size > MAX_JSON_DOCUMENT:
        raise InputError(
            f"{name} is one JSON document past the limit of {MAX_JSON_DOCUMENT // 10**6} MB. "
            "Export it as JSON lines."
        )
    content = text.read()
    try:
        document = _decode(content)
    except (ValueError, RecursionError) as error:
        lines = [
            (number, _parsed(line)) for number, line in enumerate(content.split("\n"), 1) if line.strip()
        ]
        if 2 * sum(isinstance(record, dict) for _, record in lines) > len(lines):
            return iter(lines)
        raise InputError(f"{name} is not valid JSON: {error}. Export it again.") from None
    if isinstance(document, dict) and (columns := _by_column(document, job)):
        document = [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    elif isinstance(document, dict) and job.layout.keeps_all and _is_keyed_by_id(document):
        document = [{"id": key} | record for key, record in document.items()]
    elif isinstance(document, dict):
        # An answer from an API wraps its rows, as in {"data": [...]}.
        arrays = [rows for rows in document.values() if isinstance(rows, list)]
        wrapped = len(arrays) == 1 and not job.layout.recognised(list(document))
        document = arrays[0] if wrapped else [document]
    if len(job.layout.roles) == 1:  # A list of ids may be just that.
        document = [{job.layout.roles[0]: row} if isinstance(row, str) else row for row in document]
    return enumerate(document, 1)


def _is_keyed_by_id(document: dict[str, Any]) -> bool:
    """Tell whether a document has a record for each key, as in {"7": {"name": "Mug"}, "8": {...}}."""
    return bool(document) and all(isinstance(record, dict) for record in document.values())


def _by_column(document: dict[str, Any], job: Job) -> list[list[Any]]:
    """The columns of a document that holds one per key, as pandas writes by default."""
    cells = list(document.values())
    if job.layout.recognised(list(document)) < len(job.layout.required):
        return []
    if all(isinstance(column, dict) and column.keys() == cells[0].keys() for column in cells):
        return [[column[key] for key in cells[0]] for column in cells]
    return cells if all(isinstance(column, list) and len(column) == len(cells[0]) for column in cells) else []

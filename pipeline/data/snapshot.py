"""Stores a log, or a part of one, as a Parquet file. Its ids are dictionary-coded to load fast."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.data.log import Array, Coded, Column, EventLog, Vocabulary
from pipeline.data.writing import replacing
from pipeline.errors import InputError

FORMAT_VERSION = 2  # Format 1 is the same without event, quantity, basket, guests and unrated events.
_KEY = b"temporec"
_REQUIRED = ("user", "item", "timestamp")


def save_snapshot(log: EventLog, path: Path) -> None:
    columns = {
        "user": _text(Coded(log.users, log.user), log.is_guest),
        "item": _text(Coded(log.items, log.item), np.zeros(len(log.items), bool)),
        "rating": None,  # It has always stood before the time.
        "timestamp": pa.array(log.time, pa.timestamp("us", "UTC")),
    }
    columns |= {name: _encoded(column) for name, column in log.fields.items()}
    columns = {name: column for name, column in columns.items() if column is not None}
    about = json.dumps({"format": FORMAT_VERSION, "declared_scale": log.declared_scale})
    with replacing(path) as file:
        # One row group stores each vocabulary once.
        pq.write_table(
            pa.table(columns, metadata={_KEY: about}),
            file,
            row_group_size=max(len(log), 1),
            dictionary_pagesize_limit=2**30,
            use_dictionary=[name for name in columns if name != "timestamp"],
            column_encoding={"timestamp": "DELTA_BINARY_PACKED"},
        )


def load_snapshot(path: Path) -> EventLog:
    try:
        with pq.ParquetFile(path) as file:
            table = file.read()
        about = json.loads((table.schema.metadata or {})[_KEY])
    except (OSError, pa.ArrowException, KeyError):
        raise InputError(
            f"The snapshot {path} is missing or damaged. Delete it, and run again to write it anew."
        ) from None
    if about["format"] not in (1, FORMAT_VERSION):
        raise InputError(
            f"The snapshot {path} has format {about['format']}, and this temporec reads formats up to "
            f"{FORMAT_VERSION}. Use the version that wrote it, or another --name."
        )
    users, items = _decoded(table["user"]), _decoded(table["item"])
    fields: dict[str, Column] = {
        name: _decoded(table[name]) if pa.types.is_dictionary(table[name].type) else np.array(table[name])
        for name in table.column_names
        if name not in _REQUIRED
    }
    if isinstance(basket := fields.get("basket"), Coded) and table["user"].null_count:
        users = users.with_guests(np.asarray(table["user"].is_null()), basket)
    time = np.array(table["timestamp"].cast(pa.int64()))
    scale = tuple(about["declared_scale"]) if about["declared_scale"] else None
    return EventLog.of(users, items, time, fields, scale)


def _encoded(column: Column) -> pa.Array:
    """Return an optional field's column for Arrow, with null for each blank."""
    if isinstance(column, Coded):
        return _text(column, column.vocabulary.ids == "")
    return pa.array(column, from_pandas=True)


def _text(column: Coded, is_null: Array) -> pa.Array:
    codes = pa.array((np.cumsum(~is_null, dtype=np.int32) - 1)[column.codes], mask=is_null[column.codes])
    return pa.DictionaryArray.from_arrays(codes, pa.array(column.vocabulary.ids[~is_null], pa.string()))


def _decoded(column: pa.ChunkedArray) -> Coded:
    """Return a column of text, with the empty text for each null."""
    coded = column.combine_chunks()
    texts = pa.concat_arrays([coded.dictionary, pa.array([""] * bool(coded.null_count), pa.string())])
    codes = np.array(coded.indices.fill_null(len(texts) - 1))
    if pc.all(pc.less(texts[:-1], texts[1:])).as_py():  # As a vocabulary was, when it was saved.
        return Coded(Vocabulary(texts.to_numpy(zero_copy_only=False)), codes)
    vocabulary, position = Vocabulary.encode(texts.to_pandas())
    return Coded(vocabulary, position[codes])

"""A log as one Parquet file: plain columns for any tool, and dictionary-coded ids for a fast load."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.data.log import Array, EventLog, Vocabulary
from pipeline.data.writing import replacing
from pipeline.errors import InputError

FORMAT_VERSION = 1
_KEY = b"temporec"


def save_snapshot(log: EventLog, path: Path) -> None:
    columns = {
        "user": pa.DictionaryArray.from_arrays(log.user, pa.array(log.users.ids, pa.string())),
        "item": pa.DictionaryArray.from_arrays(log.item, pa.array(log.items.ids, pa.string())),
        **({} if log.rating is None else {"rating": log.rating}),
        "timestamp": pa.array(log.time, pa.timestamp("us", "UTC")),
    }
    about = json.dumps({"format": FORMAT_VERSION, "declared_scale": log.declared_scale})
    with replacing(path) as file:
        # One row group stores each vocabulary once.
        pq.write_table(
            pa.table(columns, metadata={_KEY: about}),
            file,
            row_group_size=max(len(log), 1),
            dictionary_pagesize_limit=2**30,
            use_dictionary=["user", "item", "rating"],
            column_encoding={"timestamp": "DELTA_BINARY_PACKED"},
        )


def load_snapshot(path: Path) -> EventLog:
    try:
        with pq.ParquetFile(path) as file:
            table = file.read()
        about = json.loads((table.schema.metadata or {})[_KEY])
    except (OSError, pa.ArrowException, KeyError):
        raise InputError(f"The snapshot {path} is missing or damaged. Run again to write it anew.") from None
    if about["format"] != FORMAT_VERSION:
        raise InputError(
            f"The snapshot {path} has format {about['format']}, and this temporec reads format "
            f"{FORMAT_VERSION}. Use the version that wrote it, or another --name."
        )
    (users, user), (items, item) = _decoded(table["user"]), _decoded(table["item"])
    rating = np.array(table["rating"]) if "rating" in table.column_names else None
    time = np.array(table["timestamp"].cast(pa.int64()))
    scale = tuple(about["declared_scale"]) if about["declared_scale"] else None
    return EventLog(users, items, user, item, time, rating, scale)


def _decoded(column: pa.ChunkedArray) -> tuple[Vocabulary, Array]:
    coded = column.combine_chunks()
    vocabulary, position = Vocabulary.encode(coded.dictionary.to_pandas())
    return vocabulary, position[np.asarray(coded.indices)]

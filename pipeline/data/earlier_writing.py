"""Regroups a log's earlier events by user, in memory that does not grow with their number."""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.data import parts
from pipeline.data.earlier import batch_of
from pipeline.data.log import Array, Coded, EventLog
from pipeline.data.parts import PartedLog
from pipeline.home import home
from pipeline.kernels.order import grouped, offsets

# A user keeps so many last events. Of older ones they keep the last of each kind with each item, which is
# enough to bar it.
WHOLE_EVENTS = 256
_TYPES = {
    "item": np.int32,
    "time": np.int64,
    "details": np.uint32,
    "rating": np.float32,
    "quantity": np.float32,
    "event": np.int32,
}
_SPILLED = pa.schema([("user", pa.string()), *((k, pa.from_numpy_dtype(t)) for k, t in _TYPES.items())])
Codes = dict[str, int]


def write_earlier(whole: PartedLog, start: int, matters: Callable[[EventLog], Array], path: Path) -> None:
    """Write the file of `EarlierEvents` for the time before `start`, with the events that `matters` marks.

    Guests get no lists, so they are left out.
    """
    before = whole.until(start - 1)
    logs = (log.take(~log.is_guest[log.user] & matters(log)) for log in before.logs())
    batches, fields = 1 + len(before) // parts.PART_EVENTS, {"item", "time", "details"}
    codes: dict[str, Codes] = {"item": {}, "event": {"": 0}}
    with tempfile.TemporaryFile(dir=home("tmp")) as spill:
        with pa.ipc.new_file(spill, _SPILLED) as writer:
            for log in logs:
                fields.update(log.fields)
                for piece in _pieces(log, batches, codes):
                    writer.write_batch(piece)
        pieces = pa.ipc.open_file(spill)
        ids = {name: pa.array(list(own), pa.string()) for name, own in codes.items()}
        names = [name for name in _TYPES if name in fields]
        schema = _by_user(_SPILLED.empty_table(), names, ids).schema
        with pa.ipc.new_file(str(path), schema) as writer:
            for batch in range(batches):
                own = map(pieces.get_batch, range(batch, pieces.num_record_batches, batches))
                writer.write_batch(_by_user(pa.Table.from_batches(own, _SPILLED), names, ids))


def _pieces(log: EventLog, batches: int, codes: dict[str, Codes]) -> Iterable[pa.RecordBatch]:
    """Return the log's events of each batch, with their texts numbered by `codes`."""
    blank = np.full(len(log), np.nan)
    columns = {
        "item": _numbered(Coded(log.items, log.item), codes["item"]),
        "time": log.time,
        "details": log.details_hash,
        "rating": blank if log.rating is None else log.rating,
        "quantity": blank if log.quantity is None else log.quantity,
        "event": _numbered(log.event, codes["event"]) if log.event else np.zeros(len(log)),
    }
    batch = np.array([batch_of(user, batches) for user in log.users.ids], np.int32)
    start, rows = grouped(batch[log.user], np.arange(len(log)), batches)
    user = pa.array(log.users.ids, pa.string()).take(log.user[rows])
    table = pa.record_batch([user, *(columns[k][rows].astype(kind) for k, kind in _TYPES.items())], _SPILLED)
    return (table[start[at] : start[at + 1]] for at in range(batches))


def _numbered(column: Coded, codes: Codes) -> Array:
    numbers = [codes.setdefault(text, len(codes)) for text in column.vocabulary.ids]
    return np.asarray(np.array(numbers, np.int32)[column.codes])


def _by_user(table: pa.Table, names: list[str], ids: dict[str, pa.Array]) -> pa.RecordBatch:
    """Return a row for each user of the table, with the columns `names` of the events that they keep."""
    users, user = Coded.of(table["user"].to_pandas())
    start, rows = grouped(user, np.arange(len(user)), len(users))
    columns = {name: np.asarray(table[name])[rows] for name in _TYPES}
    user = user[rows]
    is_kept = np.ones(len(user), bool)
    old = np.flatnonzero(np.arange(len(user)) < start[user + 1] - WHOLE_EVENTS)
    kinds = {"user": user[old], "item": columns["item"][old], "event": columns["event"][old]}
    is_kept[old] = ~pd.DataFrame(kinds | {"is_return": columns["quantity"][old] < 0}).duplicated(keep="last")
    kept = (pa.array(columns[name][is_kept]) for name in names)
    arrays = [
        pa.DictionaryArray.from_arrays(column, ids[name]) if name in ids else column
        for name, column in zip(names, kept, strict=True)
    ]
    start = offsets(np.bincount(user[is_kept], minlength=len(users)))
    events = pa.LargeListArray.from_arrays(start, pa.StructArray.from_arrays(arrays, names))
    return pa.record_batch({"user": pa.array(users.ids, pa.string()), "events": events})

"""Users' events from before the window that a model was fitted on. They are read from disk as needed.

They are an Arrow file with a row for each user, who is in the batch that `batch_of` names. A batch is in
order of user, so a user is found without an index in memory, and processes share the file's pages.
"""

import mmap
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.ids import without_float
from pipeline.data.log import UNKNOWN, Array, Coded, Column, EventLog, Vocabulary
from pipeline.data.parts import joined
from pipeline.data.writing import replacing

_USERS_HELD = 1000


def batch_of(user: str, batches: int) -> int:
    return zlib.crc32(without_float(user).encode(errors="replace")) % batches


class MappedFile:
    """A file's bytes, which are read as they are needed. They stay readable after the file is deleted."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self.bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._users_read = 0

    def note_read(self, users: int) -> None:
        """Now and then, hand back the pages that were read, or all would count as this process's memory."""
        self._users_read += users
        if self._users_read >= _USERS_HELD:
            self._users_read = 0
            self.bytes.madvise(mmap.MADV_DONTNEED)


class _Batch:
    """A record batch as NumPy views. The events of row r are at start[r]:start[r + 1]."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self.arrow, self.users, self.start = batch, batch["user"], np.asarray(batch["events"].offsets)
        events = batch["events"].values
        columns = {field.name: events.field(field.name) for field in events.type}
        self.ids = {name: c.dictionary for name, c in columns.items() if pa.types.is_dictionary(c.type)}
        self.columns = {name: np.asarray(c.indices if name in self.ids else c) for name, c in columns.items()}

    def find(self, user: str) -> tuple[str, slice]:
        """Return the user's id as it is spelled here, and their events. As in a vocabulary, 12.0 is 12."""
        plain = without_float(user)
        for spelling in dict.fromkeys((user, plain)):
            row = bisect_left(self.users, spelling, key=pa.StringScalar.as_py)
            if row < len(self.users) and without_float(found := self.users[row].as_py()) == plain:
                return found, slice(self.start[row], self.start[row + 1])
        return user, slice(0, 0)

    def with_items(self, items: pa.Array) -> pa.RecordBatch:
        """Return the batch with other ids for its items' codes."""
        events = self.arrow["events"]
        columns = dict(zip(events.values.type.names, events.values.flatten(), strict=True))
        columns["item"] = pa.DictionaryArray.from_arrays(columns["item"].indices, items)
        values = pa.StructArray.from_arrays(columns.values(), list(columns))
        return self.arrow.set_column(1, "events", pa.LargeListArray.from_arrays(events.offsets, values))


class _ItemCodes:
    """Turns the file's codes of items into a vocabulary's.

    An id that was not found is looked up again once the vocabulary has grown.
    """

    def __init__(self, ids: pa.Array) -> None:
        self._ids, self._codes = ids, np.full(len(ids), UNKNOWN, np.int32)
        self._size_at_lookup = np.zeros(len(ids), np.int32)

    def among(self, items: Vocabulary, codes: Array) -> Array:
        size = len(items)
        is_due = (self._size_at_lookup[codes] < size) & (self._codes[codes] == UNKNOWN)
        if len(due := np.unique(codes[is_due])):
            self._codes[due] = items.lookup(self._ids.take(due).to_pylist())
            self._size_at_lookup[due] = size
        return np.asarray(self._codes[codes])


@dataclass(frozen=True, eq=False)
class EarlierEvents:
    """The logs that it returns are in order of user, and then of time."""

    load: Callable[[], MappedFile]  # is called when the file is first needed
    removed: frozenset[str] = frozenset()  # users who are still in the file, but not in what is read of it

    @classmethod
    def open(cls, path: Path) -> "EarlierEvents":
        file = MappedFile(path)
        return cls(lambda: file)

    def without(self, users: Iterable[str]) -> "EarlierEvents":
        return replace(self, removed=self.removed.union(self._batch_of(user).find(user)[0] for user in users))

    def users(self) -> Iterator[list[str]]:
        """Yield the ids of all users, some at a time."""
        for batch in self._batches:
            yield [user for user in batch.users.to_pylist() if user not in self.removed]

    def of_users(self, users: Sequence[str], items: Vocabulary | None = None) -> EventLog:
        """Return the events of these users, who are the log's `users` in the order given.

        With `items`, the log has that vocabulary, which may grow between calls but must keep its codes. Other
        items are UNKNOWN, so such a log is only for reading its columns.
        """
        places = []
        for batch, user in zip(map(self._batch_of, users), users, strict=True):
            found, rows = batch.find(user)
            places.append((batch, slice(0, 0) if found in self.removed else rows))
        lengths = [rows.stop - rows.start for _, rows in places]
        codes = np.arange(len(users), dtype=np.int32).repeat(lengths)
        log = self._log(Coded(Vocabulary(users), codes), places, items)
        self._file.note_read(len(users))
        return log

    def of_item(self, item: str) -> EventLog:
        """Return all users' events with an item. It reads through the whole file."""
        code = self._batches[0].ids["item"].index(item).as_py()
        return joined(self._some(batch, batch.columns["item"] == code) for batch in self._scan())

    def newest(self, count: int) -> Iterator[EventLog]:
        """Yield about so many of the newest events, as logs of different users."""
        share = count / max(sum(len(batch.columns["time"]) for batch in self._batches), 1)
        sample = self._batches[0].columns["time"]  # A hash chose its users.
        start = np.quantile(sample, 1 - share) if share < 1 and len(sample) else -np.inf
        return (self._some(batch, batch.columns["time"] >= start) for batch in self._scan())

    def save(self, path: Path) -> None:
        with replacing(path) as file, pa.ipc.new_file(file, self._batches[0].arrow.schema) as writer:
            for batch in self._remaining() if self.removed else (batch.arrow for batch in self._scan()):
                writer.write_batch(batch)

    @cached_property
    def _file(self) -> MappedFile:
        return self.load()

    @cached_property
    def _batches(self) -> list[_Batch]:
        file = pa.ipc.open_file(pa.py_buffer(self._file.bytes))
        return [_Batch(file.get_batch(number)) for number in range(file.num_record_batches)]

    @cached_property
    def _item_codes(self) -> WeakKeyDictionary[Vocabulary, _ItemCodes]:
        return WeakKeyDictionary()

    def _scan(self) -> Iterator[_Batch]:
        """Yield each batch to a caller that reads all of it."""
        for batch in self._batches:
            yield batch
            self._file.note_read(len(batch.users))

    def _batch_of(self, user: str) -> _Batch:
        return self._batches[batch_of(user, len(self._batches))]

    def _is_kept(self, batch: _Batch) -> Array:
        """Tell for each of the batch's users whether they are not removed."""
        return ~np.asarray(pc.is_in(batch.users, pa.array(self.removed, pa.string())), bool)

    def _remaining(self) -> Iterator[pa.RecordBatch]:
        """Yield the batches without the removed users, and without the ids of items that only they had."""
        items = self._batches[0].ids["item"]
        is_used = np.zeros(len(items), bool)
        for batch in self._scan():
            is_used[batch.columns["item"][self._is_kept(batch).repeat(np.diff(batch.start))]] = True
        items = pc.if_else(is_used, items, "")
        return (batch.with_items(items).filter(self._is_kept(batch)) for batch in self._scan())

    def _some(self, batch: _Batch, is_chosen: Array) -> EventLog:
        rows = np.flatnonzero(is_chosen)
        user = np.searchsorted(batch.start, rows, "right") - 1
        is_kept = self._is_kept(batch)[user]
        return self._log(_decoded(batch.users, user[is_kept]), [(batch, rows[is_kept])])

    def _log(
        self, users: Coded, places: Sequence[tuple[_Batch, slice | Array]], items: Vocabulary | None = None
    ) -> EventLog:
        first = self._batches[0]
        columns = {
            name: np.concatenate([empty[:0], *(batch.columns[name][rows] for batch, rows in places)])
            for name, empty in first.columns.items()
        }
        if items is None:
            item = _decoded(first.ids["item"], columns.pop("item"))
        else:
            if items not in self._item_codes:
                self._item_codes[items] = _ItemCodes(first.ids["item"])
            item = Coded(items, self._item_codes[items].among(items, columns.pop("item")))
        texts = {name: _decoded(ids, columns.pop(name)) for name, ids in first.ids.items() if name != "item"}
        time, details = columns.pop("time"), columns.pop("details")
        fields: dict[str, Column] = {name: column.astype(np.float64) for name, column in columns.items()}
        log = EventLog.of(users, item, time, fields | texts)
        vars(log)["details_hash"] = details  # It also covers the fields that are not kept here.
        return log


def _decoded(ids: pa.Array, codes: Array) -> Coded:
    used, codes = np.unique(codes, return_inverse=True)
    return Coded(Vocabulary(ids.take(used).to_numpy(zero_copy_only=False)), codes.astype(np.int32))

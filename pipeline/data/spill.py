"""A list of large things that keeps them on disk, for data that is worked on one piece at a time."""

import mmap
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import IO, Any, Generic, TypeVar

import pyarrow as pa

from pipeline.data.log import EventLog, Vocabulary
from pipeline.data.parts import Part, PartedLog
from pipeline.errors import RunError
from pipeline.home import home

Piece = TypeVar("Piece")


class Spill(Generic[Piece]):
    """Holds a single piece in memory, and more than one in a file under the home's `tmp`.

    The file has no name, so no other process can open it. Its space is freed with this object, or when the
    process ends in any way.
    """

    def __init__(self, pieces: Iterable[Piece] = ()) -> None:
        self._held: list[Piece] = []
        self._file: IO[bytes] | None = None
        self._ends = [0]
        for piece in pieces:
            self.append(piece)

    def __len__(self) -> int:
        return len(self._held) + len(self._ends) - 1

    def __iter__(self) -> Iterator[Piece]:
        return (self[at] for at in range(len(self)))

    def __getitem__(self, at: int) -> Piece:
        if self._file is None:
            return self._held[at]
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as file:
            file.seek(self._ends[at])
            piece: Piece = pickle.load(file)
        return piece

    def append(self, piece: Piece) -> None:
        self._held.append(piece)
        if len(self) > 1:
            while self._held:
                self._write(self._held.pop(0))

    def _write(self, piece: Piece) -> None:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=home("tmp"))  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            _Pickler(self._file, protocol=5).dump(piece)
            self._file.flush()
            self._ends.append(self._file.tell())
        except OSError as error:
            raise RunError(
                f"Cannot keep the rows of a large source in the home's tmp folder: {error.strerror}. "
                "Make room on its disk, or set TEMPOREC_HOME to a folder on another."
            ) from None


def spilled(logs: Iterable[EventLog]) -> PartedLog:
    """Return logs of consecutive stretches of time as the parts of one log. Empty ones are left out."""
    spill, parts = Spill[EventLog](), list[Part]()
    for log in filter(len, logs):
        parts.append(replace(Part.of(log), load=partial(spill.__getitem__, len(spill))))
        spill.append(log)
    return PartedLog(parts)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Write a vocabulary as one Arrow array, which is several times quicker than each id in turn."""
        if isinstance(value, Vocabulary):
            return _vocabulary, (pa.array(value.ids, pa.large_string()),)
        return NotImplemented


def _vocabulary(ids: pa.Array) -> Vocabulary:
    return Vocabulary(ids.to_numpy(zero_copy_only=False))

"""The text of a source's rows, in chunks that each fit in memory."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.log import Array
from pipeline.data.spill import Spill

ALL_ROWS = sys.maxsize  # as the size of a chunk, for a source that is wanted in memory anyway
_ROW_BYTES = 160  # Rows with more text than this make for smaller chunks.
_ENTRY_BYTES = 4  # about the least that an id takes in a list of them
Texts = dict[str, pa.ChunkedArray]


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a source."""

    text: Texts  # by role
    file: Array  # each row's place among the source's files
    row: Array  # each row's number in its file
    malformed: dict[int, str]  # position → the whole row, where it could not be cut into cells
    others: Texts = field(default_factory=dict)  # by folded name, for `where` or a layout that keeps all

    def __len__(self) -> int:
        return len(self.row)

    @property
    def is_malformed(self) -> Array:
        rows = np.zeros(len(self), bool)
        rows[list(self.malformed)] = True
        return rows

    def take(self, rows: Array) -> "Chunk":
        """Return the rows at these positions."""
        text, others = ({name: c.take(rows) for name, c in each.items()} for each in (self.text, self.others))
        malformed = {at: self.malformed[rows[at]] for at in np.flatnonzero(self.is_malformed[rows]).tolist()}
        return Chunk(text, self.file[rows], self.row[rows], malformed, others)

    def weight(self) -> int:
        """Return about how many ordinary rows take as much memory, once lists of items have become rows."""
        rows = len(self)
        if "shown" in self.text:
            rows += (pc.sum(pc.binary_length(self.text["shown"])).as_py() or 0) // _ENTRY_BYTES
        if "item" in self.text:
            rows += len(self) * (pc.mean(pc.count_substring(self.text["item"][:1000], " ")).as_py() or 0)
        size = sum(column.nbytes for column in [*self.text.values(), *self.others.values()])
        return int(max(rows, size // _ROW_BYTES))


class Chunks:
    """Rows in chunks of at most `most` rows. Each role is kept apart, so that it can be read alone."""

    def __init__(self, pieces: Iterable[Chunk], most: int) -> None:
        self.most, self.sizes, self.has_malformed = most, list[int](), False
        self._rest = Spill[Chunk]()
        self._text: dict[str, Spill[pa.ChunkedArray | None]] = {}
        for chunk in _regrouped(pieces, most):
            for role in chunk.text.keys() - self._text.keys():
                self._text[role] = Spill([None] * len(self.sizes))
            for role, column in self._text.items():
                column.append(chunk.text.get(role))
            self._rest.append(replace(chunk, text={}))
            self.sizes.append(len(chunk))
            self.has_malformed |= bool(chunk.malformed)

    def column(self, role: str) -> Iterator[pa.ChunkedArray]:
        """Yield the role's cells in each chunk."""
        return (self.cells(role, at) for at in range(len(self.sizes)))

    def cells(self, role: str, at: int) -> pa.ChunkedArray:
        """Return the role's cells in one chunk. They are blank where a file lacks the column."""
        column = self._text[role][at] if role in self._text else None
        return blanks(self.sizes[at]) if column is None else column

    def chunk(self, at: int, roles: Iterable[str] = ()) -> Chunk:
        """Return one chunk, with the text of only these roles."""
        return replace(self._rest[at], text={role: self.cells(role, at) for role in roles})

    def each(self, roles: Iterable[str] = ()) -> Iterator[Chunk]:
        return (self.chunk(at, roles) for at in range(len(self.sizes)))


def blanks(rows: int) -> pa.ChunkedArray:
    return pa.chunked_array([pa.repeat(pa.scalar("", pa.large_string()), rows)])


def _regrouped(pieces: Iterable[Chunk], most: int) -> Iterator[Chunk]:
    """Yield the same rows in chunks that weigh about `most` or less. There is one even if it is empty."""
    pending, held = list[Chunk](), 0
    for piece in filter(len, pieces):
        weight = piece.weight()
        count = min(-(-weight // most), len(piece))
        for part in [piece] if count == 1 else map(piece.take, np.array_split(np.arange(len(piece)), count)):
            if pending and held + weight // count > most:
                yield _joined(pending)
                pending, held = [], 0
            pending.append(part)
            held += weight // count
    yield _joined(pending)


def _joined(pieces: Sequence[Chunk]) -> Chunk:
    def columns(tables: list[Texts]) -> Texts:
        return {
            name: pa.chunked_array(
                array
                for table, piece in zip(tables, pieces, strict=True)
                for array in (table[name] if name in table else blanks(len(piece))).chunks
            )
            for name in dict.fromkeys(name for table in tables for name in table)
        }

    starts = np.cumsum([0, *map(len, pieces)]).tolist()
    return Chunk(
        columns([piece.text for piece in pieces]),
        np.concatenate([np.empty(0, np.int32), *(piece.file for piece in pieces)]),
        np.concatenate([np.empty(0, np.int64), *(piece.row for piece in pieces)]),
        {
            start + at: line
            for start, piece in zip(starts, pieces, strict=False)
            for at, line in piece.malformed.items()
        },
        columns([piece.others for piece in pieces]),
    )

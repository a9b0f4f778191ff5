"""The cells that a source holds for each role, as text, gathered from all its tables."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.reading import DataSettings
from pipeline.data.chunks import ALL_ROWS, Chunk, Chunks, Texts, blanks
from pipeline.data.columns import Layout, clock_column
from pipeline.data.keys import keyed
from pipeline.data.log import Array
from pipeline.data.names import folded, plain
from pipeline.data.sources import Source, label, tables
from pipeline.data.sources.limits import Limits
from pipeline.data.sources.table import Job, Table
from pipeline.data.spill import Spill
from pipeline.data.times import matches
from pipeline.data.where import columns_in, rows_meeting
from pipeline.errors import InputError

_FULL_SHEET = 2**20 - 1
_APPLIES_TO = {
    "table": "a database with no #table",
    "query": "a database with no #table",
    "sheet": "a workbook",
}


@dataclass(frozen=True)
class Cells:
    source: str
    chunks: Chunks
    columns: dict[str, str]  # role → the name taken
    unused: list[str]
    files: list[str]
    notes: list[str]
    filtered: int = 0  # rows that `where` left out
    header: tuple[str, ...] = ()  # the names of the last file's columns
    spent: tuple[str, ...] = ()  # roles whose column became rows, and so has no cells

    def __len__(self) -> int:
        return sum(self.chunks.sizes)

    def __iter__(self) -> Iterator[Chunk]:
        return self.chunks.each(self.roles)

    @property
    def roles(self) -> list[str]:
        """The roles that have cells."""
        return [role for role in self.columns if role not in self.spent]

    @cached_property
    def whole(self) -> Chunk:
        """All rows of a source that was gathered in one chunk."""
        (chunk,) = self
        return chunk

    def with_rows(self, pieces: Iterable[Chunk]) -> "Cells":
        """Return the same source with these rows in place of its own."""
        return replace(self, chunks=Chunks(pieces, self.chunks.most))

    def describe(self, positions: Array, at: int = 0) -> pd.DataFrame:
        """Return where these rows of the chunk `at` are in the source, and what they hold."""
        chunk = self.chunks.chunk(at)
        frame = {
            "file": pa.array(self.files, pa.string()).take(chunk.file[positions]),
            "row": chunk.row[positions],
        }
        for role in self.roles:
            frame[role] = self.chunks.cells(role, at).take(positions) if len(positions) else blanks(0)
        if self.chunks.has_malformed:
            frame["text"] = pa.array(
                [chunk.malformed.get(row, "") for row in positions.tolist()], pa.string()
            )
        return pd.DataFrame(pa.table(frame).to_pandas())


def gather(source: Source, layout: Layout, settings: DataSettings, most_rows: int = ALL_ROWS) -> Cells:
    """Return the source's cells, in chunks of at most `most_rows` rows."""
    job = Job(layout.choosing(settings.columns), settings, Limits(settings))
    is_the_log = layout.is_log and not layout.is_addition
    gathering = _Gathering(job, settings.where if is_the_log else None)
    with closing(tables(source, job)) as found:
        chunks = Chunks((piece for table in found for piece in gathering.pieces(table)), most_rows)
    for key, kind in _APPLIES_TO.items():
        if is_the_log and getattr(settings, key) and key not in job.applied:
            raise InputError(
                f"The setting {key} applies only to {kind}, and {label(source)} is none. Remove it. "
                "To choose rows of any source, use where."
            )
    taken, notes = gathering.taken, list(dict.fromkeys(job.notes))
    columns = {role: " / ".join(taken[role]) for role in layout.roles + layout.details if role in taken}
    cells = Cells(
        label(source),
        chunks,
        columns,
        gathering.unused,
        gathering.files,
        notes,
        header=tuple(gathering.names),
    )
    return _only(cells, gathering.condition, settings) if gathering.condition and len(cells) else cells


@dataclass
class _Gathering:
    """Reads one table after another, and notes their columns."""

    job: Job
    condition: str | None
    files: list[str] = field(default_factory=list)
    taken: dict[str, dict[str, None]] = field(default_factory=dict)  # role → its names in the files
    unused: list[str] = field(default_factory=list)  # of the last file, as are the names
    names: list[str] = field(default_factory=list)

    def pieces(self, table: Table) -> Iterator[Chunk]:
        job, layout = self.job, self.job.layout
        table, keys = keyed(table, job) if layout.known and table.sample is None else (table, {})
        positions = _positions(table, keys, job)
        self._note_columns(table, positions)
        needed = max(at for role, at in positions.items() if role not in layout.details)
        asked = columns_in(self.condition, self.names) if self.condition else []
        if layout.keeps_all:
            distinct = {folded(name): at for at, name in reversed(list(enumerate(self.names)))}
            asked = sorted(set(distinct.values()) - set(positions.values()))
        wanted, count = list(dict.fromkeys([*positions.values(), *asked])), 0
        for block in table.blocks(wanted):
            job.limits.hold(table.name, block.columns)
            cells = {at: c.cast(pa.large_string()) for at, c in zip(wanted, block.columns, strict=True)}
            text = {role: cells[at] for role, at in positions.items()}
            if "clock" in text:
                text["timestamp"] = _with_clock(text["timestamp"], text.pop("clock"))
            bad = {at: line for at, line in block.malformed.items() if block.short.get(at, 0) <= needed}
            file = np.full(len(block.rows), len(self.files) - 1, np.int32)
            others = {folded(self.names[at]): cells[at] for at in asked}
            yield Chunk(_filled(text), file, block.rows, bad, _filled(others))
            count += len(block.rows)
        if count == _FULL_SHEET:
            job.notes.append(f"{table.name} has exactly as many rows as fit a spreadsheet. Was it cut off?")

    def _note_columns(self, table: Table, positions: dict[str, int]) -> None:
        if self.files and (odd := (positions.keys() ^ self.taken.keys()) & set(self.job.layout.roles)):
            raise InputError(
                f"Only one of {self.files[0]} and {table.name} has a {odd.pop()} column. "
                "Give the files the same columns, or choose some with a glob such as 'logs/2024-*.csv'."
            )
        self.files.append(table.name)
        self.unused = [name for at, name in enumerate(table.names) if name and at not in positions.values()]
        self.names = [name.strip() or f"column {at + 1}" for at, name in enumerate(table.names)]
        for role in positions.keys() - {"clock"}:
            has_clock = role == "timestamp" and "clock" in positions
            clock = f" + {self.names[positions['clock']]}" if has_clock else ""
            self.taken.setdefault(role, {})[self.names[positions[role]] + clock] = None


def _filled(columns: dict[str, pa.Array]) -> Texts:
    return {name: pa.chunked_array([column.fill_null("")]) for name, column in columns.items()}


def _only(cells: Cells, condition: str, settings: DataSettings) -> Cells:
    """Return the rows that meet the condition."""
    meeting = Spill(
        rows_meeting(condition, lambda: (c.others for c in cells.chunks.each()), cells.chunks.sizes, settings)
    )
    if not any(rows.any() for rows in meeting):
        raise InputError(f"None of the {len(cells):,} rows of {cells.source} meets the condition in where.")
    # The cells of a malformed row cannot be trusted, so it stays to be rejected.
    kept = cells.with_rows(
        replace(chunk, others={}).take(np.flatnonzero(rows | chunk.is_malformed))
        for chunk, rows in zip(cells, meeting, strict=True)
    )
    return replace(kept, filtered=len(cells) - len(kept))


def _positions(table: Table, keys: dict[str, int], job: Job) -> dict[str, int]:
    layout = job.layout
    if table.sample is not None:
        return layout.by_position(table.sample, len(table.names), table.name)
    names = list(table.names)
    # `order_date` and `order_time` are one time in two columns, and not two candidates.
    clocks = {day: at for day in range(len(names)) if (at := clock_column(names, day)) is not None}
    for at in clocks.values():
        if plain(names[at]) != plain(layout.chosen.get("timestamp", "")):
            names[at] = f"{names[at]} (time of day)"
    found = layout.by_name(names, table.head, table.name, keys, job.notes)
    positions = {role: found[role] for role in layout.roles + layout.details if role in found}
    if (clock := clocks.get(positions.get("timestamp", -1))) is not None and clock not in positions.values():
        positions["clock"] = clock
    return positions


def _with_clock(day: pa.Array, clock: pa.Array) -> pa.Array:
    day, clock = pc.utf8_trim_whitespace(day), pc.utf8_trim_whitespace(clock)
    day = pc.replace_substring_regex(day, r"[ T]00:00:00(\.0+)?$", "")
    space = pa.scalar(" ", day.type)
    joined = pc.if_else(matches(clock, r"^\d\d?:\d\d"), pc.binary_join_element_wise(day, clock, space), day)
    # The other column may hold the whole time.
    return pc.if_else(matches(clock, r"^(\d{9,}|\d{4}-\d\d-\d\d[ T])"), clock, joined)

"""The cells that a source holds for each role, as text, gathered from all its tables."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.reading import DataSettings
from pipeline.data.columns import Layout, clock_column, plain
from pipeline.data.log import Array
from pipeline.data.sources import Source, label, tables
from pipeline.data.sources.limits import Limits
from pipeline.data.sources.table import Job, Table
from pipeline.data.times import matches
from pipeline.errors import InputError

_FULL_SHEET = 2**20 - 1


@dataclass(frozen=True)
class Cells:
    source: str
    text: dict[str, pa.ChunkedArray]
    columns: dict[str, str]  # role → the name taken
    unused: list[str]
    row: Array
    files: list[str]
    file_ends: Array
    malformed: dict[int, str]  # position → the whole row, where it could not be cut into cells
    notes: list[str]

    def __len__(self) -> int:
        return len(self.row)

    def describe(self, positions: Array) -> pd.DataFrame:
        """Where these rows are in the source, and what they hold."""
        file = pa.array(self.files, pa.string()).take(np.searchsorted(self.file_ends, positions, "right"))
        frame = {"file": file, "row": self.row[positions]}
        frame |= {role: column.take(positions) for role, column in self.text.items()}
        if self.malformed:
            frame["text"] = pa.array([self.malformed.get(at, "") for at in positions.tolist()], pa.string())
        return pd.DataFrame(pa.table(frame).to_pandas())


def gather(source: Source, layout: Layout, settings: DataSettings) -> Cells:
    job = Job(layout.choosing(settings.columns), settings, Limits(settings))
    chunks: dict[str, list[pa.Array]] = {}
    taken: dict[str, dict[str, None]] = {}
    rows: list[Array] = [np.empty(0, np.int64)]
    files: list[str] = []
    unused: list[str] = []
    malformed: dict[int, str] = {}
    ends: list[int] = []
    count = 0
    with closing(tables(source, job)) as found:
        for table in found:
            positions = _positions(table, job.layout)
            if files and (odd := (set(positions) - {"clock"}) ^ set(chunks)):
                raise InputError(
                    f"Only one of {files[0]} and {table.name} has a {odd.pop()} column. "
                    "Give the files the same columns, or choose some with a glob such as 'logs/2024-*.csv'."
                )
            files.append(table.name)
            unused = [name for at, name in enumerate(table.names) if name and at not in positions.values()]
            for role in (role for role in layout.roles if role in positions):
                chunks.setdefault(role, [])
                name = table.names[positions[role]].strip() or f"column {positions[role] + 1}"
                if role == "timestamp" and "clock" in positions:
                    name += f" + {table.names[positions['clock']].strip()}"
                taken.setdefault(role, {})[name] = None
            for block in table.blocks(list(positions.values())):
                job.limits.hold(table.name, block.columns)
                text = dict(zip(positions, block.columns, strict=True))
                if "clock" in text:
                    text["timestamp"] = _with_clock(text["timestamp"], text.pop("clock"))
                for role, column in text.items():
                    chunks[role].append(column.cast(pa.large_string()))
                malformed |= {count + at: line for at, line in block.malformed.items()}
                rows.append(block.rows)
                count += len(block.rows)
            if count - (ends[-1] if ends else 0) == _FULL_SHEET:
                job.notes.append(
                    f"{table.name} has exactly as many rows as fit a spreadsheet. Was it cut off?"
                )
            ends.append(count)
    columns = {role: pa.chunked_array(parts, pa.large_string()) for role, parts in chunks.items()}
    names = {role: " / ".join(seen) for role, seen in taken.items()}
    row = np.concatenate(rows)
    return Cells(label(source), columns, names, unused, row, files, np.array(ends), malformed, job.notes)


def _positions(table: Table, layout: Layout) -> dict[str, int]:
    if table.sample is not None:
        return layout.by_position(table.sample, len(table.names), table.name)
    names = list(table.names)
    # `order_date` and `order_time` are one time in two columns, and not two candidates.
    clocks = {day: at for day in range(len(names)) if (at := clock_column(names, day)) is not None}
    for at in clocks.values():
        if plain(names[at]) != plain(layout.chosen.get("timestamp", "")):
            names[at] = f"{names[at]} (time of day)"
    positions = layout.by_name(names, table.name)
    if (clock := clocks.get(positions.get("timestamp", -1))) is not None and clock not in positions.values():
        positions["clock"] = clock
    return positions


def _with_clock(day: pa.Array, clock: pa.Array) -> pa.Array:
    day, clock = pc.utf8_trim_whitespace(day), pc.utf8_trim_whitespace(clock)
    day = pc.replace_substring_regex(day, r"[ T]00:00:00(\.0+)?$", "")
    joined = pc.if_else(matches(clock, r"^\d\d?:\d\d"), pc.binary_join_element_wise(day, clock, " "), day)
    # The other column may hold the whole time.
    return pc.if_else(matches(clock, r"^(\d{9,}|\d{4}-\d\d-\d\d[ T])"), clock, joined)

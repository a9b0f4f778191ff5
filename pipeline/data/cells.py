"""The cells that a source holds for each role, as text, gathered from all its tables."""

from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.reading import DataSettings
from pipeline.data.columns import Layout, clock_column
from pipeline.data.keys import keyed
from pipeline.data.log import Array
from pipeline.data.names import folded, plain
from pipeline.data.sources import Source, label, tables
from pipeline.data.sources.limits import Limits
from pipeline.data.sources.table import Job, Table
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
    text: dict[str, pa.ChunkedArray]
    columns: dict[str, str]  # role → the name taken
    unused: list[str]
    row: Array
    files: list[str]
    file_ends: Array
    malformed: dict[int, str]  # position → the whole row, where it could not be cut into cells
    notes: list[str]
    filtered: int = 0  # rows that `where` left out
    others: dict[str, pa.ChunkedArray] = field(
        default_factory=dict
    )  # by folded name, if the layout keeps all
    header: tuple[str, ...] = ()  # the names of the last file's columns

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
    is_the_log = layout.is_log and not layout.is_addition
    condition = settings.where if is_the_log else None
    chunks: dict[str, list[pa.Array]] = {role: [] for role in layout.roles + layout.details}
    tested: dict[str, list[pa.Array]] = {}
    taken: dict[str, dict[str, None]] = {}
    rows: list[Array] = [np.empty(0, np.int64)]
    files: list[str] = []
    unused: list[str] = []
    names: list[str] = []
    malformed: dict[int, str] = {}
    ends: list[int] = []
    count = 0
    with closing(tables(source, job)) as found:
        for table in found:
            table, keys = keyed(table, job) if layout.known and table.sample is None else (table, {})
            positions = _positions(table, keys, job)
            if files and (odd := (positions.keys() ^ taken.keys()) & set(layout.roles)):
                raise InputError(
                    f"Only one of {files[0]} and {table.name} has a {odd.pop()} column. "
                    "Give the files the same columns, or choose some with a glob such as 'logs/2024-*.csv'."
                )
            files.append(table.name)
            unused = [name for at, name in enumerate(table.names) if name and at not in positions.values()]
            names = [name.strip() or f"column {at + 1}" for at, name in enumerate(table.names)]
            for role in (role for role in chunks if role in positions):
                clock = (
                    f" + {names[positions['clock']]}" if role == "timestamp" and "clock" in positions else ""
                )
                taken.setdefault(role, {})[names[positions[role]] + clock] = None
            needed = max(at for role, at in positions.items() if role not in layout.details)
            asked = columns_in(condition, names) if condition else []
            if layout.keeps_all:
                distinct = {folded(name): at for at, name in reversed(list(enumerate(names)))}
                asked = sorted(set(distinct.values()) - set(positions.values()))
            wanted = list(dict.fromkeys([*positions.values(), *asked]))
            for block in table.blocks(wanted):
                job.limits.hold(table.name, block.columns)
                cells = {at: c.cast(pa.large_string()) for at, c in zip(wanted, block.columns, strict=True)}
                text = {role: cells[at] for role, at in positions.items()}
                if "clock" in text:
                    text["timestamp"] = _with_clock(text["timestamp"], text.pop("clock"))
                for role, parts in chunks.items():
                    parts.append(text[role] if role in text else pa.nulls(len(block.rows)))
                named = {folded(names[at]): cells[at] for at in asked}
                for name in tested | named:
                    parts = tested.setdefault(name, [pa.nulls(count)])
                    parts.append(named[name] if name in named else pa.nulls(len(block.rows)))
                bad = (at for at in block.malformed if block.short.get(at, 0) <= needed)
                malformed |= {count + at: block.malformed[at] for at in bad}
                rows.append(block.rows)
                count += len(block.rows)
            if count - (ends[-1] if ends else 0) == _FULL_SHEET:
                job.notes.append(
                    f"{table.name} has exactly as many rows as fit a spreadsheet. Was it cut off?"
                )
            ends.append(count)
    for key, kind in _APPLIES_TO.items():
        if is_the_log and getattr(settings, key) and key not in job.applied:
            raise InputError(
                f"The setting {key} applies only to {kind}, and {label(source)} is none. Remove it. "
                "To choose rows of any source, use where."
            )
    columns = {role: _joined(parts) for role, parts in chunks.items() if role in taken}
    shown = {role: " / ".join(taken[role]) for role in columns}
    row, notes = np.concatenate(rows), list(dict.fromkeys(job.notes))
    gathered = Cells(label(source), columns, shown, unused, row, files, np.array(ends), malformed, notes)
    others = {name: _joined(parts) for name, parts in tested.items()}
    if not condition or not count:
        return replace(gathered, others=others, header=tuple(names))
    return _only(gathered, rows_meeting(condition, others, count, settings))


def _joined(parts: list[pa.Array]) -> pa.ChunkedArray:
    """Blank where a file lacks the column."""
    return pa.chunked_array([part.cast(pa.large_string()).fill_null("") for part in parts], pa.large_string())


def _only(cells: Cells, rows: Array) -> Cells:
    if not rows.any():
        raise InputError(f"None of the {len(cells):,} rows of {cells.source} meets the condition in where.")
    rows[list(cells.malformed)] = True  # Their cells cannot be trusted, so they stay to be rejected.
    before = np.concatenate([[0], np.cumsum(rows)])
    return replace(
        cells,
        text={role: column.filter(rows) for role, column in cells.text.items()},
        row=cells.row[rows],
        file_ends=before[cells.file_ends],
        malformed={int(before[at]): line for at, line in cells.malformed.items()},
        filtered=len(cells) - int(before[-1]),
    )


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

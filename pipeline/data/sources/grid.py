"""Finds the table in rows of cells, as text files and worksheets have them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.columns import USERS, Layout
from pipeline.data.log import Array
from pipeline.data.names import looks_like_time
from pipeline.data.sources.table import Block, Job, Table
from pipeline.errors import InputError

Rows = tuple[pa.ListArray, Array]  # each row's cells, and its number


def width_of(row: Sequence[str]) -> int:
    """Without the empty cells at its end."""
    return next((at + 1 for at in reversed(range(len(row))) if row[at].strip()), 0)


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    widths = Counter(width for width in map(width_of, rows) if width)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def find_header(head: Sequence[Sequence[str]], layout: Layout) -> tuple[int | None, int]:
    """The row that names the most roles, and how many. Titles and export details may stand above it."""
    filled = [at for at, row in enumerate(head) if width_of(row)]
    best, most, tops = None, 0, filled[:1]
    if layout.keeps_all and layout.roles == USERS.roles:  # Attributes need a header, so pass over titles.
        width = usual_width(head)
        tops += [at for at in filled if width_of(head[at]) >= width][:1]
    for at in filled:
        count = layout.recognised(head[at])
        # One known word lower down, or beside a time, is more likely an id than a header.
        alone = count == 1 and (at not in tops or any(map(looks_like_time, head[at])))
        if count > most and (not alone or (head[at][0].strip().lower() == layout.roles[0] and at < 5)):
            best, most = at, count
        if most >= len(layout.required):
            break
    if best is None:
        width = usual_width(head)
        first = next((at for at in filled if width_of(head[at]) >= width), None)
        if first is not None and layout.is_header(head[first], head[first + 1 :]):
            best = first
    return best, most


def grid_table(name: str, head: list[list[str]], rows: Iterable[Rows], job: Job, escaped: bool) -> Table:
    """`head` is a copy of the first rows. If `escaped`, the apostrophes that we write are taken off."""
    header, _ = find_header(head, job.layout)
    if header is None:
        names, sample, skip = [""] * usual_width(head), [row for row in head if width_of(row)], 0
    else:
        width = max(width_of(head[header]), usual_width(head[header:]))
        names, sample, skip = list(head[header][:width]), None, header + 1
        _refuse_short_header(name, names, head[skip:])
        if above := sum(1 for row in head[:header] if width_of(row)):
            job.notes.append(f"Passed over {above} line(s) above the header of {name}")

    def blocks(positions: list[int]) -> Iterator[Block]:
        rest = iter(rows)
        cells, numbers = next(rest)
        for part, part_numbers in chain([(cells[skip:], numbers[skip:])], rest):
            yield _block(part, part_numbers, names, positions, escaped)

    def first_cells(at: int) -> list[str]:
        return [row[at] if at < len(row) else "" for row in head[skip:] if width_of(row)]

    return Table(name, names, blocks, first_cells, sample)


def _refuse_short_header(name: str, names: list[str], below: list[list[str]]) -> None:
    """Refuse a header under which every row is too long, as its names would fall on the wrong columns."""
    rows = [row for row in below if width_of(row)]
    lacking = usual_width(rows) - len(names)
    if lacking > 0 and len(rows) > 1 and all(len(row) > len(names) for row in rows):
        raise InputError(
            f"The header of {name} has {'one name' if lacking == 1 else f'{lacking} names'} too few: it has "
            f"{len(names)}, and the rows have {len(names) + lacking} cells. Add what is missing, look for "
            "two names that have run together, or put quotes round cells that hold the separator."
        )


def _block(
    rows: pa.ListArray, numbers: Array, names: list[str], positions: list[int], escaped: bool
) -> Block:
    cells, offsets = rows.values, np.asarray(rows.offsets)
    start, stop = offsets[:-1], offsets[1:]
    filled = np.concatenate(
        [[0], np.cumsum(np.asarray(pc.binary_length(pc.utf8_trim_whitespace(cells))) > 0)]
    )
    columns = [cells.take(pa.array(start + at, mask=start + at >= stop)).fill_null("") for at in positions]

    keep = filled[stop] > filled[start]
    if any(names) and len(positions) > 1:  # Files joined with `cat` repeat their header.
        header = np.ones(len(rows), bool)
        for at, column in zip(positions, columns, strict=True):
            header &= np.asarray(pc.equal(pc.utf8_ltrim(column, "\ufeff"), names[at]))
        keep &= ~header
    too_long = filled[stop] > filled[np.minimum(start + len(names), stop)]
    malformed = (too_long | (stop - start <= max(positions)))[keep]
    kept = np.flatnonzero(keep)
    lines = pc.binary_join(rows.take(kept[malformed]), " | ").to_pylist()
    columns = [column.filter(keep) for column in columns]
    if escaped:
        columns = [_unescaped(column) for column in columns]
    bad = np.flatnonzero(malformed).tolist()
    short = {at: int(stop[kept[at]] - start[kept[at]]) for at in bad if not too_long[kept[at]]}
    return Block(columns, numbers[keep], dict(zip(bad, lines, strict=True)), short)


def _unescaped(column: pa.Array) -> pa.Array:
    if not pc.any(pc.starts_with(column, "'")).as_py():
        return column
    return pc.replace_substring_regex(column, r"^'('*[\t\r]*[=+\-@])", r"\1")

"""Which column of a side table holds the log's ids."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pipeline.data.cleaning import clean_ids
from pipeline.data.columns import Layout, clock_column
from pipeline.data.log import UNKNOWN, Vocabulary
from pipeline.data.names import BROAD, NAMES, by_sureness, listed, plain
from pipeline.data.sources.table import Block, Job, Table
from pipeline.errors import InputError

_FIRST_COLUMNS = 20


def keyed(table: Table, job: Job) -> tuple[Table, dict[str, int]]:
    """The table, now in memory, and the position of each key that the log's ids decide."""
    layout, names = job.layout, table.names
    named = [at for role in layout.roles for group in layout.candidates(role, names) for at in group]
    named += [at for day in named if (at := clock_column(names, day)) is not None]
    wanted = sorted({*named, *range(len(names) if layout.keeps_all else min(len(names), _FIRST_COLUMNS))})
    held, count = [], 0
    for block in table.blocks(wanted):
        job.limits.check_rows(table.name, count := count + len(block.rows))
        held.append(block)

    def blocks(positions: list[int]) -> Iterator[Block]:
        return (replace(b, columns=[b.columns[wanted.index(at)] for at in positions]) for b in held)

    keys: dict[str, int] = {}
    for role in ("user", "item"):
        if role in layout.known and count:
            free = [at for at in wanted if at not in keys.values()]
            cells = {at: pa.chunked_array([b.columns[0] for b in blocks([at])]) for at in free}
            if (key := _key(role, table, cells, layout)) is not None:
                keys[role] = key
    return replace(table, blocks=blocks), keys


def _key(role: str, table: Table, cells: dict[int, pa.ChunkedArray], layout: Layout) -> int | None:
    """None if no column holds the log's ids. Row numbers and counts do so by chance, so names count too."""
    names = table.names
    if stated := layout.named(role, names) or [at for at in cells if plain(names[at]) == role]:
        return stated[0]
    named = [at for group in layout.candidates(role, names) for at in group if at in cells]
    sure = [at for group in by_sureness(NAMES[role][:1], names) for at in group if at in cells]
    sure = [at for at in sure if not BROAD.match(plain(names[at]))]
    others = [] if sure or any(plain(names[at]) == "id" for at in named) else list(cells)
    found = {at: _matches(cells[at], layout.known[role]) for at in {*named, *others}}
    counts = {at: count for at, (count, share) in found.items() if count and (at in named or share >= 0.5)}
    if not counts:
        return None
    most = max(counts.values())
    for columns in (sure, named):
        if fitting := {at: counts[at] for at in columns if 2 * counts.get(at, 0) >= most}:
            counts = fitting
            break
    best, *rest = sorted(counts, key=lambda at: (-counts[at], at))
    if rivals := [
        at for at in rest if counts[at] >= 0.9 * counts[best] and not cells[at].equals(cells[best])
    ]:
        lines = " or ".join(layout.setting_line(role, names[at]) for at in (best, *rivals))
        cure = f"Choose with {lines}" if layout.keeps_all else f"Call the right one {role!r}"
        raise InputError(
            f"In {table.name}, each of {listed([names[at] for at in (best, *rivals)])} holds {role} ids of "
            f"the log. {cure}."
        )
    return best


def _matches(column: pa.ChunkedArray, known: Vocabulary) -> tuple[int, float]:
    """How many of the log's ids the column holds, and what share of its own they are."""
    held = known.lookup(clean_ids(column, known).vocabulary.ids) != UNKNOWN
    return int(np.count_nonzero(held)), float(held.mean())

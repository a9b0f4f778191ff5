"""Delimited text. Arrow splits blocks that hold no quotes, and the csv module reads the others."""

import csv
import re
from collections.abc import Iterator
from itertools import chain
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.sources.grid import Rows, find_header, grid_table, usual_width, width_of
from pipeline.data.sources.table import HEAD_ROWS, Job, Table

# Where two fit equally well the first wins: a comma may be a decimal mark, and a bar part of an id.
SEPARATORS = ("::", "\t", ";", ",", "|", "\x01")
_BLOCK = 1 << 22
_FENCE = re.compile(r"```\w*\s*")  # around a small table that was pasted from a page


def read_line(text: IO[str], name: str, job: Job) -> str:
    line = text.readline(job.limits.max_field + 2)
    job.limits.check_field(name, len(line.removesuffix("\n")))
    return line


def delimited_table(name: str, text: IO[str], job: Job) -> Table | None:
    """None if the file holds nothing."""
    csv.field_size_limit(max(csv.field_size_limit(), job.limits.max_field))
    lines: list[str] = []
    filled = 0
    while filled < HEAD_ROWS and (line := read_line(text, name, job)):
        line = "" if _FENCE.fullmatch(line) else line
        lines.append(line.removesuffix("\n"))
        filled += bool(line.strip())
    separator = _separator([line[:10_000] for line in lines if line.strip()], job)
    width = usual_width(_quoted(list(lines), iter(()), separator, 0)[0])
    if not width:
        return None
    more = (line.removesuffix("\n") for line in iter(lambda: read_line(text, name, job), ""))
    head, starts = _quoted(lines, more, separator, width)

    def rest(first: int) -> Iterator[Rows]:
        while block := text.read(_BLOCK):
            block = (block + read_line(text, name, job)).removesuffix("\n")
            split = pc.split_pattern(pa.array([block], pa.string()), "\n").values
            job.limits.check_field(name, pc.max(pc.utf8_length(split)).as_py())
            if '"' in block and separator != "::":
                block_lines = split.to_pylist()
                rows, block_starts = _quoted(block_lines, more, separator, width)
                yield _as_rows(rows, block_starts, first)
                first += len(block_lines)
                continue
            if separator == " ":
                cells = pc.split_pattern_regex(pc.utf8_trim(split, " "), " +")
            else:
                cells = pc.split_pattern(split, separator)
            yield cells, np.arange(first, first + len(split))
            first += len(split)

    return grid_table(name, head, chain([_as_rows(head, starts, 1)], rest(len(lines) + 1)), job, escaped=True)


def _as_rows(rows: list[list[str]], starts: list[int], first: int) -> Rows:
    return pa.array(rows, pa.list_(pa.string())), np.array(starts, np.int64) + first


def _separator(lines: list[str], job: Job) -> str:
    """The one under which a header names the most roles, or else the most rows have one width."""
    least = max(len(job.layout.required), 2)

    def fit(separator: str) -> tuple[int, float]:
        rows, _ = _quoted(list(lines), iter(()), separator, 0)
        header, roles = find_header(rows, job.layout)
        if roles and header is not None and width_of(rows[header]) > 1:
            return roles, 0
        width = usual_width(rows)
        return 0, round(sum(width_of(row) == width for row in rows) / len(rows), 1) if width >= least else 0

    fits = {separator: fit(separator) for separator in SEPARATORS if any(separator in line for line in lines)}
    # Names, ids and times hold spaces, so the space is the last resort, and no separator in a list of ids.
    if len(job.layout.roles) > 1 and lines and max(fits.values(), default=(0, 0)) <= (0, 0.5):
        fits[" "] = fit(" ")
    best = max(fits, key=fits.__getitem__, default=",")
    if len(job.layout.roles) == 1 and fits.get(best, (0, 0))[0] == 0 and job.layout.recognised(lines[:1]):
        return ","
    return best if fits.get(best, (0, 0)) > (0, 0) else ","


def _literal(line: str, separator: str) -> list[str]:
    if separator == "::":
        return line.split(separator)
    cells = re.split(" +", line.strip(" ")) if separator == " " else line.split(separator)
    return [re.sub(r'^\s*"([^"]*)"\s*$', r"\1", cell) for cell in cells]


def _quoted(
    lines: list[str], more: Iterator[str], separator: str, width: int
) -> tuple[list[list[str]], list[int]]:
    """The rows in `lines`, and the line that each starts on. A last row that runs on draws from `more`.

    A stray quote must not swallow the rows below it, so its line is read with quotes as plain text.
    """
    if separator == "::":
        return [_literal(line, separator) for line in lines], list(range(len(lines)))

    def feed(at: int) -> Iterator[str]:
        while True:
            if at == len(lines):
                if (line := next(more, None)) is None:
                    return
                lines.append(line)
            yield (lines[at].strip(" ") if separator == " " else lines[at]) + "\n"
            at += 1

    rows: list[list[str]] = []
    starts: list[int] = []
    done = 0
    while done < len(lines):
        begun = done
        reader = csv.reader(feed(begun), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                end = begun + reader.line_num
                if end - done > 1 and all(line.count(separator) >= width - 1 > 1 for line in lines[done:end]):
                    raise csv.Error("Each of these lines is a whole row.")
                rows.append(row)
                starts.append(done)
                if (done := end) == len(lines):
                    break
        except csv.Error:
            rows.append(_literal(lines[done], separator))
            starts.append(done)
            done += 1
    return rows, starts

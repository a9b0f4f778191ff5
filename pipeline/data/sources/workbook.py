"""Spreadsheets, through calamine."""

import re
import zipfile
from typing import IO

import numpy as np
import pyarrow as pa

from pipeline.data.sources.grid import find_header, grid_table, width_of
from pipeline.data.sources.table import HEAD_ROWS, Job, Table, cell_text
from pipeline.errors import InputError

MAX_CELLS = 100_000_000


def check_extent(name: str, archive: zipfile.ZipFile) -> None:
    """A sheet is loaded as one rectangle, so a single cell in a far corner would exhaust memory."""
    for member in archive.namelist():
        if re.fullmatch(r"xl/worksheets/[^/]+\.xml", member):
            with archive.open(member) as sheet:
                corner = re.search(rb'dimension ref="\w+:([A-Z]+)(\d+)"', sheet.read(4096))
            letters = enumerate(reversed(corner[1])) if corner else ()
            if corner and int(corner[2]) * sum((letter - 64) * 26**at for at, letter in letters) > MAX_CELLS:
                raise InputError(
                    f"{name} reaches to cell {(corner[1] + corner[2]).decode()}, past the limit of "
                    f"{MAX_CELLS:,} cells. Delete the far rows and columns, or save the sheet as CSV."
                )


def workbook_table(name: str, stream: IO[bytes], job: Job) -> Table | None:
    """The sheet that `sheet` names, or else the only one that has the columns."""
    from python_calamine import CalamineError, CalamineWorkbook

    wanted = job.settings.sheet
    job.applied.add("sheet")
    merges = b"opendocument" not in stream.read(100)  # calamine knows none in that format
    stream.seek(0)
    try:
        book = CalamineWorkbook.from_filelike(stream)
        chosen = [title for title in book.sheet_names if title.casefold() == (wanted or "").casefold()]
        if wanted and not chosen and job.layout.is_log:
            raise InputError(f"{name} has no sheet {wanted!r}. Its sheets are {book.sheet_names}.")
        sheets = {
            title: book.get_sheet_by_name(title, load_merged_cells=merges)
            for title in chosen or book.sheet_names
        }
    except CalamineError as error:
        raise InputError(f"{name} is damaged, locked or not a workbook: {error}. Save it again.") from None

    fits = {}
    for title, sheet in sheets.items():
        if sheet.height:
            head = sheet.to_python(skip_empty_area=True, nrows=HEAD_ROWS)
            fits[title] = find_header([list(map(cell_text, row)) for row in head], job.layout)[1]
    if not fits:
        return None
    enough = min(max(fits.values()), len(job.layout.required))
    title, *others = (title for title, fit in fits.items() if fit >= enough)
    if others:
        raise InputError(
            f"{name} has several sheets to read: {[title, *others]}. Choose with --set sheet=NAME."
        )
    if len(fits) > 1:
        job.notes.append(f"Took the sheet {title!r} of {name}")

    sheet = sheets[title]
    job.limits.check_rows(name, sheet.height - HEAD_ROWS)
    rows = [list(map(cell_text, row)) for row in sheet.to_python(skip_empty_area=True)]
    if not any(map(width_of, rows)):
        return None
    top, left = sheet.start or (0, 0)
    # A cell that is merged down a column speaks for each of its rows.
    for (first, column), (last, _) in sheet.merged_cell_ranges if merges else ():
        if top <= first < top + len(rows) and 0 <= column - left < len(rows[0]):
            for row in rows[first - top : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    numbers = np.arange(len(rows)) + top + 1
    cells = pa.array(rows, pa.list_(pa.string()))
    return grid_table(name, rows[:HEAD_ROWS], [(cells, numbers)], job, escaped=False)

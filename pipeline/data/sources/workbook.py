"""Spreadsheets, through calamine."""

from typing import IO

import numpy as np
import pyarrow as pa

from pipeline.data.sources.grid import HEAD_ROWS, find_header, grid_table, width_of
from pipeline.data.sources.table import Job, Table, cell_text
from pipeline.errors import InputError


def workbook_table(name: str, stream: IO[bytes], job: Job) -> Table | None:
    """The sheet that `sheet` names, or else the only one that has the columns."""
    from python_calamine import CalamineError, CalamineWorkbook

    wanted = job.settings.sheet
    try:
        book = CalamineWorkbook.from_filelike(stream)
        chosen = [title for title in book.sheet_names if title.casefold() == (wanted or "").casefold()]
        if wanted and not chosen and job.layout.is_log:
            raise InputError(f"{name} has no sheet {wanted!r}. Its sheets are {book.sheet_names}.")
        sheets = {title: book.get_sheet_by_name(title) for title in chosen or book.sheet_names}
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
    numbers = np.arange(len(rows)) + (sheet.start[0] if sheet.start else 0) + 1
    cells = pa.array(rows, pa.list_(pa.string()))
    return grid_table(name, rows[:HEAD_ROWS], [(cells, numbers)], job, escaped=False)

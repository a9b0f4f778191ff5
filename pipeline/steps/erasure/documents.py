"""Removes forgotten users from a report or a table, wherever it is kept."""

import io
import re
from pathlib import Path

import pandas as pd
from markupsafe import escape

from pipeline.data.forgotten import Forgotten
from pipeline.data.mentions import rows_of, without_unparsed
from pipeline.migrations.mentions import without_in_page, without_in_text

SUFFIXES = (".html", ".csv", ".txt", ".log")
# The activity study's charts of single users name nobody. Only the table beside each tells whom it shows.
_CHARTS = {"activity-timeline.csv": "One user's timeline", "activity-life-cycles.csv": "Life cycles"}
_CHARTED_TABLE = re.compile(f"({'|'.join(map(re.escape, _CHARTS))})$")


def cleaned(path: Path, forgotten: Forgotten) -> bytes | None:
    """Return the file's content without the forgotten users, or None if it names none of them."""
    text = path.read_bytes().decode(errors="surrogateescape")
    clean = {".html": without_in_page, ".csv": _without_rows}.get(path.suffix, without_in_text)
    left = clean(text, forgotten)
    return None if left == text else left.encode(errors="surrogateescape")


def page_charting(table: str) -> str | None:
    """Return the name of the page that has a chart of the users in this file, if there is such a page."""
    page, found = _CHARTED_TABLE.subn("activity.html", table)
    return page if found else None


def without_chart(page: Path, table: str) -> bytes:
    """Return the page's content without the charts that were drawn from `table`, or their note."""
    title = escape(_CHARTS[_CHARTED_TABLE.findall(table)[0]])
    chart = rf'<p\b[^>]*>[^<]*</p>(?:\s*<img alt="{title}"[^>]*>)+'
    return re.sub(chart.encode(), b"<p>This chart showed a user who was forgotten.</p>", page.read_bytes())


def _without_rows(text: str, forgotten: Forgotten) -> str:
    if not text.strip():
        return text
    rows = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)
    # A cell that a spreadsheet would take for a formula was written with an apostrophe before it.
    unguarded = rows[rows.columns.intersection(["user"])].replace("^'", "", regex=True)
    left = without_unparsed(rows[~(rows_of(rows, forgotten) | rows_of(unguarded, forgotten))], forgotten)
    ending = "\r\n" if "\r" in text else "\n"  # Or a cell with a carriage return would lose its quotes.
    return text if left.equals(rows) else left.to_csv(index=False, lineterminator=ending)

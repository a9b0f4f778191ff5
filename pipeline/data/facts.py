"""What a reading found, small enough to pass from task to task."""

import math
from collections.abc import Iterable

from pydantic import BaseModel

from pipeline.errors import InputError

_PLACE = ("file", "row", "reason")


class ReadingFacts(BaseModel):
    source: str = ""
    columns: dict[str, str] = {}
    counts: dict[str, int] = {}
    reasons: dict[str, int] = {}  # why rows were rejected, the commonest first
    examples: list[dict[str, str]] = []
    summary: list[str] = []

    @property
    def rejected_share(self) -> float:
        """The share of bad rows among those that have a user, so that guests cannot dilute it.

        Rejected posts do not count. Nobody can mend them, so they would stop every later run.
        """
        apart = sum(self.counts.get(key, 0) for key in ("no_user", "no_item", "guest", "rejected_posts"))
        rejected = max(self.counts.get("rejected", 0) - self.counts.get("rejected_posts", 0), 0)
        return rejected / max(self.counts.get("read", 0) - apart, 1)

    def bad_rows(self) -> str:
        reasons = "; ".join(f"{why} ({count:,})" for why, count in self.reasons.items())
        return (
            f"{self.counts.get('rejected', 0):,} of {self.counts.get('read', 0):,} rows are bad: {reasons}."
        )


def share_to_allow(share: float) -> float:
    return math.ceil(share * 100) / 100


def show_row(row: dict[str, str]) -> str:
    """Return a row as one line, with control characters spelled out so that it cannot steer a terminal."""
    cells = {key: value for key, value in row.items() if key not in _PLACE}
    if whole := cells.pop("text", ""):
        cells = {"text": whole}
    shown = ", ".join(f"{key}={value!r}" for key, value in cells.items())
    if "row" not in row:
        return shown
    return f"row {row['row']} of {row['file']}: {row['reason']}" + (f" ({shown})" if shown else "")


def is_personal(row: dict[str, str]) -> bool:
    """Return whether an example row is, or may be, about a user."""
    return "user" in row or "row" in row


def without_users(rows: Iterable[dict[str, str]]) -> list[dict[str, str]]:
    """Return what logs and reports may hold of example rows.

    A user's row keeps only its place and reason. In a bad row, any cell may hold the id.
    """
    kept = ({key: row[key] for key in _PLACE if key in row} if is_personal(row) else row for row in rows)
    return [row for row in kept if row]


def error_with_rows(message: str, rows: list[dict[str, str]]) -> InputError:
    """Return an error that shows example rows below its message."""
    full, stored = ("\n  ".join([message, *map(show_row, each)]) for each in (rows, without_users(rows)))
    return InputError(full, stored)

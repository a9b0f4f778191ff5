"""What a reading found, small enough to pass from task to task."""

import math

from pydantic import BaseModel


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
    """One line, with control characters spelled out so that a cell cannot steer a terminal."""
    cells = {key: value for key, value in row.items() if key not in ("file", "row", "reason")}
    if whole := cells.pop("text", ""):
        cells = {"text": whole}
    shown = ", ".join(f"{key}={value!r}" for key, value in cells.items())
    return f"row {row['row']} of {row['file']}: {row['reason']} ({shown})" if "row" in row else shown

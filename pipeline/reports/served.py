"""What the served lists led to, for a run's report and for the terminal."""

from collections.abc import Iterator

import pandas as pd
from markupsafe import Markup

from pipeline.data.log import iso_time
from pipeline.reports.page import heading, paragraph, table

_CAUTION = (
    "A click is any sign of interest that was credited to a list, and a conversion is a purchase among them. "
    "Refunds are taken off the revenue. More clicks, conversions and revenue are better, and so are fewer "
    "refunds. But the rows have different users and times, so only an experiment can tell which version is "
    "better."
)

_WITH_GOOD_WAYS = {
    name: f"{name}\n{'lower' if name == 'Refunds' else 'higher'} is better"
    for name in ("Clicks", "Clicks per list", "Conversions", "Revenue", "Refunds")
}


def served_text(results: pd.DataFrame, since: int) -> str:
    if results.empty:
        return f"No list was served since {iso_time(since)}, and no event was credited to one."
    return f"Since {iso_time(since)}:\n\n{_worded(results).to_string(index=False)}\n\n{_CAUTION}"


def served_blocks(results: pd.DataFrame | None, days: float) -> Iterator[Markup]:
    if results is not None and not results.empty:
        yield heading("What the served lists led to")
        yield paragraph(f"These are the results of the last {days:g} days. {_CAUTION}")
        yield table(_worded(results).rename(columns=_WITH_GOOD_WAYS), "figures")


def _worded(results: pd.DataFrame) -> pd.DataFrame:
    """Return the results as text, under headings for a reader."""
    rows = [
        {
            "Scenario": row["scenario"] or ("(none)" if row["model"] else "(the site's own lists)"),
            "Model": row["model"] or "-",
            "Version": row["version"] or "-",
            "Lists": f"{row['lists']:,}" if row["lists"] else "-",
            "Clicks": f"{row['clicks']:,}",
            "Clicks per list": f"{row['clicks'] / row['lists']:.4f}" if row["lists"] else "-",
            "Conversions": f"{row['conversions']:,}",
            "Revenue": f"{row['revenue']:,.2f}",
            "Refunds": f"{row['refunds']:,.2f}",
        }
        for row in results.to_dict("records")
    ]
    return pd.DataFrame(rows)

"""How the lists that earlier runs exported have done since."""

from collections.abc import Iterator

import pandas as pd
from markupsafe import Markup

from pipeline.evaluation.gate import FEWEST_USERS
from pipeline.evaluation.intervals import Comparison
from pipeline.evaluation.metrics import metric_label
from pipeline.evaluation.shipped import Shipped
from pipeline.reports.page import heading, paragraph, table
from pipeline.words import counted


def shipped_lines(shipped: list[Shipped]) -> list[str]:
    return [
        f"The lists exported from {each.title}, {_scope(each)}: {metric_label(main.metric)} {main.ours:.4f}, "
        f"against {main.theirs:.4f} for {each.floor}; {_finding(each, main)}."
        for each in shipped
        for main in each.comparisons[:1]
    ]


def shipped_blocks(shipped: list[Shipped]) -> Iterator[Markup]:
    if not shipped:
        return
    yield heading("How the exported lists did")
    yield paragraph(
        "Each export is scored, as it was written, on its users' events since its data ended. The baseline "
        "knows the same data, follows the same rules and lists as many items. Lists that were shown also "
        "cause events, which favours them."
    )
    rows = [
        [each.title, _scope(each), metric_label(c.metric), c.ours, each.floor, c.theirs, _finding(each, c)]
        for each in shipped
        for c in each.comparisons
    ]
    columns = [
        "Lists of",
        "Tested",
        "Metric",
        "Exported lists' score\nhigher is better",
        "Baseline",
        "Baseline's score",
        "Difference, with 95% interval\nabove 0 favours the exported lists",
    ]
    yield table(pd.DataFrame(rows, columns=columns))


def _scope(shipped: Shipped) -> str:
    return f"on {counted(shipped.users, 'user')} in the next {counted(round(shipped.days, 1), 'day')}"


def _finding(shipped: Shipped, comparison: Comparison) -> str:
    gain = comparison.gain
    word = "better" if gain.low > 0 else "worse" if gain.high < 0 else "no clear difference"
    word = "too few users to tell" if shipped.users < FEWEST_USERS else word
    return f"{word}, {gain.value:+.4f} [{gain.low:+.4f}, {gain.high:+.4f}]"

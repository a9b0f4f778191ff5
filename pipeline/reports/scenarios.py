"""The part of a run's report that says what each scenario's rules cost."""

from collections.abc import Iterator

import pandas as pd
from markupsafe import Markup

from pipeline.evaluation.scenarios import Cost, Step
from pipeline.reports.page import heading, paragraph, table
from pipeline.words import counted


def scenario_blocks(costs: list[Cost]) -> Iterator[Markup]:
    if not costs:
        return
    yield heading("What the scenarios' rules cost")
    yield paragraph(
        f"These are lists for later of {counted(costs[0].users, 'returning user')} at the last cut. Each "
        "scenario starts under the rules that hold for all lists, and each row adds one of its own settings. "
        "Conditions are tested without a request's context, and take the cut as the present time. The "
        "catalogue is today's, with items that came after the cut. A related or together list is made for "
        "the user's last item. The log cannot tell what a campaign would have earned."
    )
    rows = [
        [
            "" if step.added else f"{cost.name}: {cost.kind}, {counted(cost.n, 'item')}",
            f"+ {step.added}" if step.added else "none of its own",
            f"{step.ndcg:.4f}",
            _change(step),
            f"{step.changed:.0%}" if step.added else "",
            f"{step.full:.0%}",
        ]
        for cost in costs
        for step in cost.steps
    ]
    columns = [
        "Scenario",
        "Rules",
        "NDCG@10\nhigher is better",
        "Change so far, with 95% interval\nbelow 0 is a cost",
        "Items replaced\nhigher means a stricter rule",
        "Lists that are full\nhigher is better",
    ]
    yield table(pd.DataFrame(rows, columns=columns), "figures")


def _change(step: Step) -> str:
    if not (found := step.against_plain):
        return ""
    gain, share = found.gain, f" ({found.gain.value / found.theirs:+.0%})" if found.theirs else ""
    return f"{gain.value:+.4f} [{gain.low:+.4f}, {gain.high:+.4f}]{share}"

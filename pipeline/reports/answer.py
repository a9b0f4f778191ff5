"""A report's first screen: what ships, and whether it is better than something simple."""

from collections.abc import Iterator

import pandas as pd
from markupsafe import Markup

from pipeline.evaluation.gate import FEWEST_USERS, users_in_words
from pipeline.evaluation.jobs import GIVEN_LISTS, LISTS, NEXT_LISTS, RATINGS
from pipeline.evaluation.margins import Finding, Margin
from pipeline.evaluation.metrics import GIVEN, HIT_RATE, NEXT, metric_label
from pipeline.evaluation.tested import RETURNING
from pipeline.reports.page import Tone, bullets, card, folded, heading, paragraph, table
from pipeline.reports.results import RunResults

_JOBS = {
    LISTS.name: "Lists for later",
    NEXT_LISTS.name: "The next item",
    GIVEN_LISTS.name: "Given lists",
    RATINGS.name: "Ratings",
}
_FINDINGS: dict[Finding, tuple[str, Tone]] = {
    "better": ("Yes: beats {}", "good"),
    "level": ("Not shown to beat {}", "open"),
    "worse": ("No: worse than {}", "bad"),
    "too few users": (f"Cannot tell: under {FEWEST_USERS} returning users to compare with {{}}", "open"),
    "noise": ("Cannot tell: on this log, neither it nor {} is of use for this job", "open"),
}


def first_screen(results: RunResults) -> Iterator[Markup]:
    yield heading("What ships")
    for shipment in results.shipments:
        if shipment.is_refused:
            advice = paragraph("What answers now, and what you can do:") + bullets(shipment.advice)
            yield card(shipment.headline, bullets(shipment.reasons) + advice, tone="bad")
        else:
            yield folded(shipment.headline, bullets(shipment.reasons))

    yield heading("Is it better than something simple?")
    if any(shipment.is_refused for shipment in results.shipments):
        yield paragraph("These figures are of the models that this run trained, refused ones too.")
    by_job = {
        job: {model: m for model, own in results.margins.items() for m in own if m.job == job}
        for job in _JOBS
    }
    # A job that the log cannot judge, such as lists for later on news, should not be read first.
    jobs = sorted(by_job, key=lambda job: all(m.finding == "noise" for m in by_job[job].values()))
    rows = [
        [_JOBS[job], *(_card(results, model, by_job[job].get(model)) for model in results.margins)]
        for job in jobs
        if by_job[job]
    ]
    if rows:
        yield table(pd.DataFrame(rows, columns=["", *results.margins], dtype=object), "cards")
    else:
        yield paragraph("No held-out event could be tested.", "open")


def _card(results: RunResults, model: str, margin: Margin | None) -> Markup | None:
    if margin is None:
        return None
    finding, tone = _FINDINGS[margin.finding]
    lines = _in_users_terms(results, model, margin)
    if margin.finding != "noise":
        lines += f"\n{_by_how_much(margin)}"
    if users := results.tested.get(model):
        lines += f"\nThis rests on {users_in_words(users['all'][margin.job], users[RETURNING][margin.job])}."
    return card(finding.format(margin.floor), paragraph(lines), tone=tone)


def _in_users_terms(results: RunResults, model: str, margin: Margin) -> str:
    if margin.job == GIVEN_LISTS.name:
        first = results.summaries[model]["all"][f"{GIVEN}hit_rate_at_1"].value
        return f"It put the clicked item first in {100 * first:.0f} of 100 lists that the site showed."
    metric = {LISTS.name: HIT_RATE, NEXT_LISTS.name: NEXT + HIT_RATE, RATINGS.name: "mae"}[margin.job]
    ours, theirs = (results.summaries[system]["all"][metric].value for system in (model, margin.floor))
    if margin.job == RATINGS.name:
        return f"A rating is off by {ours:.3f} on average, against {theirs:.3f}."
    digits = int(max(ours, theirs) < 0.1)
    return f"Of 100 users, {100 * ours:.{digits}f} chose a listed item, against {100 * theirs:.{digits}f}."


def _by_how_much(margin: Margin) -> str:
    found = margin.comparison
    metric = metric_label(found.metric.removeprefix(NEXT).removeprefix(GIVEN))
    if not found.theirs:
        return f"{metric} is {found.ours:.4f}, against 0."
    gain, low, high = (each / found.theirs for each in found.gain)
    digits = int(abs(gain) < 0.1)
    size = f"{abs(gain):.{digits}%} {'worse' if gain < 0 else 'better'}"
    return f"{metric} is {size} [{low:+z.{digits}%}, {high:+z.{digits}%}]."

"""The part of a run's results that is about variety."""

from collections.abc import Iterator

import pandas as pd
from markupsafe import Markup
from matplotlib.ticker import PercentFormatter

from pipeline.evaluation.gate import FEWEST_USERS
from pipeline.evaluation.variety import STEPS, Point
from pipeline.reports.page import folded, paragraph, table
from pipeline.reports.plots import images, panels
from pipeline.reports.results import RunResults
from pipeline.words import counted

_CONCENTRATED = 0.5
_MEASURES = {
    "ndcg": "NDCG@10\nhigher is better",
    "concentration": "Concentration\nlower is more varied",
    "novelty": "Novelty, in bits\nhigher is more varied",
}


def variety_curves(results: RunResults) -> Iterator[Markup]:
    if not results.variety:
        return
    yield paragraph(
        "rules.variety trades accuracy for variety, and needs no new fit. "
        f"It is {_chosen(results):g} in this run (dashed). The figures above and the gate are at 0. "
        f"The curves are of the lists for later of {_users(results)}, at the last cut."
        + " That is too few to choose a setting by."
        * (results.varied_users < FEWEST_USERS)
    )
    axes = panels(3, height=2.7, width=3.8)
    for panel, (measure, title) in zip(axes, _MEASURES.items(), strict=True):
        for model, points in results.variety.items():
            panel.plot([p.variety for p in points], [getattr(p, measure) for p in points], "o-", label=model)
        panel.axvline(_chosen(results), color="C3", linestyle="--")
        panel.set(title=title, xlabel="rules.variety", xticks=STEPS)
    axes[0].legend(frameon=False)
    axes[1].yaxis.set_major_formatter(PercentFormatter(1))
    yield images(axes, "NDCG@10, concentration and novelty at each setting of rules.variety")
    rows = [
        (
            model,
            f"{p.variety:g}",
            f"{p.ndcg:.4f}",
            f"{p.concentration:.0%}",
            f"{p.novelty:.2f}",
            f"{p.coverage:.0%}",
        )
        for model, points in results.variety.items()
        for p in points
    ]
    columns = ["Model", "rules.variety", *_MEASURES.values(), "Coverage\nhigher is more varied"]
    yield folded("The curves' figures", table(pd.DataFrame(rows, columns=columns), "figures"))


def variety_notes(results: RunResults) -> list[str]:
    """Say what the chosen variety costs or, if one item is in most lists, what more variety would."""
    model, points = next(iter(results.variety.items()), ("", []))
    at, chosen = {point.variety: point for point in points}, _chosen(results)
    if not at or results.varied_users < FEWEST_USERS or not (chosen or at[0].concentration > _CONCENTRATED):
        return []
    plain, other = at[0], at[chosen or 0.5]
    if not chosen and other.concentration > 0.9 * plain.concentration:
        return []
    return [
        f"One item is in {plain.concentration:.0%} of {model}'s lists for {_users(results)} at the last "
        f"cut. With rules.variety={other.variety:g} {'that is' if chosen else 'it would be'} "
        f"{_trade(plain, other)}."
    ]


def _users(results: RunResults) -> str:
    return counted(results.varied_users, "returning user")


def _trade(plain: Point, other: Point) -> str:
    return f"{other.concentration:.0%}, and NDCG@10 {other.ndcg:.4f} in place of {plain.ndcg:.4f}"


def _chosen(results: RunResults) -> float:
    return float(results.settings.get("rules.variety", 0))

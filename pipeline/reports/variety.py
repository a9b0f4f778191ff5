"""The part of a run's results that is about variety."""

from collections.abc import Iterator

import pandas as pd
from markupsafe import Markup
from matplotlib.ticker import PercentFormatter

from pipeline.evaluation.variety import Point
from pipeline.reports.page import folded, paragraph, table
from pipeline.reports.plots import image, panels
from pipeline.reports.results import RunResults

_CONCENTRATED = 0.5


def variety_curves(results: RunResults) -> Iterator[Markup]:
    if not results.variety:
        return
    yield paragraph(
        "rules.variety trades accuracy for variety, and needs no new fit. "
        f"It is {_chosen(results):g} in this run. The figures above and the gate are at 0. The curves are of "
        "returning users' lists for later, at the last cut. The first one's dots show their settings."
    )
    figure, (by_concentration, by_novelty) = panels(2)
    by_concentration.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    for panel, measure, label in (
        (by_concentration, "concentration", "Concentration (lower is more varied)"),
        (by_novelty, "novelty", "Novelty, in bits"),
    ):
        for model, points in results.variety.items():
            places = [(getattr(point, measure), point.ndcg) for point in points]
            panel.plot(*zip(*places, strict=True), "o-", label=model)
            for point, place in zip(points, places, strict=True) if len(panel.lines) == 1 else ():
                panel.annotate(f"{point.variety:g}", place, (0, -15), textcoords="offset points")
        panel.set(xlabel=label, ylabel="NDCG@10")
        panel.margins(0.08, 0.2)
    by_novelty.legend(frameon=False)
    yield image(figure, "NDCG@10 against concentration and against novelty, at each setting")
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
    columns = ["Model", "rules.variety", "NDCG@10", "Concentration", "Novelty", "Coverage"]
    yield folded("The curves' figures", table(pd.DataFrame(rows, columns=columns), "figures"))


def variety_notes(results: RunResults) -> list[str]:
    """What the chosen setting costs or, where one item is in most lists, what another would."""
    model, points = next(iter(results.variety.items()), ("", []))
    at, chosen = {point.variety: point for point in points}, _chosen(results)
    if not at or not (chosen or at[0].concentration > _CONCENTRATED):
        return []
    plain, other = at[0], at[chosen or 0.5]
    if not chosen and other.concentration > 0.9 * plain.concentration:
        return []
    return [
        f"One item is in {plain.concentration:.0%} of {model}'s lists at the last cut. With rules.variety="
        f"{other.variety:g} {'that is' if chosen else 'it would be'} {_trade(plain, other)}."
    ]


def _trade(plain: Point, other: Point) -> str:
    return f"{other.concentration:.0%}, and NDCG@10 {other.ndcg:.4f} in place of {plain.ndcg:.4f}"


def _chosen(results: RunResults) -> float:
    return float(results.settings.get("rules.variety", 0))

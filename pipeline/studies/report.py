"""A study's page, and the same figures as tables."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes

from pipeline.config.recipes import differences
from pipeline.data.log import EventLog, iso_time
from pipeline.evaluation.gate import FEWEST_USERS
from pipeline.evaluation.holdout import LENGTHS
from pipeline.models.catalogue import model_type
from pipeline.reports.page import folded, heading, page, paragraph, table
from pipeline.reports.plots import WIDTH, draw_intervals, images, panels
from pipeline.reports.terms import explained, good_way
from pipeline.studies.cells import Cell, Result
from pipeline.studies.design import Design, Experiment
from pipeline.studies.findings import CLAIM_COLUMNS, Findings, metric_label
from pipeline.studies.folds import LEAST_ITEM_EVENTS, LEAST_USER_EVENTS, StudyData
from pipeline.studies.systems import SYSTEMS
from pipeline.words import counted

LEAK = (
    "This split lets the future leak in: the models were trained on events later than some that they are "
    "tested on. Its figures say little about how a system will do once it is deployed."
)
_READING = (
    "Brackets hold 95% bootstrap intervals over users. A gain is paired on the same users, and a positive "
    "one is better whatever the metric. In accuracy, its interval also allows for the usual effect of a "
    "seed. A star marks a gain whose interval leaves out 0. No interval is widened for the number of tests, "
    "so about one in twenty will do so by chance."
)
_MOST_COLUMNS = 7
_MARKERS = "osD^vP*X"


@dataclass(frozen=True)
class Report:
    html: str
    tables: dict[str, pd.DataFrame]  # `figures`, `claims`, and any others
    warnings: list[str]


def compose(
    data: StudyData, log: EventLog, body: list[Markup], tables: dict[str, Any], warnings: list[str]
) -> Report:
    """Build a report in the frame that all studies share. `log` is what the study looked at."""
    settings, claims = data.settings, tables["claims"]
    about = (
        f"{len(log):,} events of {(~log.is_guest).sum():,} users and {len(log.items):,} items, "
        f"from {iso_time(log.time[0])} to {iso_time(log.time[-1])}."
    )
    if settings.study.paper_filter:
        about += f" Filtered to users with {LEAST_USER_EVENTS} events and items with {LEAST_ITEM_EVENTS}."
    blocks = [*(paragraph(warning, "bad") for warning in warnings), paragraph(about)]
    if len(claims):
        body = [
            *body,
            heading("The papers' claims, on this log"),
            table(claims.rename(columns=str.capitalize)),
        ]
    blocks += [explained([*blocks, *body]), *body]
    return Report(page(f"The {settings.study.kind} study of {settings.name}", blocks), tables, warnings)


def report(data: StudyData, design: Design, result: Callable[[Cell], Result]) -> Report:
    findings, split = Findings(result), data.settings.study.split
    figures = [findings.figures(experiment) for experiment in design.experiments]
    users = len({user for fold in data.folds("test") for user in fold.holdout.users.index})
    warnings = [] if split == "time" else [LEAK]
    if users < FEWEST_USERS:
        warnings.append(f"Only {users} users could be tested, which is too few to judge by.")

    body = [paragraph(f"{_method(data)} Tested: {users:,} users, all with a history."), paragraph(_READING)]
    reasons = {(SYSTEMS[p.cell.system].label, p.cell.task, result(p.cell).reason) for p in design.points}
    not_run = pd.DataFrame(sorted(row for row in reasons if row[2]), columns=["system", "task", "reason"])
    if len(not_run):
        body += [heading("Not run"), table(not_run.rename(columns=str.capitalize))]
    for experiment, rows in zip(design.experiments, figures, strict=True):
        if len(rows):
            body += [heading(experiment.title), paragraph(experiment.note), _plot(experiment, rows)]
            body += (table(part, "figures") for part in _split(_wide(experiment, rows)))
    body.append(
        folded("Recipes, where they differ from a system's defaults", table(_recipes(design, result)))
    )
    held_out = split if split == "time" else f"{split} (lets the future leak in)"
    tables = {
        "figures": pd.concat([rows for rows in figures if len(rows)] or figures, ignore_index=True),
        "claims": pd.DataFrame([findings.judged(claim) for claim in design.claims], columns=CLAIM_COLUMNS),
        "not-run": not_run,
    }
    composed = compose(data, data.log, body, tables, warnings)
    return Report(
        composed.html, {name: rows.assign(split=held_out) for name, rows in tables.items()}, warnings
    )


def _method(data: StudyData) -> str:
    study, folds, share = data.settings.study, data.folds("test"), data.settings.evaluation.window
    if study.split == "last-session":
        width = counted(study.last_session_days, "day")
        return f"Held out: the last session (δ = {width}) of each user who has several."
    if study.split == "random":
        return f"Held out: a random {share:.0%} of the events."
    ends = ", ".join(iso_time(fold.train.time[-1])[:10] for fold in folds)
    return f"Cuts in time: trained up to {ends}, and tested each time on the next {share:.0%} of the events."


def _recipes(design: Design, result: Callable[[Cell], Result]) -> pd.DataFrame:
    rows = {
        (point.series, point.cell.task, differences(point.cell.recipe, _defaults(point.cell))): None
        for point in design.points
        if not result(point.cell).reason
    }
    return pd.DataFrame(list(rows), columns=["Series", "Task", "Recipe"])


def _defaults(cell: Cell) -> dict[str, Any]:
    return dict(model_type(cell.kind).settings_type().flat())


def _wide(experiment: Experiment, rows: pd.DataFrame) -> pd.DataFrame:
    lines: dict[tuple[str, str], dict[str, Any]] = {}
    for row in rows.to_dict("records"):
        start = {
            "": row["series"],
            **({experiment.x_label: row["x"]} if row["x"] else {}),
            "Users": row["users"],
        }
        line, label = lines.setdefault((row["series"], row["x"]), start), metric_label(row["metric"])
        column = f"{label}\n{good_way(row['metric'])}"
        line[column] = row["value"]
        if not np.isnan(row["low"]):
            line[column] = f"{row['value']:.4f} [{row['low']:.3f}, {row['high']:.3f}]"
        if row["metric"] in experiment.paired:
            star = "*" if row["gain_low"] > 0 or row["gain_high"] < 0 else ""
            gain = f"{row['gain']:+.4f}{star} [{row['gain_low']:+.4f}, {row['gain_high']:+.4f}]"
            line[f"Gain in {label}"] = gain if row["against"] else "best" * experiment.against_best
    return pd.DataFrame(list(lines.values()))


def _split(wide: pd.DataFrame) -> list[pd.DataFrame]:
    """Move the gains to a table of their own if the page would be too narrow for one."""
    gains = [column for column in wide.columns if column.startswith("Gain in ")]
    if not gains or len(wide.columns) <= _MOST_COLUMNS:
        return [wide]
    return [wide.drop(columns=gains), wide[[*wide.columns[: list(wide.columns).index("Users") + 1], *gains]]]


def _plot(experiment: Experiment, rows: pd.DataFrame) -> Markup:
    if experiment.plot == "precision_recall":
        axes = panels(1, 4.4)
        _draw_precision_recall(axes[0], rows)
    elif experiment.plot == "curves":
        curves = {metric_label(metric): rows[rows["metric"] == metric] for metric in experiment.metrics}
        for label in map(metric_label, experiment.paired[:1]):
            some = curves[label]
            gains = some.assign(value=some["gain"].fillna(0), low=some["gain_low"], high=some["gain_high"])
            curves[f"Paired gain in {label}"] = gains
        ways = {metric_label(metric): good_way(metric) for metric in experiment.metrics}
        axes = panels(len(curves), 4.2)
        for panel, (title, some) in zip(axes, curves.items(), strict=True):
            _draw_curves(panel, experiment, some)
            panel.set_title(f"{title}\n{ways.get(title, 'above 0 is better')}")
    else:
        first = experiment.paired[:1]
        shown = [(metric, ["value", "low", "high"], "") for metric in first or experiment.metrics]
        shown += [(metric, ["gain", "gain_low", "gain_high"], "Paired gain in") for metric in first]
        # An ablation's labels are long, and would leave no room for the intervals.
        width = max(WIDTH, 2 + 0.075 * rows["series"].str.len().max())
        axes = panels(len(shown), 1.3 + 0.26 * rows["series"].nunique(), width)
        for panel, (metric, columns, prefix) in zip(axes, shown, strict=True):
            some = rows[rows["metric"] == metric].fillna({"gain": 0})
            estimates = dict(zip(some["series"], some[columns].to_numpy().tolist(), strict=True))
            draw_intervals(panel, f"{prefix}\n{metric_label(metric)}".strip(), estimates)
            panel.locator_params(axis="x", nbins=3)
            panel.set_xlabel("above 0 is better" if prefix else good_way(metric))
            if prefix:
                panel.axvline(0, color="grey", linewidth=1)
    if experiment.plot != "intervals":
        for panel in axes:
            panel.figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize="small")
    return images(axes, experiment.title)


def _draw_curves(panel: Axes, experiment: Experiment, rows: pd.DataFrame) -> None:
    places = list(dict.fromkeys(point.x for point in experiment.points))
    series = rows.groupby("series", sort=False)
    for number, (name, line) in enumerate(series):
        # Series stand a little apart, so that their intervals can be told from each other.
        x = np.array([places.index(place) for place in line["x"]]) + 0.04 * (number - (len(series) - 1) / 2)
        panel.plot(x, line["value"], marker=_MARKERS[number % len(_MARKERS)], color=f"C{number}", label=name)
        panel.vlines(x, line["low"], line["high"], color=f"C{number}", alpha=0.45)
    panel.set_xticks(range(len(places)), places)
    panel.set_xlabel(experiment.x_label)


def _draw_precision_recall(panel: Axes, rows: pd.DataFrame) -> None:
    for number, (name, line) in enumerate(rows.groupby("series", sort=False)):
        recall, precision = (line[line["metric"].str.startswith(part)] for part in ("recall", "precision"))
        colour = f"C{number}"
        panel.plot(recall["value"], precision["value"], marker=_MARKERS[number], color=colour, label=name)
        panel.hlines(precision["value"], recall["low"], recall["high"], color=colour, alpha=0.3)
        panel.vlines(recall["value"], precision["low"], precision["high"], color=colour, alpha=0.3)
    panel.set(xlabel=f"Recall, at {', '.join(map(str, LENGTHS))} items", ylabel="Precision")

"""D-LDA against its settings and against E-LDA: the first paper's figures 2 and 5 to 8."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from pipeline.data.log import Array
from pipeline.evaluation.holdout import LENGTHS
from pipeline.models.histories import Histories
from pipeline.studies.activity import narrow_window, session_counts
from pipeline.studies.cells import Cell, Task
from pipeline.studies.design import Claim, Design, Experiment, Point, Users
from pipeline.studies.folds import StudyData
from pipeline.studies.systems import Tuned, untuned
from pipeline.words import counted

TUNED: list[tuple[str, Task]] = []

_PAPER = "D-LDA (paper)"
_LEAST_SESSIONS = (1, 2, 3, 4, 6, 8)


def design(data: StudyData, tuned: Tuned) -> Design:
    study, paper = data.settings.study, untuned(data, "dlda-paper", "ranking")
    ours = untuned(data, "dlda", "ranking")
    # The learned ranker is left off the curves: it would hide what the topics do, and cost the most.
    rankers = {
        _PAPER: paper,
        f"{_PAPER}, likelihood": paper.changed({"ranking": "likelihood"}),
        "D-LDA, likelihood": ours.changed({"ranking": "likelihood"}),
    }
    raters = {_PAPER: replace(paper, task="rating"), "D-LDA": untuned(data, "dlda", "rating")}
    experiments, claims = [], []

    for name, key, values, claim in (
        ("δ in days", "delta_days", study.deltas, "MAE falls as δ grows"),
        ("topics", "topics", study.topics, "MAE falls as topics are added"),
        ("neighbours", "neighbours", study.neighbours, "MAE falls as neighbours are added"),
    ):
        if key != "neighbours":
            experiments.append(
                _curves(f"Lists against {name}", name, key, values, rankers, "ndcg_at_10", "f_at_10")
            )
        else:
            raters |= {
                f"{label}, by items": cell.changed({"predict_from": "items"})
                for label, cell in raters.items()
            }
        experiments.append(_curves(f"Ratings against {name}", name, key, values, raters, "mae", "rmse"))
        curve = [point for point in experiments[-1].points if point.series == _PAPER]
        claims.append(Claim(claim, "mae", curve[-1], curve[0]))

    lists = [Point(label, cell) for label, cell in (rankers | {"D-LDA": ours}).items()]
    metrics = tuple(f"{name}_at_{n}" for name in ("precision", "recall") for n in LENGTHS)
    experiments.append(Experiment("Precision against recall", "", lists, metrics, plot="precision_recall"))
    for name in ("precision", "recall"):
        longest, shortest = (f"{name}_at_{n}" for n in (LENGTHS[-1], LENGTHS[0]))
        claims.append(
            Claim(f"{name.capitalize()} rises with the list's length", longest, lists[0], lists[0], shortest)
        )

    windows = _against_equal_windows(data, paper)
    return Design(experiments + windows.experiments, claims + windows.claims)


def _curves(
    title: str, x_label: str, key: str, values: Sequence[float], series: dict[str, Cell], *metrics: str
) -> Experiment:
    points = []
    for label, cell in series.items():
        first = Point(label, cell.changed({key: values[0]}), f"{values[0]:g}")
        points += [
            first,
            *(Point(label, cell.changed({key: x}), f"{x:g}", against=first) for x in values[1:]),
        ]
    note = "All other settings stay as in the recipe. Gains are against the first point of the same curve."
    return Experiment(title, note, points, metrics, paired=metrics[:1], x_label=x_label, plot="curves")


def _against_equal_windows(data: StudyData, paper: Cell) -> Design:
    days = narrow_window(data)

    @cache
    def sessions(cut: int) -> Array:
        train, holdout, _ = data.folds("test")[cut]
        return np.asarray(session_counts(Histories.of(train), days)[train.users.lookup(holdout.users.index)])

    def with_at_least(least: int) -> Users:
        def chosen(per_user: pd.DataFrame) -> Any:
            return np.concatenate([sessions(cut) for cut in per_user["cut"].unique()]) >= least

        return Users(str(least), chosen)

    def pair(ranking: str, task: Task, users: Users | None) -> tuple[Point, Point]:
        dynamic = replace(paper.changed({"delta_days": days, "ranking": ranking}), task=task)
        equal = Cell.of("elda", "elda", dynamic.recipe | {"sessions": "fixed", "delta_growth": 1}, task)
        how, x = f", {ranking}" if task == "ranking" else "", users.label if users else ""
        other = Point(f"E-LDA{how}", equal, x, users)
        return Point(f"{_PAPER}{how}", dynamic, x, users, against=other), other

    groups = [with_at_least(least) for least in _LEAST_SESSIONS]
    note = (
        f"Both have the paper's recipe at δ = {counted(days, 'day')}, and are tested on the users who have "
        "at least so many dynamic sessions to learn from. Gains are D-LDA's over E-LDA."
    )
    experiments, claims = [], []
    for ranking in ("cosine", "likelihood"):
        dynamic, equal = zip(*(pair(ranking, "ranking", users) for users in groups), strict=True)
        title = f"D-LDA against E-LDA, ranking by {ranking}"
        metrics = ("f_at_10", "ndcg_at_10")
        experiments.append(
            Experiment(
                title, note, [*dynamic, *equal], metrics, metrics[:1], x_label="Least sessions", plot="curves"
            )
        )
        claims += [
            Claim(
                "All else equal, D-LDA makes better lists than E-LDA",
                "f_at_10",
                *pair(ranking, "ranking", None),
            ),
            Claim("D-LDA's F rises with the least number of sessions", "f_at_10", dynamic[3], dynamic[0]),
        ]
    claims.append(
        Claim("All else equal, D-LDA rates better than E-LDA", "mae", *pair("cosine", "rating", None))
    )
    return Design(experiments, claims)

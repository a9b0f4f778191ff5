"""TemporalMF against the second paper's four systems: by factors, networks' weight, sparsity and time."""

import math
from dataclasses import replace
from itertools import pairwise

from pipeline.studies.cells import Task
from pipeline.studies.design import Claim, Design, Experiment, Point, Users
from pipeline.studies.folds import StudyData
from pipeline.studies.systems import SYSTEMS, Tuned

_OURS, _PAPER = "temporalmf", "temporalmf-paper"
_PEERS = ("pmf", "bptf", "socialmf", "tagmf")
TUNED: list[tuple[str, Task]] = [(system, "rating") for system in (_OURS, _PAPER, *_PEERS)]

_COUNT_BOUNDS = (0, 10, 100, 500, math.inf)
_MOST_WEIGHT = 1000


def _with_ratings(least: float, below: float) -> Users:
    label = f"{least}+" if below == math.inf else f"{max(1, least)}-{below - 1}"
    return Users(label, lambda per_user: per_user["history"].between(least, below, inclusive="left"))


def design(data: StudyData, tuned: Tuned) -> Design:
    study = data.settings.study
    best = {system: tuned(system, task) for system, task in TUNED}
    by_size = {
        system: [
            Point(SYSTEMS[system].label, cell.changed({"factors": size}), str(size)) for size in study.factors
        ]
        for system, cell in best.items()
    }
    size = study.factors[len(study.factors) // 2]
    middle = {system: replace(points[len(points) // 2], x="") for system, points in by_size.items()}
    groups = [_with_ratings(*bounds) for bounds in pairwise(_COUNT_BOUNDS)]
    by_count = {
        system: [replace(point, x=users.label, among=users) for users in groups]
        for system, point in middle.items()
    }
    by_weight = {system: _by_weight(middle[system], study.network_weights) for system in (_OURS, _PAPER)}

    def curves(title: str, note: str, series: dict[str, list[Point]], x_label: str, best: bool) -> Experiment:
        points = [point for line in series.values() for point in line]
        return Experiment(title, note, points, ("rmse",), ("rmse",), best, x_label, "curves")

    tuning = (
        f"Each system had {study.trials} trials on earlier data. Gains are against the best at that size."
    )
    weights = f"At {size} factors. Gains are against the first point of the same curve."
    counts = f"At {size} factors, by a user's ratings in training. Gains are against the group's best."
    sweeps = f"At {size} factors, on the last fold. A sweep's time leaves out building the networks."
    experiments = [
        curves("RMSE against factors", tuning, by_size, "Factors", True),
        curves("RMSE against the networks' weight", weights, by_weight, "Weight, × the tuned one", False),
        curves("RMSE by users' rating count", counts, by_count, "Ratings", True),
        Experiment("Time", sweeps, list(middle.values()), ("sweep_milliseconds", "train_seconds")),
    ]

    pairs = [(ours, peer) for ours in (_PAPER, _OURS) for peer in _PEERS]
    pairs += [("bptf", "pmf"), ("socialmf", "pmf"), ("tagmf", "pmf")]
    pairs += [("bptf", "socialmf"), ("tagmf", "bptf"), ("tagmf", "socialmf")]
    claims = [
        Claim(
            f"{middle[better].series} rates better than {middle[worse].series}",
            "rmse",
            middle[better],
            middle[worse],
        )
        for better, worse in pairs
    ]
    paper, sparse = by_count[_PAPER], "With under 10 ratings"
    claims += [
        Claim("RMSE falls as factors are added", "rmse", by_size[_PAPER][-1], by_size[_PAPER][0]),
        Claim(f"{sparse}, TemporalMF still beats PMF", "rmse", paper[0], by_count["pmf"][0]),
        *(
            Claim(
                f"{sparse}, {middle[peer].series} beats TemporalMF",
                "rmse",
                by_count[peer][0],
                paper[0],
            )
            for peer in _PEERS[1:]
        ),
        *(
            Claim(
                f"With more ratings, TemporalMF beats {middle[peer].series}",
                "rmse",
                paper[1],
                by_count[peer][1],
            )
            for peer in _PEERS[1:]
        ),
        Claim(
            "TemporalMF's sweep is quicker than BPTF's", "sweep_milliseconds", middle[_PAPER], middle["bptf"]
        ),
        Claim(
            "PMF's sweep is quicker than TemporalMF's", "sweep_milliseconds", middle["pmf"], middle[_PAPER]
        ),
    ]
    return Design(experiments, claims)


def _by_weight(point: Point, multiples: tuple[float, ...]) -> list[Point]:
    weight = point.cell.recipe["network_weight"]
    first, *rest = (
        Point(point.series, point.cell.changed({"network_weight": min(weight * x, _MOST_WEIGHT)}), f"{x:g}")
        for x in multiples
    )
    return [first, *(replace(other, against=first) for other in rest)]

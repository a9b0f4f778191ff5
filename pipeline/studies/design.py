"""What a study declares: experiments made of points, and the papers' claims about those points."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import pandas as pd

from pipeline.studies.cells import Cell


class Users(NamedTuple):
    """Some of the tested users. `chosen` takes a cell's per-user metrics, and gives a mask of their rows."""

    label: str
    chosen: Callable[[pd.DataFrame], Any]


@dataclass(frozen=True)
class Point:
    series: str
    cell: Cell
    x: str = ""  # its place on a curve
    among: Users | None = None
    against: "Point | None" = None  # what it is paired with


@dataclass(frozen=True)
class Experiment:
    title: str
    note: str
    points: list[Point]
    metrics: tuple[str, ...]
    paired: tuple[str, ...] = ()  # the metrics with a paired test
    against_best: bool = False  # of the points with the same x, in place of each one's own `against`
    x_label: str = ""
    plot: Literal["intervals", "curves", "precision_recall"] = "intervals"


@dataclass(frozen=True)
class Claim:
    """A paper's claim that the point `better` does better than the point `worse`."""

    text: str
    metric: str
    better: Point
    worse: Point
    worse_metric: str | None = None  # where the claim sets one metric against another


@dataclass(frozen=True)
class Design:
    experiments: list[Experiment]
    claims: list[Claim] = field(default_factory=list)

    @property
    def points(self) -> list[Point]:
        points = [point for experiment in self.experiments for point in experiment.points]
        points += [point.against for point in points if point.against]
        return points + [point for claim in self.claims for point in (claim.better, claim.worse)]

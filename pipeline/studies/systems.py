"""The systems of the studies, and the tuning that each of them gets alike."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pipeline.config import dlda, temporalmf
from pipeline.config.recipes import Recipe
from pipeline.evaluation.marks import point_metrics
from pipeline.models.catalogue import model_class
from pipeline.studies.bench import Bench
from pipeline.studies.cells import Cell, Result, Task


class System(NamedTuple):
    label: str
    kind: str


SYSTEMS = {
    "dlda": System("D-LDA", "dlda"),
    "dlda-paper": System("D-LDA (paper)", "dlda"),
    "temporalmf": System("TemporalMF", "temporalmf"),
    "temporalmf-paper": System("TemporalMF (paper)", "temporalmf"),
    "titemknn": System("TItemKNN", "titemknn"),
    "tuserknn": System("TUserKNN", "tuserknn"),
    "timesvdpp": System("TimeSVD++", "timesvdpp"),
    "elda": System("E-LDA", "elda"),
    "pmf": System("PMF", "pmf"),
    "bptf": System("BPTF", "bptf"),
    "socialmf": System("SocialMF", "socialmf"),
    "tagmf": System("TagMF", "tagmf"),
    "ease": System("EASE", "ease"),
    "recent_popularity": System("Recent popularity", "recent_popularity"),
    "popularity": System("Popularity", "popularity"),
    "biases": System("Biases", "biases"),
}
# The second paper makes no lists. Any that these make come from our ranker, and say little about them.
_RATERS = ("temporalmf-paper", "pmf", "bptf", "socialmf", "tagmf")
TUNED_ON: dict[Task, str] = {"ranking": "ndcg_at_10", "rating": "rmse"}


def can(system: str, task: Task) -> bool:
    if system in _RATERS:
        return task == "rating"
    model = model_class(SYSTEMS[system].kind)
    return model.ranks if task == "ranking" else model.rates


def untuned(bench: Bench, system: str, task: Task) -> Cell:
    """Ours have the run's recipes. The first paper names no number of sweeps, so it gets as many as ours."""
    settings = bench.settings
    recipes: dict[str, Recipe] = {
        "dlda": settings.dlda.flat(),
        "dlda-paper": dlda.PAPER | {"sweeps": settings.dlda.sweeps},
        "temporalmf": settings.temporalmf.flat(),
        # PMF, SocialMF and TagMF have biases, and the paper's claims are about networks.
        "temporalmf-paper": temporalmf.PAPER | {"biases": True},
    }
    return Cell.of(system, SYSTEMS[system].kind, recipes.get(system, {}), task)


def trials(bench: Bench, system: str, task: Task) -> list[Cell]:
    """The system's own recipe, then a Latin hypercube over its search space. None if it has no space."""
    start, count = replace(untuned(bench, system, task), phase="tuning"), bench.settings.study.trials - 1
    space = _search_space(system)
    if not space or not count:
        return []
    rng = np.random.default_rng(bench.settings.seed)
    places = {key: (rng.permutation(count) + 0.5) / count for key in space}
    return [start] + [
        start.changed({key: _value(space[key], places[key][number], start.recipe[key]) for key in space})
        for number in range(count)
    ]


@dataclass(frozen=True)
class Tuned:
    """Gives a system's test cell, with the recipe that did best at the task on the earlier windows."""

    bench: Bench
    result: Callable[[Cell], Result]

    def __call__(self, system: str, task: Task) -> Cell:
        start = untuned(self.bench, system, task)
        return replace(min(trials(self.bench, system, task), key=self._loss, default=start), phase="test")

    def _loss(self, trial: Cell) -> float:
        marks = self.result(trial).marks
        value = None if marks is None else point_metrics(marks).get(TUNED_ON[trial.task])
        if value is None:
            return math.inf
        return -value if trial.task == "ranking" else value


def _search_space(system: str) -> dict[str, Any]:
    if system == "dlda-paper":
        return dlda.SEARCH_SPACE | {"topics": (16, 400), "delta_days": (1.0, 280.0)}
    if system == "temporalmf-paper":
        return _search_space("socialmf") | {"window_days": temporalmf.SEARCH_SPACE["window_days"]}
    spaces = {"dlda": dlda.SEARCH_SPACE, "temporalmf": temporalmf.SEARCH_SPACE}
    return dict(spaces.get(system) or getattr(model_class(SYSTEMS[system].kind), "search_space", {}))


def _value(values: Any, place: float, own: Any) -> Any:
    """A list holds choices. A pair holds the bounds of a range, which is searched on a log scale."""
    if isinstance(values, list):
        return values[int(place * len(values))]
    value = values[0] * (values[1] / values[0]) ** place
    return round(value) if isinstance(own, int) else float(f"{value:.3g}")

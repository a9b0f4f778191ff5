"""The systems of the studies, and the tuning that each of them gets alike."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pipeline.config.dlda import DLDASettings
from pipeline.config.recipes import Recipe
from pipeline.config.temporalmf import TemporalMFSettings
from pipeline.evaluation.jobs import LISTS, RATINGS
from pipeline.evaluation.metrics import loss, point_metrics
from pipeline.evaluation.tuning import propose
from pipeline.models.catalogue import model_type
from pipeline.studies.cells import Cell, Result, Task
from pipeline.studies.folds import StudyData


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
    "als": System("Implicit ALS", "als"),
    "tifuknn": System("TIFU-KNN", "tifuknn"),
    "sequential_rules": System("Sequential rules", "sequential_rules"),
    "recent_popularity": System("Recent popularity", "recent_popularity"),
    "own_frequent": System("Own most frequent", "own_frequent"),
    "own_recent": System("Own most recent", "own_recent"),
    "popularity": System("Popularity", "popularity"),
    "biases": System("Biases", "biases"),
}
# The second paper makes no lists. Any that its model makes come from our ranker, and say little about it.
_RATERS = ("temporalmf-paper",)
TUNED_ON: dict[Task, str] = {"ranking": LISTS.metric, "rating": RATINGS.metric}


def can(system: str, task: Task) -> bool:
    if system in _RATERS:
        return task == "rating"
    model = model_type(SYSTEMS[system].kind)
    return model.ranks if task == "ranking" else model.rates


def untuned(data: StudyData, system: str, task: Task) -> Cell:
    """Return a system's recipe before tuning.

    Our models have the run's recipes. The first paper names no number of sweeps, so it gets as many as ours.
    """
    settings = data.settings
    recipes: dict[str, Recipe] = {
        "dlda": settings.recipe("dlda"),
        "dlda-paper": dict(DLDASettings.presets["paper"]) | {"sweeps": settings.recipe("dlda")["sweeps"]},
        "temporalmf": settings.recipe("temporalmf"),
        # PMF, SocialMF and TagMF have biases, and the paper's claims are about networks.
        "temporalmf-paper": dict(TemporalMFSettings.presets["paper"]) | {"biases": True},
    }
    return Cell.of(system, SYSTEMS[system].kind, recipes.get(system, {}), task)


def trials(data: StudyData, system: str, task: Task) -> list[Cell]:
    """Return the recipes to try: the system's own and others from its search space, if it has one."""
    start, count = replace(untuned(data, system, task), phase="tuning"), data.settings.study.trials
    space = _search_space(system)
    if not space or count == 1:
        return []
    return [start.changed(recipe) for recipe in propose(start.recipe, space, [], count, data.settings.seed)]


@dataclass(frozen=True)
class Tuned:
    """Gives a system's test cell, with the recipe that did best at the task on the earlier windows."""

    data: StudyData
    result: Callable[[Cell], Result]

    def __call__(self, system: str, task: Task, metric: str | None = None) -> Cell:
        def trial_loss(trial: Cell) -> float:
            per_user = self.result(trial).per_user
            return loss(metric or TUNED_ON[task], {} if per_user is None else point_metrics(per_user))

        start = untuned(self.data, system, task)
        return replace(min(trials(self.data, system, task), key=trial_loss, default=start), phase="test")


def _search_space(system: str) -> dict[str, Any]:
    space = dict(model_type(SYSTEMS[system].kind).settings_type.search_space)
    if system == "dlda-paper":
        return space | {"topics": (16, 400), "delta_days": (1.0, 280.0)}
    if system == "temporalmf-paper":
        return _search_space("socialmf") | {"window_days": space["window_days"]}
    return space

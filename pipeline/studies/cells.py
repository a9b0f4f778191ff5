"""A cell is one recipe of one system, given one task on every fold of a phase."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from pipeline.config.recipes import Recipe
from pipeline.data.log import EventLog
from pipeline.errors import FitError, InputError
from pipeline.evaluation.exam import LENGTHS
from pipeline.evaluation.marks import mark
from pipeline.evaluation.variety import variety
from pipeline.models.base import Recommender
from pipeline.models.catalogue import model_class
from pipeline.models.threads import serial_blas
from pipeline.studies.bench import Bench, Fold, Phase

Task = Literal["ranking", "rating"]
SIDE_FILES = {"socialmf": "trust", "tagmf": "tags"}
# Settings that come into play only once the topics are fitted. So do all of the ranker's.
_AFTER_TOPICS = ("ranking", "predict_from", "neighbours", "baseline")
_AFTER_FITTING = {"dlda": _AFTER_TOPICS, "elda": _AFTER_TOPICS}
_WARM_UP_EVENTS = 1000


@dataclass(frozen=True)
class Cell:
    system: str = field(compare=False)  # Two systems that come to the same recipe share their cells.
    kind: str
    recipe_json: str
    task: Task
    phase: Phase = "test"
    repeat: int = 0  # added to the seed

    @classmethod
    def of(cls, system: str, kind: str, recipe: Recipe, task: Task) -> "Cell":
        return cls(system, kind, _resolved(kind, recipe), task)

    @property
    def recipe(self) -> Recipe:
        return dict(json.loads(self.recipe_json))

    def changed(self, changes: Recipe) -> "Cell":
        return replace(self, recipe_json=_resolved(self.kind, self.recipe | changes))

    @property
    def fit(self) -> str:
        """Equal for cells that one fit serves."""
        later = (*_AFTER_FITTING.get(self.kind, ()), "ranker")
        shaping = {key: value for key, value in self.recipe.items() if key.split(".")[0] not in later}
        return json.dumps([self.kind, self.phase, self.repeat, shaping])


def _resolved(kind: str, recipe: Recipe) -> str:
    return json.dumps(model_class(kind).settings_type.parse(recipe).flat(), sort_keys=True)


@dataclass(frozen=True, eq=False)
class Result:
    """`marks` has a row for each tested user and fold. A cell that did not run has none, and a `reason`."""

    marks: pd.DataFrame | None = None
    figures: dict[str, float] = field(default_factory=dict)  # those that no user adds up to
    reason: str = ""


def obstacle(bench: Bench, cell: Cell) -> str | None:
    """Why the cell cannot run on this bench."""
    systems, side = bench.settings.study.systems, SIDE_FILES.get(cell.kind)
    if systems and cell.system not in systems:
        return "study.systems leaves it out"
    if bench.log.rating is None and (cell.task == "rating" or model_class(cell.kind).needs_ratings):
        return "the log has no ratings"
    if side and side not in bench.side:
        return f"it needs a {side} file: give --{side}"
    if not bench.folds(cell.phase):
        return "the log has no earlier window to tune on"
    return None


def run_cells(bench: Bench, cells: Sequence[Cell], threads: int) -> list[Result]:
    """The results of cells that share one fit. Times are those of the last fold, in CPU seconds."""
    folds = bench.folds(cells[0].phase)
    try:
        if cells[0].phase == "test" and len(folds) == 1:
            # Loading the compiled kernels must not count as training.
            _fitted(bench, cells, folds[0].train.take(slice(-_WARM_UP_EVENTS, None)), threads)
        sittings = [
            [_sit(cell, model, fold, times) for cell, (model, times) in zip(cells, fitted, strict=True)]
            for fold in folds
            for fitted in [_fitted(bench, cells, fold.train, threads)]
        ]
    except (FitError, InputError) as error:  # A search may well try settings that diverge.
        return [Result(reason=str(error))] * len(cells)
    return [_joined(by_fold) for by_fold in zip(*sittings, strict=True)]


def _fitted(
    bench: Bench, cells: Sequence[Cell], train: EventLog, threads: int
) -> list[tuple[Recommender[Any], dict[str, float]]]:
    """Each cell's model and times. What the cells share is fitted once, and each one's ranking after it."""
    kind, recipe, settings = model_class(cells[0].kind), cells[0].recipe, bench.settings
    seed = settings.seed + cells[0].repeat
    side = {name: bench.side_for(name, train) for owner, name in SIDE_FILES.items() if owner == kind.kind}
    shared = kind(kind.settings_type.parse(recipe), **side)
    vars(shared)["ranks"] = False
    started = time.process_time()
    prepared = shared.prepare(train, seed, threads)
    ready = time.process_time()
    shared.fit(train, seed, threads, exclude_seen=settings.exclude_seen, prepared=prepared)
    fitted = time.process_time()

    models = []
    for cell in cells:
        description = {
            "settings": cell.recipe,
            "exclude_seen": settings.exclude_seen,
            "curves": {},
            "facts": {},
        }
        model = kind.restored(description, train, dict(shared.arrays))
        model.threads, resumed = threads, time.process_time()
        if cell.task == "ranking":
            with serial_blas():
                model.arrays |= model._fit_ranking(train, seed, threads)
        times = {"train_seconds": fitted - started + time.process_time() - resumed}
        # The curve has a point for each sweep that was made. Gradient descent may stop early.
        if sweeps := len(shared.curves.get("train_rmse", ())):
            times["sweep_milliseconds"] = 1000 * (fitted - ready) / sweeps
        models.append((model, times))
    return models


def _sit(
    cell: Cell, model: Recommender[Any], fold: Fold, times: dict[str, float]
) -> tuple[pd.DataFrame, dict[str, float]]:
    answers = fold.exam.ask(model, ranking=cell.task == "ranking", rating=cell.task == "rating")
    marks = mark(fold.exam, answers)
    if answers.lists is None or cell.phase == "tuning":
        return marks, times
    coverage = answers.lists.loc[answers.lists["rank"] <= LENGTHS[0], "item"].nunique() / fold.exam.catalogue
    return marks.join(variety(fold.train, answers.lists), on="user"), times | {"coverage": coverage}


def _joined(by_fold: Sequence[tuple[pd.DataFrame, dict[str, float]]]) -> Result:
    marks = pd.concat([marks.assign(cut=cut) for cut, (marks, _) in enumerate(by_fold)], ignore_index=True)
    figures = dict(by_fold[-1][1])
    if "coverage" in figures:
        figures["coverage"] = float(np.mean([each["coverage"] for _, each in by_fold]))
    return Result(marks, figures)

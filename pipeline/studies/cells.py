"""A cell is one recipe of one system, given one task on every fold of a phase."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd

from pipeline.config.recipes import Recipe
from pipeline.data.log import EventLog
from pipeline.errors import FitError, InputError
from pipeline.evaluation.answering import next_lists
from pipeline.evaluation.holdout import LENGTHS
from pipeline.evaluation.metrics import user_metrics
from pipeline.kernels.threads import serial_blas
from pipeline.models.catalogue import model_type
from pipeline.models.learned import to_arrays
from pipeline.ranking.feedback import Feedback
from pipeline.recommender.classes import model_class
from pipeline.recommender.recommender import Recommender
from pipeline.studies.folds import Fold, Phase, StudyData
from pipeline.studies.variety import variety

Task = Literal["ranking", "rating"]
SIDE_FILES = {"socialmf": "trust", "tagmf": "tags"}
# Settings that matter only once the topics are fitted, as all of the ranker's do.
_AFTER_TOPICS = ("ranking", "predict_from", "neighbours", "baseline", "calibrate")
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
        """A key that is equal for cells that can share one fit."""
        later = (*_AFTER_FITTING.get(self.kind, ()), "ranker")
        shaping = {key: value for key, value in self.recipe.items() if key.split(".")[0] not in later}
        return json.dumps([self.kind, self.phase, self.repeat, shaping])


def _resolved(kind: str, recipe: Recipe) -> str:
    return json.dumps(model_type(kind).settings_type.parse(recipe).flat(), sort_keys=True)


@dataclass(frozen=True, eq=False)
class Result:
    """`per_user` has a row for each tested user and fold. A cell that did not run has only a `reason`."""

    per_user: pd.DataFrame | None = None
    figures: dict[str, float] = field(default_factory=dict)  # those that are no sum over users
    reason: str = ""


def obstacle(data: StudyData, cell: Cell) -> str | None:
    """Return why the cell cannot run on this data, if it cannot."""
    systems, side = data.settings.study.systems, SIDE_FILES.get(cell.kind)
    if systems and cell.system not in systems:
        return "study.systems leaves it out"
    if data.log.rating is None and (cell.task == "rating" or model_type(cell.kind).needs_ratings):
        return "the log has no ratings"
    if side and side not in data.side:
        return f"it needs a {side} file: give --{side}"
    if not data.folds(cell.phase):
        return "the log has no earlier window to tune on"
    holdouts = [fold.holdout for fold in data.folds(cell.phase)]
    if cell.task == "rating" and any(each.pairs is None or each.mean_rating is None for each in holdouts):
        return "a fold has no ratings to learn from or to test on"
    return None


def run_cells(data: StudyData, cells: Sequence[Cell], threads: int) -> list[Result]:
    """Run cells that share one fit, and return their results. Times are the last fold's, in CPU seconds."""
    folds = data.folds(cells[0].phase)
    try:
        if cells[0].phase == "test" and len(folds) == 1:
            # Loading the compiled kernels must not count as training.
            with suppress(FitError, InputError):  # So few events may be too few, or hold no rating.
                _fitted(data, cells, folds[0].train.take(slice(-_WARM_UP_EVENTS, None)), threads)
        evaluated = [
            [_evaluated(cell, model, fold, times) for cell, (model, times) in zip(cells, fitted, strict=True)]
            for fold in folds
            for fitted in [_fitted(data, cells, fold.train, threads)]
        ]
    except (FitError, InputError) as error:  # A search may well try settings that diverge.
        return [Result(reason=str(error))] * len(cells)
    return [_joined(by_fold) for by_fold in zip(*evaluated, strict=True)]


def _fitted(
    data: StudyData, cells: Sequence[Cell], train: EventLog, threads: int
) -> list[tuple[Recommender, dict[str, float]]]:
    """Fit each cell's model, and time it.

    What the cells share is fitted once, and then each one's ranking.
    """
    kind, recipe, settings = model_class(cells[0].kind), cells[0].recipe, data.settings
    seed, feedback = settings.seed + cells[0].repeat, Feedback.of(train, data.feedback)
    side = {name: data.side_for(name, train) for owner, name in SIDE_FILES.items() if owner == cells[0].kind}
    shared = kind(**recipe, **side).model
    log = shared.capped(feedback.interactions(train))
    started = time.process_time()
    with serial_blas():
        prepared = shared.prepare(log, seed, threads)
    ready = time.process_time()
    shared = shared.fitted(log, seed, threads, feedback.exclude_seen, prepared)
    fitted = time.process_time()

    models = []
    for cell in cells:
        is_idle = cell.task == "rating" and "ranker.windows" in cell.recipe  # It needs no lists.
        untrained = {"ranker.windows": 0} if is_idle else {}
        model, resumed = kind(**cell.recipe | untrained, **side), time.process_time()
        model.threads = threads
        model.compose(train, feedback, model.model.restored(log, to_arrays(shared.learned)), seed)
        times = {"train_seconds": fitted - started + time.process_time() - resumed}
        # The curve has a point for each sweep that was made. Gradient descent may stop early.
        if sweeps := len(shared.curves.get("train_rmse", ())):
            times["sweep_milliseconds"] = 1000 * (fitted - ready) / sweeps
        models.append((model, times))
    return models


def _evaluated(
    cell: Cell, model: Recommender, fold: Fold, times: dict[str, float]
) -> tuple[pd.DataFrame, dict[str, float]]:
    answers = fold.holdout.answers_of(model, ranking=cell.task == "ranking", rating=cell.task == "rating")
    if answers.lists is not None and fold.window is not None:
        context = model.restarted_context()
        (soon,) = next_lists(context, {cell.kind: model.ranker}, fold.holdout, fold.window).values()
        answers = replace(answers, next_lists=soon)
    per_user = user_metrics(fold.holdout, answers)
    if answers.lists is None or cell.phase == "tuning":
        return per_user, times
    coverage = (
        answers.lists.loc[answers.lists["rank"] <= LENGTHS[0], "item"].nunique() / fold.holdout.catalogue
    )
    return per_user.join(variety(fold.train, answers.lists), on="user"), times | {"coverage": coverage}


def _joined(by_fold: Sequence[tuple[pd.DataFrame, dict[str, float]]]) -> Result:
    per_user = pd.concat(
        [per_user.assign(cut=cut) for cut, (per_user, _) in enumerate(by_fold)], ignore_index=True
    )
    figures = dict(by_fold[-1][1])
    if "coverage" in figures:
        figures["coverage"] = float(np.mean([each["coverage"] for _, each in by_fold]))
    return Result(per_user, figures)

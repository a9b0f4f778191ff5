"""The step rank: one pass through the cuts, which leaves each one's answers and the models that ship."""

import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.config.models import DEFAULT_FOR_LISTS
from pipeline.data.cuts import Cut
from pipeline.data.log import EventLog
from pipeline.evaluation.backtest import System, walk, with_rerankers
from pipeline.evaluation.holdout import Answers, Holdout
from pipeline.evaluation.variety import STEPS
from pipeline.home import home
from pipeline.models.base import Model
from pipeline.models.learned import from_arrays, to_arrays
from pipeline.ranking.reranker.trained import Ranking
from pipeline.recommender.recommender import Recommender
from pipeline.steps.context import SCRATCH, WHOLE, RunContext
from pipeline.steps.fitting import Fitted, fitted_key, load_fitted, load_model
from pipeline.steps.scenario_costs import measure_scenarios

_PARTS = ("lists", "predictions", "next_lists", "varied", "given")
_RANKING = "ranking"


def rank(run: RunContext) -> None:
    systems = {system.label: system for system in run.systems}
    labels: dict[Cut | None, str] = {cut: label for label, cut in run.all_cuts.items()}
    labels[None] = WHOLE

    def stored(system: System, cut: Cut | None, interactions: EventLog) -> Model[Any, Any]:
        model = load_model(run, system, labels[cut], interactions)
        if run.plan.reused:  # What was measured of the rerankers comes with them.
            then = load_fitted(run, system, _RANKING)
            model.facts, model.curves = then.facts | model.facts, then.curves | model.curves
        return model

    holdouts = {} if run.plan.reused else _holdouts(run)
    if run.plan.reused:
        outcomes = with_rerankers(run.systems, run.log, stored, partial(_load_ranking, run), run.threads)
    else:
        outcomes = walk(run.systems, run.log, holdouts, stored, run.settings.seed, run.threads)
    for cut, recommenders, answers in outcomes:
        for label, recommender in recommenders.items():
            system = systems[label]
            fitted = load_fitted(run, system, labels[cut])
            fitted.facts, fitted.curves = recommender.facts, recommender.curves
            if cut:
                _save_answers(run, system, labels[cut], answers[label])
                if cut == max(holdouts) and label == DEFAULT_FOR_LISTS:
                    measure_scenarios(run, recommender, holdouts[cut])
            else:
                recommender.rules, recommender.scenarios = run.plan.rules, run.scenarios
                _save_model(run, system, recommender)
                _save_ranking(run, system, recommender.ranker.ranking, fitted)
            run.store.write(fitted_key(run, system, labels[cut]), fitted)
            del recommender
        recommenders.clear()  # Or two cuts would be in memory at once.


def load_answers(run: RunContext, system: System, cut: str) -> Answers:
    def table(part: str) -> pd.DataFrame | None:
        key = run.key(system.label, f"{cut}-{part}.parquet")
        if not run.store.exists(key):
            return None
        with run.store.reading(key) as path:
            return pd.read_parquet(path)

    return Answers(*map(table, _PARTS))


@contextmanager
def saved_model(run: RunContext, system: System, folder_name: str) -> Iterator[Path]:
    """Give a scratch folder that holds the model that was fitted on the whole log."""
    with run.store.reading(_model_key(run, system)) as path, _scratch_folder() as scratch:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(Path(scratch, folder_name))
        yield Path(scratch, folder_name)


def _holdouts(run: RunContext) -> dict[Cut, Holdout]:
    holdouts = {cut: run.holdout_at(label) for label, cut in run.cuts.items()}
    last = max(holdouts)
    holdouts[last] = replace(holdouts[last], varieties=tuple(sorted({*STEPS, run.plan.rules.variety})))
    return holdouts


def _save_ranking(run: RunContext, system: System, ranking: Ranking, fitted: Fitted) -> None:
    """Store a system's ranking, for a later run that reuses the backtest."""
    with run.store.writing(run.key(system.label, f"{_RANKING}.npz")) as path:
        np.savez(path, allow_pickle=False, **to_arrays(ranking))
    run.store.write(fitted_key(run, system, _RANKING), fitted)


def _load_ranking(run: RunContext, system: System) -> Ranking:
    with run.store.reading(run.key(system.label, f"{_RANKING}.npz")) as path, np.load(path) as archive:
        return from_arrays(Ranking, dict(archive))


def _save_answers(run: RunContext, system: System, cut: str, answers: Answers) -> None:
    for part in _PARTS:
        if (frame := getattr(answers, part)) is not None:
            with run.store.writing(run.key(system.label, f"{cut}-{part}.parquet")) as path:
                frame.to_parquet(path)


def _save_model(run: RunContext, system: System, model: Recommender) -> None:
    with _scratch_folder() as scratch, run.store.writing(_model_key(run, system)) as path:
        model.save(scratch)
        with zipfile.ZipFile(path, "w") as archive:
            for file in Path(scratch).iterdir():
                archive.write(file, file.name)


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(dir=home("tmp"))


def _model_key(run: RunContext, system: System) -> str:
    return run.key(SCRATCH, f"{system.label}.zip")

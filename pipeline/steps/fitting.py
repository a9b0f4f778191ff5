"""The steps that fit models at each cut, for the steps in `ranking`."""

import time
from typing import Any

import numpy as np
from pydantic import BaseModel

from pipeline.data.log import EventLog
from pipeline.errors import NothingToDo
from pipeline.evaluation.backtest import System
from pipeline.kernels.threads import serial_blas
from pipeline.models.base import Model
from pipeline.models.learned import to_arrays
from pipeline.ranking.feedback import Feedback
from pipeline.steps import scratch
from pipeline.steps.context import WHOLE, RunContext


class Fitted(BaseModel):
    seconds: float
    facts: dict[str, float]
    curves: dict[str, list[float]]
    topics: list[list[str]] = []


def prepare(run: RunContext, cut: str, model: str) -> None:
    for system, unfitted, log, _ in _due(run, _contenders(run, model), cut):
        started = time.perf_counter()
        with serial_blas():
            arrays = unfitted.prepare(unfitted.capped(log), run.settings.seed, run.threads)
        arrays |= {"_seconds": np.array(time.perf_counter() - started)}
        scratch.save(run, f"{system.label}-{cut}-prepared", arrays)


def fit(run: RunContext, cut: str, model: str) -> None:
    _fit(run, _contenders(run, model), cut)


def fit_baselines(run: RunContext) -> list[str]:
    """Fit the baselines at each tested cut, and return the labels that `rank` maps over."""
    tested = [] if run.plan.reused else list(run.cuts)
    for cut in tested:
        _fit(run, run.baselines, cut)
    return [WHOLE, *reversed(tested)]


def load_fitted(run: RunContext, system: System, cut: str) -> Fitted:
    """Load what was measured of a fit. It is empty if the system could not learn from the cut's past."""
    key = fitted_key(run, system, cut)
    return run.store.read(key, Fitted) if run.store.exists(key) else Fitted(seconds=0, facts={}, curves={})


def load_model(run: RunContext, system: System, cut: str, interactions: EventLog) -> Model[Any, Any]:
    unfitted, fitted = system.model(), load_fitted(run, system, cut)
    model = unfitted.restored(unfitted.capped(interactions), scratch.load(run, f"{system.label}-{cut}"))
    model.facts, model.curves = fitted.facts, fitted.curves
    return model


def fitted_key(run: RunContext, system: System, cut: str) -> str:
    return run.key(system.label, f"{cut}.json")


def _contenders(run: RunContext, model: str) -> list[System]:
    if model not in run.models:
        raise NothingToDo(f"{model} needs ratings, and this log has none.")
    return run.contenders(model)


def _due(
    run: RunContext, systems: list[System], cut: str
) -> list[tuple[System, Model[Any, Any], EventLog, Feedback]]:
    """Return the systems that are fitted at this cut, each with what it learns from."""
    past, due = run.training_log(cut), []
    for system in systems:
        if system in run.schedule.fitted(run.cut_at(cut)):
            feedback = Feedback.given(run.log, system.feedback).as_of(past)
            due.append((system, system.model(), feedback.interactions(past), feedback))
    return [each for each in due if each[1].can_learn_from(each[2])]


def _fit(run: RunContext, systems: list[System], cut: str) -> None:
    for system, unfitted, log, feedback in _due(run, systems, cut):
        prepared = scratch.load_if_any(run, f"{system.label}-{cut}-prepared")
        started = time.perf_counter() - (float(prepared.pop("_seconds")) if prepared else 0)
        model = unfitted.fitted(log, run.settings.seed, run.threads, feedback.exclude_seen, prepared)
        fitted = Fitted(seconds=time.perf_counter() - started, facts=model.facts, curves=model.curves)
        if cut == WHOLE:
            _record_topics(model, fitted)
        scratch.save(run, f"{system.label}-{cut}", to_arrays(model.learned))
        run.store.write(fitted_key(run, system, cut), fitted)


def _record_topics(model: Model[Any, Any], fitted: Fitted) -> None:
    if (top := model.top_items(10)) is not None:
        fitted.topics = model.log.items.ids[top].tolist()
    if (coherence := model.coherence()) is not None:
        fitted.facts["topic_coherence"] = coherence

"""The steps collect_examples and rank, each mapped over cuts. They leave answers and the models that ship."""

import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.config.models import DEFAULT_FOR_LISTS
from pipeline.evaluation.backtest import AtCut, System, by_feedback
from pipeline.evaluation.holdout import Answers, Holdout
from pipeline.evaluation.variety import STEPS
from pipeline.home import home
from pipeline.kernels.threads import serial_blas
from pipeline.models.learned import from_arrays, to_arrays
from pipeline.ranking.reranker import training
from pipeline.ranking.reranker.samples import Examples
from pipeline.ranking.reranker.trained import Ranking
from pipeline.ranking.reranker.training import Purpose
from pipeline.recommender.recommender import Recommender
from pipeline.steps import scratch
from pipeline.steps.context import SCRATCH, WHOLE, RunContext
from pipeline.steps.fitting import Fitted, fitted_key, load_fitted, load_model
from pipeline.steps.planning import digest
from pipeline.steps.scenario_costs import measure_scenarios

_PARTS = ("lists", "predictions", "next_lists", "varied", "given")
_RANKING = "ranking"


def collect_examples(run: RunContext, cut: str) -> None:
    """Store the examples of the cut's window, and what its context has fitted, which `rank` needs too."""
    if cut == WHOLE:
        return  # No window follows it.
    for systems in by_feedback(run.schedule.learning(run.cut_at(cut))):
        _collect_examples(run, systems, cut)


def rank(run: RunContext, cut: str) -> None:
    """Train rerankers on the windows before the cut. Test the cut's models, or store those that ship."""
    with serial_blas():
        for systems in by_feedback(run.schedule.fitted(run.cut_at(cut))):
            _rank(run, systems, cut)


def _collect_examples(run: RunContext, systems: list[System], cut: str) -> None:
    at = _at_cut(run, systems, cut)
    if not at.models or at.window is None:
        return
    context = at.context(run.threads)
    found = training.collect_examples(context, at.models, at.window, run.settings.seed, run.threads)
    for (label, purpose), examples in found.items():
        scratch.save(run, f"{label}-{cut}-{purpose}", to_arrays(examples))
    if cut in run.cuts:
        scratch.save(run, _context_name(systems[0], cut), context.to_arrays(context.kinds))


def _rank(run: RunContext, systems: list[System], cut: str) -> None:
    at, holdout = _at_cut(run, systems, cut), None if cut == WHOLE else _holdout(run, cut)
    able = {system.label: system for system in systems if system.label in at.models}
    # First, so that the examples are never in memory beside the context.
    rankings = _rankings(run, able, at)
    context = at.context(run.threads, scratch.load_if_any(run, _context_name(systems[0], cut)))
    _, recommenders, answers = at.outcome(context, rankings, holdout, run.threads)
    for label, recommender in recommenders.items():
        system = able[label]
        fitted = load_fitted(run, system, cut)
        fitted.facts, fitted.curves = recommender.facts, recommender.curves
        if holdout:
            _save_answers(run, system, cut, answers[label])
            if cut == list(run.cuts)[-1] and label == DEFAULT_FOR_LISTS:
                measure_scenarios(run, recommender, holdout)
        else:
            recommender.rules, recommender.scenarios = run.plan.rules, run.scenarios
            _save_model(run, system, recommender)
            _save_ranking(run, system, recommender.ranker.ranking, fitted)
        run.store.write(fitted_key(run, system, cut), fitted)


def _at_cut(run: RunContext, systems: list[System], cut: str) -> AtCut:
    return AtCut(systems, run.log, run.cut_at(cut), lambda system, _, log: load_model(run, system, cut, log))


def _rankings(run: RunContext, systems: dict[str, System], at: AtCut) -> dict[str, Ranking]:
    if run.plan.reused:
        for label, model in at.models.items():  # What was measured of the rerankers comes with them.
            then = load_fitted(run, systems[label], _RANKING)
            model.facts, model.curves = then.facts | model.facts, then.curves | model.curves
        return at.with_rerankers(lambda label: _load_ranking(run, systems[label]))

    def examples(label: str, purpose: Purpose) -> list[Any]:
        """Load those of the earlier windows. A window has none if the system could not learn at its cut."""
        before = run.schedule.before(systems[label], at.cut)
        names = (f"{label}-{name}-{purpose}" for name, cut in run.all_cuts.items() if cut in before)
        kind = np.ndarray if purpose == "new_items" else Examples
        return [from_arrays(kind, arrays) for name in names if (arrays := scratch.load_if_any(run, name))]

    return training.train_rankings(at.models, examples, at.feedback, run.settings.seed, run.threads)


def _context_name(system: System, cut: str) -> str:
    return f"context-{digest(system.feedback.flat())}-{cut}"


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
    with run.store.reading(_model_key(run, system)) as path, _scratch_folder() as folder:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(Path(folder, folder_name))
        yield Path(folder, folder_name)


def _holdout(run: RunContext, cut: str) -> Holdout:
    """Return the cut's holdout. Variety is measured at the last cut."""
    varieties = sorted({*STEPS, run.plan.rules.variety}) if cut == list(run.cuts)[-1] else []
    return replace(run.holdout_at(cut), varieties=tuple(varieties))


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
    with _scratch_folder() as folder, run.store.writing(_model_key(run, system)) as path:
        model.save(folder)
        with zipfile.ZipFile(path, "w") as archive:
            for file in Path(folder).iterdir():
                archive.write(file, file.name)


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(dir=home("tmp"))


def _model_key(run: RunContext, system: System) -> str:
    return run.key(SCRATCH, f"{system.label}.zip")

"""The steps that are mapped over cuts. A cut's model leaves its answers; only one that ships is kept."""

import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from pipeline.data.log import EventLog
from pipeline.errors import NothingToDo
from pipeline.evaluation.exam import Answers
from pipeline.home import home
from pipeline.models.base import Arrays, Recommender
from pipeline.models.catalogue import model_class
from pipeline.steps.work import WHOLE, System, Work

# Large, and of no use once the run has finished.
SCRATCH = "scratch"


class Fitted(BaseModel):
    seconds: float
    facts: dict[str, float]
    curves: dict[str, list[float]]
    topics: list[list[str]] = []


def segment(work: Work, cut: str) -> None:
    _prepare(work, "dlda", cut)


def build_networks(work: Work, cut: str) -> None:
    if "temporalmf" not in work.models:
        raise NothingToDo("TemporalMF predicts ratings, and this log has none.")
    _prepare(work, "temporalmf", cut)


def fit_dlda(work: Work, cut: str) -> None:
    _fit(work, work.contenders("dlda"), cut)


def fit_temporalmf(work: Work, cut: str) -> None:
    _fit(work, work.contenders("temporalmf"), cut)


def fit_baselines(work: Work) -> None:
    for cut in work.cuts:
        _fit(work, work.baselines, cut)


def build(system: System) -> Recommender[Any]:
    return model_class(system.kind)(**system.recipe)


def fit(work: Work, system: System, log: EventLog, prepared: Arrays | None = None) -> Recommender[Any]:
    settings = work.settings
    return build(system).fit(
        log, settings.seed, work.threads, exclude_seen=settings.exclude_seen, prepared=prepared
    )


def load_answers(work: Work, system: System, cut: str) -> Answers:
    def table(part: str) -> pd.DataFrame | None:
        key = work.key(system.label, f"{cut}-{part}.parquet")
        if not work.store.exists(key):
            return None
        with work.store.reading(key) as path:
            return pd.read_parquet(path)

    return Answers(table("lists"), table("predictions"))


def load_fitted(work: Work, system: System, cut: str) -> Fitted:
    return work.store.read(work.key(system.label, f"{cut}.json"), Fitted)


@contextmanager
def saved_model(work: Work, system: System, folder_name: str) -> Iterator[Path]:
    """A scratch folder that holds the model fitted on the whole log."""
    with work.store.reading(_model_key(work, system)) as path, _scratch_folder() as scratch:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(Path(scratch, folder_name))
        yield Path(scratch, folder_name)


def _prepare(work: Work, model: str, cut: str) -> None:
    log = work.training_log(cut)
    for system in _due(work.contenders(model), cut):
        started = time.perf_counter()
        arrays = build(system).prepare(log, work.settings.seed, work.threads)
        with work.store.writing(_prepared_key(work, system, cut)) as path:
            np.savez(path, allow_pickle=False, _seconds=time.perf_counter() - started, **arrays)


def _fit(work: Work, systems: list[System], cut: str) -> None:
    log = work.training_log(cut)
    exam = None if cut == WHOLE else work.exam_at(cut)
    for system in _due(systems, cut):
        prepared, prepare_seconds = _load_prepared(work, system, cut)
        started = time.perf_counter()
        model = fit(work, system, log, prepared)
        seconds = prepare_seconds + time.perf_counter() - started
        fitted = Fitted(seconds=seconds, facts=model.facts, curves=model.curves)
        if exam:
            _save_answers(work, system, cut, exam.ask(model))
        else:
            _describe_topics(model, fitted)
            _save_model(work, system, model)
        work.store.write(work.key(system.label, f"{cut}.json"), fitted)


def _due(systems: list[System], cut: str) -> list[System]:
    return [system for system in systems if cut != WHOLE or system.ships]


def _load_prepared(work: Work, system: System, cut: str) -> tuple[Arrays | None, float]:
    key = _prepared_key(work, system, cut)
    if not work.store.exists(key):
        return None, 0
    with work.store.reading(key) as path, np.load(path) as stored:
        arrays = dict(stored)
    return arrays, float(arrays.pop("_seconds"))


def _describe_topics(model: Recommender[Any], fitted: Fitted) -> None:
    from pipeline.models.dlda.model import DLDA

    if isinstance(model, DLDA):
        fitted.topics = model.top_items()
        fitted.facts["topic_coherence"] = model.coherence()


def _save_answers(work: Work, system: System, cut: str, answers: Answers) -> None:
    for part, frame in (("lists", answers.lists), ("predictions", answers.predictions)):
        if frame is not None:
            with work.store.writing(work.key(system.label, f"{cut}-{part}.parquet")) as path:
                frame.to_parquet(path)


def _save_model(work: Work, system: System, model: Recommender[Any]) -> None:
    with _scratch_folder() as scratch, work.store.writing(_model_key(work, system)) as path:
        model.save(scratch)
        with zipfile.ZipFile(path, "w") as archive:
            for file in Path(scratch).iterdir():
                archive.write(file, file.name)


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(dir=home("tmp"))


def _prepared_key(work: Work, system: System, cut: str) -> str:
    return work.key(SCRATCH, f"{system.label}-{cut}.npz")


def _model_key(work: Work, system: System) -> str:
    return work.key(SCRATCH, f"{system.label}.zip")

"""The steps of the `study` DAG. They leave the name's accepted snapshot and the registry alone."""

from functools import cache
from typing import Literal

import pandas as pd
from pydantic import BaseModel

from pipeline.config.project import resolve, with_secrets
from pipeline.data import named
from pipeline.data.lists import read_tags, read_trust
from pipeline.data.writing import write_table
from pipeline.evaluation.marks import point_metrics
from pipeline.evaluation.variety import VARIETY
from pipeline.home import home
from pipeline.steps import intake
from pipeline.steps.layers import layers
from pipeline.steps.progress import say
from pipeline.steps.study_cells import Shelf
from pipeline.steps.work import Trigger, Work
from pipeline.studies import catalogue
from pipeline.studies.bench import Bench, Phase
from pipeline.studies.cells import SIDE_FILES, Cell, Result, run_cells
from pipeline.tracking import runs


class Fit(BaseModel):
    """One mapped task: the cells that share a fit."""

    format: Literal[1] = 1
    cells: list[Cell]


def ingest(trigger: Trigger) -> str:
    """As in every run, and the side files too."""
    work = Work(intake.ingest(trigger))
    settings = resolve(*layers(trigger.changes))  # The plan has no passwords.
    tables = {}
    if settings.trust:
        tables["trust"] = read_trust(with_secrets(settings.trust), settings)
    if settings.tags:
        tables["tags"] = read_tags(with_secrets(settings.tags), settings)
    elif settings.data and settings.data.lower() in named.SETS:
        tags = named.fetch(settings.data, settings, home("downloads")).tags
        tables |= {} if tags is None else {"tags": tags}
    for name, table in tables.items():
        with work.store.writing(work.key(f"{name}.parquet")) as path:
            table.to_parquet(path)
    return work.folder


def validate(work: Work) -> None:
    """A run's checks, except that the log need not continue the last one."""
    intake.check(work, previous=None)


def plan(work: Work, phase: Phase) -> list[str]:
    """The labels of the phase's fits."""
    shelf = _shelf(work)
    fits = catalogue.fits(shelf.bench, phase, cache(shelf.read))
    labels = [f"{cells[0].system}-{shelf.digest(cells[0])[:8]}" for cells in fits]
    for label, cells in zip(labels, fits, strict=True):
        work.store.write(work.key("fits", f"{label}.json"), Fit(cells=cells))
    if cells := [cell for cells in fits for cell in cells]:
        say(f"{len(cells)} cells share {len(fits)} fits. Done already: {sum(map(shelf.holds, cells))}.")
    return labels


def run_fit(work: Work, label: str) -> None:
    shelf, cells = _shelf(work), work.store.read(work.key("fits", f"{label}.json"), Fit).cells
    due = [cell for cell in cells if not shelf.holds(cell)]
    for cell, result in zip(due, run_cells(shelf.bench, due, work.threads) if due else [], strict=True):
        shelf.write(cell, result)
    for cell in cells:
        _log_cell(work, cell, shelf.digest(cell), shelf.read(cell), reused=cell not in due)


def report(work: Work) -> dict[str, str]:
    """Write the page and its tables, finish the MLflow run, and return each file's key by its name."""
    shelf, kind = _shelf(work), work.settings.study.kind
    found = catalogue.report(shelf.bench, cache(shelf.read))
    keys = {f"{kind}.html": work.report_key(f"{kind}.html")}
    work.store.write_text(keys[f"{kind}.html"], found.html)
    for part, table in found.tables.items():
        name = f"{kind}.csv" if part == "figures" else f"{kind}-{part}.csv"
        keys[name] = work.report_key(name)
        with work.store.writing(keys[name]) as path:
            write_table([table], path)
    for name, key in keys.items():
        runs.log_text(work.plan.run_id, work.store.read_text(key), name)
    say(*found.warnings)
    for row in found.tables.get("not-run", pd.DataFrame()).itertuples():
        say(f"Not run: {row.system}, {row.task}: {row.reason}.")
    runs.close_run(work.plan.run_id)
    return keys


def _shelf(work: Work) -> Shelf:
    side = {}
    for name in SIDE_FILES.values():
        if work.store.exists(key := work.key(f"{name}.parquet")):
            with work.store.reading(key) as path:
                side[name] = pd.read_parquet(path)
    return Shelf(work, Bench(work.log, work.settings, side))


def _log_cell(work: Work, cell: Cell, digest: str, result: Result, reused: bool) -> None:
    label = f"{cell.system}-{cell.task}-{cell.phase}-{digest[:8]}"
    run_id = runs.open_child(work.name, work.plan.run_id, label, {"model": cell.kind, "reused": str(reused)})
    params = {f"{cell.kind}.{key}": value for key, value in cell.recipe.items()}
    params |= {"seed": work.settings.seed + cell.repeat}
    metrics = dict(result.figures)
    if result.marks is not None:
        metrics |= point_metrics(result.marks)
        metrics |= {name: result.marks[name].mean() for name in VARIETY if name in result.marks}
    # Named apart from the gate's metrics, which count new users too and may come from other windows.
    prefix = "study" if cell.phase == "test" else "tuning"
    runs.log(
        run_id,
        params=params | {"model": cell.kind, "task": cell.task, "split": work.settings.study.split},
        metrics={f"{prefix}/{name}": value for name, value in metrics.items()},
        tags={"error": result.reason} if result.reason else None,
    )
    runs.close_run(run_id, "FAILED" if result.reason else "FINISHED")

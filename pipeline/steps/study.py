"""The steps of the `study` DAG. They leave the name's accepted snapshot and the registry alone."""

from functools import cache
from typing import Literal

import pandas as pd
from pydantic import BaseModel

from pipeline.config.project import resolve, with_secrets
from pipeline.data import named
from pipeline.data.lists import read_tags, read_trust
from pipeline.data.writing import write_table
from pipeline.evaluation.metrics import point_metrics
from pipeline.home import home
from pipeline.steps import intake
from pipeline.steps.context import SCRATCH, RunContext, Trigger
from pipeline.steps.forgotten import forgotten_users
from pipeline.steps.layers import layers
from pipeline.steps.progress import say
from pipeline.steps.study_cells import CellStore
from pipeline.studies import catalogue
from pipeline.studies.cells import SIDE_FILES, Cell, Result, run_cells
from pipeline.studies.folds import Phase, StudyData
from pipeline.studies.variety import VARIETY
from pipeline.tracking import runs


class Fit(BaseModel):
    """One mapped task: the cells that share a fit."""

    format: Literal[1] = 1
    cells: list[Cell]


def ingest(trigger: Trigger) -> str:
    """Ingest the log as every run does, and the files of trust and tags too."""
    run = RunContext(intake.ingest(trigger))
    settings = resolve(*layers(trigger.changes))  # The plan has no passwords.
    tables = {}
    if settings.trust:
        tables["trust"] = read_trust(with_secrets(settings.trust), settings, run.log.users)
    if settings.tags:
        tables["tags"] = read_tags(with_secrets(settings.tags), settings, run.log)
    elif settings.data and settings.data.lower() in named.SETS:
        tags = named.fetch(settings.data, settings, home("downloads")).tags
        tables |= {} if tags is None else {"tags": tags}
    forgotten = forgotten_users(run.name)
    for name, table in tables.items():
        for column in {"user", "truster", "trusted"} & set(table.columns):
            table = table[~forgotten.among(table[column].tolist())]
        with run.store.writing(run.key(f"{name}.parquet")) as path:
            table.to_parquet(path)
    return run.folder


def validate(run: RunContext) -> None:
    """Run a run's checks, except that the log need not continue the last one."""
    intake.check(run, previous=None)
    run.keep_earlier_events()


def plan(run: RunContext, phase: Phase) -> list[str]:
    """Return the labels of the phase's fits."""
    stored = _cell_store(run)
    fits = catalogue.fits(stored.data, phase, cache(stored.read))
    labels = [f"{cells[0].system}-{stored.digest(cells[0])[:8]}" for cells in fits]
    for label, cells in zip(labels, fits, strict=True):
        run.store.write(run.key("fits", f"{label}.json"), Fit(cells=cells))
    if cells := [cell for cells in fits for cell in cells]:
        say(f"{len(cells)} cells share {len(fits)} fits. Done already: {sum(map(stored.holds, cells))}.")
    return labels


def run_fit(run: RunContext, label: str) -> None:
    stored, cells = _cell_store(run), run.store.read(run.key("fits", f"{label}.json"), Fit).cells
    due = [cell for cell in cells if not stored.holds(cell)]
    for cell, result in zip(due, run_cells(stored.data, due, run.threads) if due else [], strict=True):
        stored.write(cell, result)
    for cell in cells:
        _log_cell(run, cell, stored.digest(cell), stored.read(cell), reused=cell not in due)


def report(run: RunContext) -> dict[str, str]:
    """Write the page and its tables, finish the MLflow run, and return each file's key by its name."""
    stored, kind = _cell_store(run), run.settings.study.kind
    found = catalogue.report(stored.data, cache(stored.read))
    keys = {f"{kind}.html": run.report_key(f"{kind}.html")}
    run.store.write_text(keys[f"{kind}.html"], found.html)
    for part, table in found.tables.items():
        name = f"{kind}.csv" if part == "figures" else f"{kind}-{part}.csv"
        keys[name] = run.report_key(name)
        with run.store.writing(keys[name]) as path:
            write_table([table], path)
    for name, key in keys.items():
        runs.log_text(run.plan.run_id, run.store.read_text(key), name)
    say(*found.warnings)
    for row in found.tables.get("not-run", pd.DataFrame()).itertuples():
        say(f"Not run: {row.system}, {row.task}: {row.reason}.")
    run.store.remove(run.key(SCRATCH))
    runs.close_run(run.plan.run_id)
    return keys


def _cell_store(run: RunContext) -> CellStore:
    side = {}
    for name in SIDE_FILES.values():
        if run.store.exists(key := run.key(f"{name}.parquet")):
            with run.store.reading(key) as path:
                side[name] = pd.read_parquet(path)
    return CellStore(run, StudyData(run.log, run.settings, side))


def _log_cell(run: RunContext, cell: Cell, digest: str, result: Result, reused: bool) -> None:
    label = f"{cell.system}-{cell.task}-{cell.phase}-{digest[:8]}"
    run_id = runs.open_child(run.name, run.plan.run_id, label, {"model": cell.kind, "reused": str(reused)})
    params = {f"{cell.kind}.{key}": value for key, value in cell.recipe.items()}
    params |= {"seed": run.settings.seed + cell.repeat}
    metrics = dict(result.figures)
    if result.per_user is not None:
        metrics |= point_metrics(result.per_user)
        metrics |= {name: result.per_user[name].mean() for name in VARIETY if name in result.per_user}
    # Named apart from the gate's metrics, which count new users too and may come from other windows.
    prefix = "study" if cell.phase == "test" else "tuning"
    runs.log(
        run_id,
        params=params | {"model": cell.kind, "task": cell.task, "split": run.settings.study.split},
        metrics={f"{prefix}/{name}": value for name, value in metrics.items()},
        tags={"error": result.reason} if result.reason else None,
    )
    runs.close_run(run_id, "FAILED" if result.reason else "FINISHED")

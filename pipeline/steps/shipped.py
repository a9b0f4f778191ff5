"""Scores the lists that earlier runs exported, on the events that have come since."""

from typing import Literal

import pandas as pd
from mlflow.exceptions import MlflowException
from pydantic import BaseModel

from pipeline.config.models import entry
from pipeline.errors import RunError
from pipeline.evaluation.shipped import Shipped, score_shipped
from pipeline.steps.context import RunContext
from pipeline.steps.progress import say
from pipeline.steps.snapshots import export_folder
from pipeline.tracking import runs
from pipeline.tracking.registry import Registered, Version

_FILE = "shipped.json"


class _Scored(BaseModel):
    format: Literal[1] = 1
    exports: list[Shipped]


def score_exports(run: RunContext) -> None:
    exports = []
    for model, champion in run.plan.champions.items():
        registered = Registered(run.name, model)
        version = _last_exported(run, registered, champion.number)
        if version is None or version.origin.snapshot == run.plan.snapshot:
            continue
        try:
            shipped = _scored(run, registered, version)
        except (RunError, MlflowException, OSError, ValueError) as error:
            say(f"The lists exported from {registered.title} cannot be scored. {error}")
            continue  # Their successors are on the way, so this is no reason to stop.
        if shipped:
            _log(run, model, version, shipped)
            exports.append(shipped)
    run.store.write(run.key(_FILE), _Scored(exports=exports))


def load_shipped(run: RunContext) -> list[Shipped]:
    return run.store.read(run.key(_FILE), _Scored).exports


def _last_exported(run: RunContext, registered: Registered, champion: int) -> Version | None:
    """Return the champion if it has an export, or else the newest version that has.

    A promotion by hand exports nothing, except at the end of a rollout.
    """
    versions = sorted(registered.versions(), key=lambda each: (each.number == champion, each.number))
    marks = (f"{export_folder(run.name, registered.model, each.number)}/_SUCCESS" for each in versions)
    whole = [version for version, mark in zip(versions, marks, strict=True) if run.store.exists(mark)]
    return whole[-1] if whole else None


def _scored(run: RunContext, registered: Registered, version: Version) -> Shipped | None:
    source, folder = registered.load(version).model, export_folder(run.name, registered.model, version.number)
    source.threads = run.threads
    since, parts = run.log.between(int(source.log.time[-1]), int(run.log.time[-1])), []
    for name in (name for name in run.store.list(folder) if name.endswith(".parquet")):
        with run.store.reading(f"{folder}/{name}") as path:
            lists = pd.read_parquet(path, columns=["user", "item", "rank"])
        parts.append(lists[lists["user"].isin(since.users.ids)])
    title = f"{entry(version.baseline or registered.model).label} version {version.number}"
    most, repeats = run.settings.evaluation.max_users, run.settings.export.repeats
    scenario = run.settings.export.scenario if run.settings.export.scenario in source.scenarios else None
    return score_shipped(title, pd.concat(parts), source, since, most, repeats, scenario)


def _log(run: RunContext, model: str, version: Version, shipped: Shipped) -> None:
    metrics = {"users": float(shipped.users)}
    for found in shipped.comparisons:
        metrics |= {found.metric: found.ours, f"floor_{found.metric}": found.theirs}
        metrics |= {f"gain_{found.metric}_{end}": getattr(found.gain, end) for end in ("low", "high")}
    if runs.is_kept(version.run_id):
        own = {f"exported/{key}": value for key, value in metrics.items()}
        runs.log(version.run_id, metrics=own, step=round(shipped.days))
    metrics |= {"days": shipped.days, "version": version.number}
    runs.log(run.plan.run_id, metrics={f"exported/{model}/{key}": value for key, value in metrics.items()})

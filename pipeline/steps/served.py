"""Records in MLflow what the served lists led to."""

import re
from contextlib import closing
from typing import Any

import pandas as pd

from pipeline.data.clock import now
from pipeline.data.posted.connections import StoreError
from pipeline.online.results import ORIGIN, results, start_of_last
from pipeline.online.served import ServedLists
from pipeline.steps.context import RunContext
from pipeline.steps.progress import say
from pipeline.steps.snapshots import with_lists
from pipeline.tracking import runs
from pipeline.tracking.registry import Registered


def record_results(run: RunContext) -> pd.DataFrame | None:
    """Return the results of the lists that are kept, and log them to this run and to each version's own."""
    since = start_of_last(run.settings.results.keep_days)
    log = with_lists(run.name, run.plan.snapshot, since, run.settings)
    try:
        with closing(ServedLists(run.name)) as lists:
            lists.expire(since)  # Servers do so too, but none may be running.
        table = results(run.name, run.settings, since, log)
    except StoreError as error:
        say(f"The report lacks the results of served lists. {error}")
        return None  # A run on a file needs no event store.
    for (model, version), rows in table[table["model"].isin(run.models)].groupby(["model", "version"]):
        metrics = _metrics(rows)
        named = {f"served/{model}/{_as_name(version)}/{key}": value for key, value in metrics.items()}
        runs.log(run.plan.run_id, metrics=named)
        for own in Registered(run.name, str(model)).versions():
            if str(own.number) == version and runs.is_kept(own.run_id):
                hours = (now() // 1000 - own.created) // 3_600_000
                runs.log(
                    own.run_id, metrics={f"served/{key}": value for key, value in metrics.items()}, step=hours
                )
    return table


def _metrics(rows: pd.DataFrame) -> dict[str, float]:
    """Return one version's figures over all its lists, and under each scenario's name."""
    figures = rows.drop(columns=list(ORIGIN)).astype(float)
    metrics = {str(key): float(value) for key, value in figures.sum().items()}
    for scenario, row in zip(rows["scenario"], figures.to_dict("records"), strict=True):
        if scenario:
            metrics |= {f"{_as_name(scenario)}/{key}": value for key, value in row.items()}
    return metrics


def _as_name(text: Any) -> str:
    """Return the text without the signs that MLflow refuses in a metric's name."""
    return re.sub(r"[^\w\-]", "_", text)[:100]

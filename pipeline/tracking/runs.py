"""MLflow runs. Each call may be repeated, so a retried task leaves one run and one set of figures."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from pipeline.tracking import location
from pipeline.tracking.client import client, pages
from pipeline.tracking.owners import is_dead

KEY_TAG = "temporec.key"
OWNER_TAG = "temporec.owner"
PARENT_TAG = "mlflow.parentRunId"
_NUMBER_TAG = "temporec.number"


def experiment_id(name: str) -> str:
    title = f"temporec-{name}"
    experiment = client().get_experiment_by_name(title)
    if experiment is None:
        artifacts = f"{location.artifact_root()}/{name}" if location.is_in_home() else None
        # Without the tag, MLflow's UI opens the experiment on its pages for traces.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        try:
            return client().create_experiment(title, artifacts, tags)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
            return experiment_id(name)
    if experiment.lifecycle_stage == "deleted":
        client().restore_experiment(experiment.experiment_id)
    return str(experiment.experiment_id)


def newest_run(name: str, condition: str) -> Run | None:
    """`condition` is in MLflow's search syntax, and must hold no user's text."""
    found = client().search_runs([experiment_id(name)], condition, max_results=1)
    return found[0] if found else None


def last_started(name: str, dag_id: str) -> Run | None:
    """Return the newest run of one of temporec's DAGs, however it went."""
    return newest_run(name, f"tags.`airflow.dag_id` = '{dag_id}' and tags.`{_NUMBER_TAG}` LIKE '%'")


def open_run(name: str, key: str, title: str, tags: Mapping[str, str]) -> Run:
    """The run with this key, made if it is new. One that had failed is running again."""
    if run := newest_run(name, f"tags.`{KEY_TAG}` = '{key}'"):
        if run.info.status != "FINISHED":
            client().update_run(run.info.run_id, status="RUNNING")
        return run
    if PARENT_TAG not in tags:
        # MLflow's tables and charts cut a name short, so what tells runs apart goes first.
        last = newest_run(name, f"tags.`{_NUMBER_TAG}` LIKE '%'")
        number = int(last.data.tags[_NUMBER_TAG]) + 1 if last else 1
        title, tags = f"#{number} {title}", {**tags, _NUMBER_TAG: str(number)}
    return client().create_run(experiment_id(name), tags={KEY_TAG: key, **tags}, run_name=title)


def open_child(name: str, parent_id: str, label: str, tags: Mapping[str, str] | None = None) -> str:
    """A run nested in another. `label` names it there, and must hold no user's text."""
    parent = client().get_run(parent_id).data.tags
    inherited = {
        key: value for key, value in parent.items() if key == OWNER_TAG or key.startswith("airflow.")
    }
    all_tags = {**inherited, PARENT_TAG: parent_id, **(tags or {})}
    title = f"{label} #{parent[_NUMBER_TAG]}" if _NUMBER_TAG in parent else label
    return str(open_run(name, f"{parent[KEY_TAG]}/{label}", title, all_tags).info.run_id)


def sorting_first(metrics: Mapping[str, float]) -> dict[str, float]:
    """Copies under names that lead MLflow's lists, which are in alphabetical order."""
    return {f"0_main/{name}": value for name, value in metrics.items()}


def log(
    run_id: str,
    *,
    params: Mapping[str, Any] | None = None,
    metrics: Mapping[str, float] | None = None,
    curves: Mapping[str, Sequence[float]] | None = None,
    tags: Mapping[str, str] | None = None,
    step: int = 0,
) -> None:
    # MLflow keeps one copy of points that agree in every field, the time included.
    started = client().get_run(run_id).info.start_time
    points = [(key, value, step) for key, value in (metrics or {}).items()]
    points += [(key, value, at) for key, curve in (curves or {}).items() for at, value in enumerate(curve, 1)]
    # A setting's key may end in a column's name, with signs that MLflow refuses.
    named = {re.sub(r"[^\w.\- ]", "_", key)[:250]: value for key, value in (params or {}).items()}
    client().log_batch(
        run_id,
        metrics=[Metric(key, float(value), started, at) for key, value, at in points if math.isfinite(value)],
        params=[Param(key, str(value)) for key, value in named.items()],
        tags=[RunTag(key, value[:5000]) for key, value in (tags or {}).items()],
    )


def is_kept(run_id: str) -> bool:
    """False for a run that was deleted in MLflow, to which nothing can be logged."""
    try:
        return bool(client().get_run(run_id).info.lifecycle_stage == "active")
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return False


def log_dataset(run_id: str, name: str, digest: str, uri: str, rows: int) -> None:
    source_type = uri.partition("://")[0] if "://" in uri else "local"
    source, profile = json.dumps({"uri": uri}), json.dumps({"num_rows": rows})
    dataset = Dataset(name, digest, source_type, source, profile=profile)
    client().log_inputs(run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])])


def log_text(run_id: str, text: str, file_name: str) -> None:
    client().log_text(run_id, text, file_name)


def close_run(run_id: str, status: str = "FINISHED") -> None:
    client().set_terminated(run_id, status)


def close_abandoned(name: str, owner: str, status: str) -> None:
    """Close the open runs of `owner`, which does one thing at a time, and those of dead owners."""
    for run in _open_runs(name):
        if run.data.tags[OWNER_TAG] == owner:
            close_run(run.info.run_id, status)
        elif is_dead(run.data.tags[OWNER_TAG], run.info.start_time):
            close_run(run.info.run_id, "KILLED")


def is_busy(name: str) -> bool:
    return not all(is_dead(run.data.tags[OWNER_TAG], run.info.start_time) for run in _open_runs(name))


def _open_runs(name: str) -> list[Run]:
    experiments, condition = (
        [experiment_id(name)],
        f"attributes.status = 'RUNNING' and tags.`{OWNER_TAG}` LIKE '%'",
    )
    return list(pages(lambda token: client().search_runs(experiments, condition, page_token=token)))

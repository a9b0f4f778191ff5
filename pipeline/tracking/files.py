"""Stores a version's files as an MLflow logged model, because `mlflow gc` erases a deleted run's files."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.tracking import location
from pipeline.tracking.client import client

if TYPE_CHECKING:
    from mlflow.store.artifact.artifact_repo import ArtifactRepository

NAME = "model"


def store(run_id: str, folder: Path) -> str:
    """Keep an MLflow model's folder as the run's logged model, once, and return its URI."""
    from mlflow.entities import LoggedModelOutput

    run = client().get_run(run_id).info
    found = client().search_logged_models([run.experiment_id], f"source_run_id = '{run_id}'")
    logged = found[0] if found else client().create_logged_model(run.experiment_id, NAME, run_id)
    repository(logged.artifact_location).log_artifacts(str(folder))
    client().finalize_logged_model(logged.model_id, "READY")
    if not found and run.lifecycle_stage == "active":
        client().log_outputs(run_id, [LoggedModelOutput(logged.model_id, 0)])
    return str(logged.artifact_location)


def repository(uri: str) -> "ArtifactRepository":
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    store_uri = location.tracking_uri()
    return get_artifact_repository(uri, tracking_uri=store_uri, registry_uri=store_uri)


def model_id(uri: str) -> str | None:
    """Return the id of the logged model that the files belong to, if any."""
    match = re.search(r"/models/(m-\w+)/artifacts$", uri)
    return match[1] if match else None


def delete(uri: str) -> None:
    from mlflow.exceptions import MlflowException

    repository(uri).delete_artifacts()
    if logged := model_id(uri):
        with suppress(MlflowException):  # It may have been deleted in MLflow's UI.
            client().delete_logged_model(logged)

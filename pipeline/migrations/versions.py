"""Handles the model versions that release 0.1.0 registered in MLflow.

It kept a version's files in its run, where `mlflow gc` erases them with a deleted run. It recorded a
version's conditions only as parameters of the parent run.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.config.feedback import FeedbackSettings
from pipeline.config.recipes import Conditions
from pipeline.config.settings import EvaluationSettings
from pipeline.errors import RunError

if TYPE_CHECKING:
    from mlflow import MlflowClient


def has_files_in_run(source: str, run_id: str) -> bool:
    """Return whether a version's `source` is a folder of its run."""
    return source.endswith(f"/{run_id}/artifacts/model")


def move_files_out_of_runs(database_path: Path, root: str, path_of: Callable[[str], Path]) -> None:
    """Move the files of a home's versions to a folder of their own, below the artifacts' URI `root`.

    This writes to MLflow's tables, because its client cannot change a version's source.
    """
    in_runs = (
        "SELECT DISTINCT source, run_id FROM model_versions"
        " WHERE instr(source, :root || '/') = 1 AND source LIKE '%/' || run_id || '/artifacts/model'"
    )
    with closing(sqlite3.connect(database_path, timeout=60)) as database:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'model_versions'").fetchall():
            return
        for source, run_id in database.execute(in_runs, {"root": root}).fetchall():
            moved = source.replace(f"/{run_id}/artifacts/model", f"/models/{run_id}")
            old, new = path_of(source), path_of(moved)
            # The files go first, so that the next call finishes a move that was cut short.
            if old.exists() and not new.exists():
                new.parent.mkdir(exist_ok=True)
                old.rename(new)
            with database:
                for column in ("source", "storage_location"):
                    database.execute(
                        f"UPDATE model_versions SET {column} = ? WHERE {column} IN (?, ?)",
                        (moved, source, f"runs:/{run_id}/model"),
                    )


def recovered_conditions(
    client: "MlflowClient", run_id: str, stored_exclude_seen: Callable[[], bool]
) -> Conditions:
    """Return the conditions of a version that records none, from the parameters of its run's parent.

    If the run is gone, only `exclude_seen` is known, which `stored_exclude_seen` reads from the model.
    """
    from mlflow.exceptions import MlflowException

    try:
        params = client.get_run(client.get_run(run_id).data.tags["mlflow.parentRunId"]).data.params
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        try:
            exclude_seen = stored_exclude_seen()
        except RunError:
            exclude_seen = True  # That release's default.
        return Conditions(feedback=FeedbackSettings.parse({"exclude_seen": exclude_seen}))
    evaluation = EvaluationSettings.among(params, "evaluation.")
    return Conditions(feedback=FeedbackSettings.among(params), seed=params["seed"], evaluation=evaluation)

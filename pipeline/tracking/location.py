"""Finds MLflow's store, which is a team's server or a SQLite file in the home."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pipeline.data.secrets import redact
from pipeline.home import home, home_path

URI_VARIABLE = "MLFLOW_TRACKING_URI"
UI_VARIABLE = "TEMPOREC_MLFLOW_UI"
_LOCATION_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def database_path() -> Path:
    return home_path() / "mlflow.db"


def cache_path() -> Path:
    return home_path() / "registry.cache"


def home_uri() -> str:
    return f"sqlite:///{database_path()}"


def tracking_uri() -> str:
    return os.environ.get(URI_VARIABLE) or home_uri()


def is_in_home() -> bool:
    uri = tracking_uri()
    return uri.startswith("sqlite:///") and Path(uri.removeprefix("sqlite:///")).resolve() == database_path()


def artifact_root() -> str:
    return (home_path() / "artifacts").as_uri()


def is_local(uri: str) -> bool:
    return uri.startswith(("file:///", "/"))


def path_of(uri: str) -> Path:
    """Return the path of an artifact's URI that `is_local`."""
    return Path(uri if uri.startswith("/") else unquote(urlsplit(uri).path))


def run_url(experiment_id: str, run_id: str) -> str:
    uri = tracking_uri()
    server = redact(uri) if uri.startswith("http") else "http://127.0.0.1:5000"
    # Without the workflow type, MLflow shows its menus for language models.
    page = f"#/experiments/{experiment_id}/runs/{run_id}?workflowType=machine_learning"
    return f"{os.environ.get(UI_VARIABLE, server).rstrip('/')}/{page}"


def mend_moved_home() -> None:
    """Point MLflow's absolute locations at this home, after it was moved or copied.

    This writes to MLflow's tables, because its client cannot change a location.
    """
    marker, here = home() / "artifact-root.txt", artifact_root()
    before = marker.read_text() if marker.exists() else ""
    if before == here:
        return
    if before:
        with closing(sqlite3.connect(database_path(), timeout=60)) as database, database:
            for table, column in _LOCATION_COLUMNS:
                database.execute(
                    f"UPDATE {table} SET {column} = :here || substr({column}, length(:before) + 1)"
                    f" WHERE instr({column}, :before || '/') = 1",
                    {"here": here, "before": before},
                )
    marker.write_text(here)


def shown_uri() -> str:
    return redact(tracking_uri())

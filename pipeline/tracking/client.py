"""Opens MLflow's store."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import TypeVar

from mlflow import MlflowClient
from mlflow.store.entities.paged_list import PagedList

from pipeline.home import home, local_lock
from pipeline.tracking import location

Entity = TypeVar("Entity")

# MLflow's own seven retries take four minutes. Airflow retries the task anyway.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
logging.getLogger("mlflow").setLevel(logging.WARNING)


def client() -> MlflowClient:
    uri = location.tracking_uri()
    return _home_client(uri) if location.is_in_home() else _client(uri)


def has_store() -> bool:
    """False in a home where nothing has run, so that a reading command leaves no folder behind."""
    return not location.is_in_home() or location.database_path().exists()


def pages(search: Callable[[str | None], PagedList[Entity]]) -> Iterator[Entity]:
    """Everything that a search finds. `search` takes a page token."""
    page = search(None)
    yield from page
    while page.token:
        page = search(page.token)
        yield from page


@cache
def _client(uri: str) -> MlflowClient:
    return MlflowClient(uri, registry_uri=uri)


@cache
def _home_client(uri: str) -> MlflowClient:
    # Two processes that create one SQLite store crash each other.
    with local_lock("mlflow-store"):
        if not location.database_path().exists():
            _create_database()
        location.mend_moved_home()
        location.move_files_out_of_runs()
        home("artifacts")  # Closed to other users, with the database, before MLflow writes there.
    return _client(uri)


def _create_database() -> None:
    """Made aside and then moved in, as a store whose creation was cut short cannot be opened."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with tempfile.TemporaryDirectory(dir=home("tmp")) as folder:
        draft = Path(folder, "mlflow.db")
        store = SqlAlchemyStore(f"sqlite:///{draft}", location.artifact_root())
        store.engine.dispose()
        draft.replace(location.database_path())

"""Opens MLflow's store. MLflow is slow to import, so that waits for the first use."""

import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pipeline.errors import RunError
from pipeline.home import home, local_lock
from pipeline.migrations.versions import move_files_out_of_runs
from pipeline.tracking import location

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.store.entities.paged_list import PagedList

Entity = TypeVar("Entity")


def client() -> "MlflowClient":
    uri = location.tracking_uri()
    if location.is_in_home():
        open_home(uri)
    return _client(uri)


def has_store() -> bool:
    """Return whether there is a store to read, so that a reading command creates none in a new home."""
    return not location.is_in_home() or location.database_path().exists()


def pages(search: Callable[[str | None], "PagedList[Entity]"]) -> Iterator[Entity]:
    """Yield everything that a search finds. `search` takes a page token."""
    page = search(None)
    yield from page
    while page.token:
        page = search(page.token)
        yield from page


@cache
def _client(uri: str) -> "MlflowClient":
    from mlflow import MlflowClient

    return MlflowClient(uri, registry_uri=uri)


@cache
def open_home(uri: str) -> None:
    """Create the home's store or bring it up to date. This is done once for each `uri` in a process."""
    # Two processes that create one SQLite store crash each other.
    with local_lock("mlflow-store"):
        if not location.database_path().exists():
            _create_database()
        try:
            location.mend_moved_home()
            move_files_out_of_runs(location.database_path(), location.artifact_root(), location.path_of)
        except sqlite3.Error as error:
            raise RunError(f"MLflow at {location.shown_uri()} failed: {error}") from error
        home("artifacts")  # Closed to other users, with the database, before MLflow writes there.


def _create_database() -> None:
    """Create the database aside and then move it in, because a half-made one cannot be opened."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with tempfile.TemporaryDirectory(dir=home("tmp")) as folder:
        draft = Path(folder, "mlflow.db")
        store = SqlAlchemyStore(f"sqlite:///{draft}", location.artifact_root())
        store.engine.dispose()
        draft.replace(location.database_path())

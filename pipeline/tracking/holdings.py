"""All that MLflow holds for a name, with what was deleted there and is not yet collected."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from mlflow.entities import Run, ViewType

from pipeline.errors import RunError
from pipeline.tracking import files, location, runs
from pipeline.tracking.client import client, pages


@dataclass
class Holdings:
    runs: list[Run] = field(default_factory=list)
    models: list[str] = field(default_factory=list)  # each MLflow model's address
    documents: list[tuple[str, str]] = field(default_factory=list)  # a folder's address, and a file in it

    @classmethod
    def of(cls, name: str) -> "Holdings":
        """The files are found by walking, as a model that was deleted or never registered has no entry."""
        experiment = client().get_experiment(runs.experiment_id(name))
        found = pages(
            lambda token: client().search_runs(
                [experiment.experiment_id], run_view_type=ViewType.ALL, page_token=token
            )
        )
        holdings = cls(list(found))
        holdings._walk(experiment.artifact_location.rstrip("/"))
        return holdings

    def _walk(self, uri: str) -> None:
        entries = files.repository(uri).list_artifacts("")
        if any(entry.is_dir and entry.path == "data" for entry in entries):
            self.models.append(uri)
            return
        for entry in entries:
            if entry.is_dir:
                self._walk(f"{uri}/{entry.path}")
            else:
                self.documents.append((uri, entry.path))


@contextmanager
def writable(run: Run) -> Iterator[None]:
    """MLflow lets nothing change in a deleted run."""
    is_deleted = run.info.lifecycle_stage == "deleted"
    if is_deleted:
        client().restore_run(run.info.run_id)
    try:
        yield
    finally:
        if is_deleted:
            client().delete_run(run.info.run_id)


def compact() -> None:
    """Rewrite the home's MLflow database, because SQLite keeps overwritten values in its free space."""
    if not location.is_in_home():
        return
    location.cache_path().unlink(missing_ok=True)  # It may hold such values too.
    try:
        with closing(sqlite3.connect(location.database_path(), timeout=60)) as database:
            database.execute("VACUUM")
            is_blocked, *_ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    except sqlite3.Error as error:
        raise RunError(f"{location.database_path()} cannot be rewritten: {error}.") from None
    if is_blocked:
        raise RunError(f"A reader keeps old values in the write-ahead log of {location.database_path()}.")

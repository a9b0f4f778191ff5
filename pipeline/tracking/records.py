"""Reads MLflow's registry. The home's is read from its SQLite file, as MLflow takes seconds to start."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

from pipeline.errors import RunError
from pipeline.tracking import location
from pipeline.tracking.client import client, has_store, open_home, pages

Found = TypeVar("Found")


class ModelRecord(NamedTuple):
    tags: dict[str, str]
    aliases: dict[str, int]


class VersionRecord(NamedTuple):
    name: str
    version: int
    run_id: str
    source: str
    created: int  # Unix milliseconds
    tags: dict[str, str]

    @classmethod
    def of(cls, found: Any) -> "VersionRecord":
        """From MLflow's own `ModelVersion`."""
        source, created = str(found.source), found.creation_timestamp
        return cls(found.name, int(found.version), found.run_id or "", source, created, dict(found.tags))


class Client:
    """Any registry."""

    def model(self, name: str) -> ModelRecord | None:
        found = _unless_missing(lambda: client().get_registered_model(name))
        return ModelRecord(dict(found.tags), {k: int(v) for k, v in found.aliases.items()}) if found else None

    def version(self, name: str, number: int) -> VersionRecord | None:
        found = _unless_missing(lambda: client().get_model_version(name, str(number)))
        return VersionRecord.of(found) if found else None

    def versions(self, name: str) -> list[VersionRecord]:
        found = pages(lambda token: client().search_model_versions(f"name = '{name}'", page_token=token))
        return sorted(map(VersionRecord.of, found))

    def tag_values(self, key: str) -> set[str]:
        """Of all registered models."""
        condition = f"tags.`{key}` LIKE '%'"
        found = pages(lambda token: client().search_registered_models(condition, page_token=token))
        return {model.tags[key] for model in found}


class Home:
    """The same answers from the home's file."""

    def model(self, name: str) -> ModelRecord | None:
        if not _rows("SELECT 1 FROM registered_models WHERE name = ?", name):
            return None
        return ModelRecord(
            dict(_rows("SELECT key, value FROM registered_model_tags WHERE name = ?", name)),
            dict(_rows("SELECT alias, version FROM registered_model_aliases WHERE name = ?", name)),
        )

    def version(self, name: str, number: int) -> VersionRecord | None:
        return next(iter(self._versions("name = ? AND version = ?", name, number)), None)

    def versions(self, name: str) -> list[VersionRecord]:
        return self._versions("name = ?", name)

    def tag_values(self, key: str) -> set[str]:
        return {value for (value,) in _rows("SELECT value FROM registered_model_tags WHERE key = ?", key)}

    def _versions(self, condition: str, *values: object) -> list[VersionRecord]:
        tags: dict[tuple[Any, ...], dict[str, str]] = defaultdict(dict)
        for *version, key, value in _rows(
            "SELECT name, version, coalesce(run_id, ''), source, creation_time, key, value"
            " FROM model_versions LEFT JOIN model_version_tags USING (name, version)"
            f" WHERE {condition} AND current_stage != 'Deleted_Internal' ORDER BY version",
            *values,
        ):
            tags[tuple(version)].update({} if key is None else {key: value})
        return [VersionRecord._make([*version, own]) for version, own in tags.items()]


def records() -> Client | Home:
    return Home() if location.is_in_home() else Client()


def _rows(query: str, *values: object) -> list[Any]:
    if not has_store():
        return []
    try:
        open_home(location.tracking_uri())
        uri = f"{location.database_path().as_uri()}?mode=rw"  # Or a home that was removed would come back.
        with closing(sqlite3.connect(uri, timeout=60, uri=True)) as database:
            return database.execute(query, values).fetchall()
    except sqlite3.Error as error:
        raise RunError(f"MLflow at {location.shown_uri()} failed: {error}") from error


def _unless_missing(ask: Callable[[], Found]) -> Found | None:
    from mlflow.exceptions import MlflowException

    try:
        return ask()
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None

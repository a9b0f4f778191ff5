"""Reads MLflow's registry through its client, or from the home's cache of the client's answers."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel

from pipeline.tracking import cache
from pipeline.tracking.client import client, has_store, pages

Found = TypeVar("Found")


class ModelRecord(NamedTuple):
    tags: dict[str, str]
    aliases: dict[str, int]

    @classmethod
    def of(cls, found: Any) -> "ModelRecord":
        """Return the record of MLflow's own `RegisteredModel`."""
        return cls(dict(found.tags), {alias: int(number) for alias, number in found.aliases.items()})


class VersionRecord(NamedTuple):
    name: str
    version: int
    run_id: str
    source: str
    created: int  # Unix milliseconds
    tags: dict[str, str]

    @classmethod
    def of(cls, found: Any) -> "VersionRecord":
        """Return the record of MLflow's own `ModelVersion`."""
        source, created = str(found.source), found.creation_timestamp
        return cls(found.name, int(found.version), found.run_id or "", source, created, dict(found.tags))


class Registry(BaseModel):
    models: dict[str, ModelRecord] = {}
    versions: list[VersionRecord] = []


def model(name: str) -> ModelRecord | None:
    if known := _known():
        return known.models.get(name)
    return _unless_missing(lambda: ModelRecord.of(client().get_registered_model(name)))


def models() -> dict[str, ModelRecord]:
    if known := _known():
        return known.models
    found = pages(lambda token: client().search_registered_models(page_token=token))
    return {each.name: ModelRecord.of(each) for each in found}


def version(name: str, number: int) -> VersionRecord | None:
    if _known():
        return next((each for each in versions(name) if each.version == number), None)
    return _unless_missing(lambda: VersionRecord.of(client().get_model_version(name, str(number))))


def versions(name: str) -> list[VersionRecord]:
    if known := _known():
        return [each for each in known.versions if each.name == name]
    return _search_versions(f"name = '{name}'")


def refresh_cache() -> None:
    if not _known():
        cache.write(lambda: Registry(models=models(), versions=_search_versions("")))


def _known() -> Registry | None:
    """Return the whole registry, if it is known without asking MLflow."""
    return cache.read(Registry) if has_store() else Registry()


def _search_versions(condition: str) -> list[VersionRecord]:
    found = pages(lambda token: client().search_model_versions(condition, page_token=token))
    return sorted(map(VersionRecord.of, found))


def _unless_missing(ask: Callable[[], Found]) -> Found | None:
    from mlflow.exceptions import MlflowException

    try:
        return ask()
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None

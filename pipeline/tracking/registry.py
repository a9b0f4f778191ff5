"""One registered model and its versions."""

import json
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from pydantic import BaseModel

from pipeline.config.recipes import Recipe, dump_recipe, load_recipe
from pipeline.errors import InputError, RunError
from pipeline.tracking import location
from pipeline.tracking.client import client, has_store, pages

if TYPE_CHECKING:
    from pipeline.tracking.pyfunc import Packaged

CHAMPION = "champion"
MODEL_FOLDER = "recommender"
_NAME_TAG = "temporec.name"
Outcome = Literal["promoted", "refused"]


class Origin(BaseModel):
    """The data that a version was fitted on."""

    format: Literal[1] = 1
    snapshot: str
    read_at: float  # Unix seconds

    def is_newer_than(self, other: "Origin") -> bool:
        return self.snapshot != other.snapshot and self.read_at > other.read_at


@dataclass(frozen=True)
class Version:
    number: int
    run_id: str
    source: str
    created: int  # Unix milliseconds
    recipe: Recipe
    origin: Origin
    metrics: dict[str, float]
    outcome: str | None
    reason: str

    @classmethod
    def of(cls, stored: ModelVersion, model: str) -> "Version":
        tags = stored.tags
        return cls(
            number=int(stored.version),
            run_id=str(stored.run_id),
            source=str(stored.source),
            created=stored.creation_timestamp,
            recipe=load_recipe(model, tags["temporec.recipe"]),
            origin=Origin.model_validate_json(tags["temporec.origin"]),
            metrics=json.loads(tags["temporec.metrics"]),
            outcome=tags.get("decision"),
            reason=tags.get("reason", "its run ended before a decision"),
        )


@dataclass(frozen=True)
class Registered:
    name: str
    model: str

    @property
    def title(self) -> str:
        return f"{self.name}-{self.model}"

    def entry(self) -> RegisteredModel | None:
        try:
            return client().get_registered_model(self.title) if has_store() else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def versions(self) -> list[Version]:
        """Oldest first."""
        if not has_store():
            return []
        found = pages(
            lambda token: client().search_model_versions(f"name = '{self.title}'", page_token=token)
        )
        ours = (Version.of(stored, self.model) for stored in found if "temporec.recipe" in stored.tags)
        return sorted(ours, key=lambda version: version.number)

    def champion_number(self) -> int | None:
        entry = self.entry()
        return int(entry.aliases[CHAMPION]) if entry and CHAMPION in entry.aliases else None

    def champion(self) -> Version | None:
        number = self.champion_number()
        return (
            None
            if number is None
            else Version.of(client().get_model_version(self.title, str(number)), self.model)
        )

    def find(self, wanted: str) -> Version:
        """By number, `champion` or `latest`."""
        wanted = wanted.strip().lower()
        if wanted == CHAMPION and (champion := self.champion()):
            return champion
        versions = self.versions()
        if not versions:
            raise InputError(
                f"There is no model {self.title} in {location.shown_uri()}. Train one with `temporec run`, "
                "or choose another with --name or --model. (TemporalMF needs a log with ratings.)"
            )
        latest = versions[-1]
        if wanted == CHAMPION:
            raise InputError(
                f"{self.title} has no champion. Version {latest.number} was not promoted: {latest.reason}. "
                f"Use it anyway with --version latest, or `temporec promote {self.model} {latest.number}`."
            )
        by_name = {str(version.number): version for version in versions} | {"latest": latest}
        if wanted.removeprefix("v") not in by_name:
            raise InputError(f"{self.title} has no version {wanted!r}. It has {', '.join(by_name)}.")
        return by_name[wanted.removeprefix("v")]

    def of_run(self, run_id: str) -> Version | None:
        return next((version for version in self.versions() if version.run_id == run_id), None)

    def add(
        self, run_id: str, source: str, recipe: Recipe, origin: Origin, metrics: dict[str, float]
    ) -> Version:
        """One call makes the version with its tags, after its files are stored, so none is half there."""
        try:
            client().create_registered_model(self.title, tags={_NAME_TAG: self.name})
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        tags = {
            "temporec.recipe": dump_recipe(recipe),
            "temporec.origin": origin.model_dump_json(),
            "temporec.metrics": json.dumps(metrics),
        }
        return Version.of(client().create_model_version(self.title, source, run_id, tags), self.model)

    def record(self, version: Version, outcome: Outcome, reason: str) -> None:
        # The decision goes last: a version that has one is done with.
        for key, value in (("reason", reason), ("decision", outcome)):
            client().set_model_version_tag(self.title, str(version.number), key, value)

    def delete(self, version: Version) -> None:
        """The version and its files. Its run keeps the parameters, metrics and decision."""
        client().delete_model_version(self.title, str(version.number))
        get_artifact_repository(version.source, tracking_uri=location.tracking_uri()).delete_artifacts()

    def load(self, version: Version) -> "Packaged":
        from pipeline.tracking.pyfunc import Packaged

        files = get_artifact_repository(version.source, tracking_uri=location.tracking_uri())
        # Files on this machine are read where they lie, so a champion answers even from a full disk.
        is_local = isinstance(files, LocalArtifactRepository)
        with nullcontext() if is_local else tempfile.TemporaryDirectory() as scratch:
            try:
                return Packaged.load(Path(files.download_artifacts(f"data/{MODEL_FOLDER}", scratch)))
            except (ValueError, OSError, MlflowException) as error:
                if not is_local and not isinstance(error, ValueError):
                    raise  # The server may be back for the next try, so this says nothing of the version.
                raise RunError(
                    f"Version {version.number} of {self.title} cannot be loaded. {error}"
                ) from error


def registered_names() -> list[str]:
    if not has_store():
        return []
    condition = f"tags.`{_NAME_TAG}` LIKE '%'"
    found = pages(lambda token: client().search_registered_models(condition, page_token=token))
    return sorted({entry.tags[_NAME_TAG] for entry in found})

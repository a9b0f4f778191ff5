"""Reads and changes one registered model and its versions."""

import json
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from pipeline.config.recipes import Conditions, Recipe
from pipeline.data.place import Place
from pipeline.errors import InputError, RunError
from pipeline.migrations.records import OriginFormat
from pipeline.migrations.versions import has_files_in_run, recovered_conditions
from pipeline.online.experiment import CHALLENGER
from pipeline.tracking import files, location, records
from pipeline.tracking.client import client
from pipeline.tracking.recipes import dump_recipe, load_recipe
from pipeline.tracking.records import ModelRecord, VersionRecord

if TYPE_CHECKING:
    from pipeline.tracking.pyfunc import Packaged

CHAMPION = "champion"
MODEL_FOLDER = "recommender"
_NAME_TAG = "temporec.name"
_RECIPE_TAG = "temporec.recipe"
_BASELINE_TAG = "temporec.baseline"
# Where a version's files were copied to. MLflow cannot change a version's source.
_FILES_TAG = "temporec.files"
# The length of the list of forgotten users when the version was last rid of them.
_FORGOTTEN_TAG = "temporec.forgotten"
Outcome = Literal["promoted", "refused", "challenger"]


class Origin(BaseModel):
    """An origin says which data a version was fitted on, and how."""

    format: OriginFormat = 3
    snapshot: str
    read_at: float  # Unix seconds
    conditions: Conditions | None = None  # None if they were not recorded
    posted: Place | None = None  # how far the event store was read, if it was the source
    tested_until: int | None = None  # where its backtest ended, if that was an earlier run's

    def is_newer_than(self, other: "Origin") -> bool:
        return self._data != other._data and self.read_at > other.read_at

    @property
    def _data(self) -> tuple[str | None, ...]:
        conditions = self.conditions
        return (self.snapshot, *((conditions.catalogue, conditions.rules) if conditions else (None, None)))


@dataclass(frozen=True)
class Version:
    number: int
    run_id: str
    source: str  # where its files are
    created: int  # Unix milliseconds
    recipe: Recipe
    origin: Origin
    metrics: dict[str, float]
    outcome: str | None
    reason: str
    forgotten: int = 0
    baseline: str | None = None  # its kind, if it is a baseline that stands in for the model

    @classmethod
    def of(cls, stored: VersionRecord, model: str) -> "Version":
        tags = _tags(stored)
        return cls(
            number=stored.version,
            run_id=stored.run_id,
            source=_source(stored),
            created=stored.created,
            recipe=load_recipe(model, tags[_RECIPE_TAG]),
            origin=Origin.model_validate_json(tags["temporec.origin"]),
            metrics=json.loads(tags["temporec.metrics"]),
            outcome=tags.get("decision"),
            reason=tags.get("reason", "its run ended before a decision"),
            baseline=tags.get(_BASELINE_TAG),
            forgotten=int(tags.get(_FORGOTTEN_TAG, 0)),
        )


def _tags(stored: VersionRecord) -> dict[str, str]:
    """Return a version's tags. A copy may lack them, so it also gets those of its original."""
    named = re.fullmatch(r"models:/([^/]+)/(\d+)", stored.source)
    if _RECIPE_TAG in stored.tags or not named:
        return stored.tags
    original = records.version(named[1], int(named[2]))
    return _tags(original) | stored.tags if original else stored.tags


def _source(stored: VersionRecord) -> str:
    """Return the address of a version's files."""
    source = stored.source
    if source.startswith("models:"):
        source = client().get_model_version_download_uri(stored.name, str(stored.version))
    return _tags(stored).get(_FILES_TAG, source)


def _description(outcome: str, reason: str) -> str:
    """Return a decision as escaped Markdown, because its reason can quote an id."""
    return re.sub(r"[\\<\[*]", lambda mark: f"&#{ord(mark[0])};", f"{outcome.capitalize()}: {reason}.")


@dataclass(frozen=True)
class Registered:
    name: str
    model: str

    @property
    def title(self) -> str:
        return f"{self.name}-{self.model}"

    def entry(self) -> ModelRecord | None:
        return records.model(self.title)

    def versions(self) -> list[Version]:
        """Return the versions that temporec registered, oldest first."""
        return [version for stored in records.versions(self.title) if (version := self._ours(stored))]

    def champion_number(self) -> int | None:
        entry = self.entry()
        return entry.aliases.get(CHAMPION) if entry else None

    def champion(self) -> Version | None:
        number = self.champion_number()
        if number is None or not (stored := records.version(self.title, number)):
            return None
        if version := self._ours(stored):
            return version
        raise InputError(
            f"The alias `champion` of {self.title} is on version {number}, which no temporec run registered "
            f"as a {self.model} model, so its recipe and data are unknown. Move the alias with "
            f"`temporec promote {self.model} VERSION`, or remove it in MLflow."
        )

    def numbered(self, number: int) -> Version | None:
        """Return the version with this number, or None if there is none that temporec registered."""
        stored = records.version(self.title, number)
        return self._ours(stored) if stored else None

    def _ours(self, stored: VersionRecord) -> Version | None:
        """Return the version, or None if it was registered by hand or copied from another kind of model."""
        if _RECIPE_TAG not in _tags(stored):
            return None
        try:
            return Version.of(stored, self.model)
        except InputError:
            if stored.source.startswith("models:"):
                return None
            raise

    def find(self, wanted: str) -> Version:
        """Return the version that `wanted` names: a number, `champion` or `latest`."""
        wanted = wanted.strip().lower()
        if wanted == CHAMPION and (champion := self.champion()):
            return champion
        versions = self.versions()
        if not versions:
            raise InputError(
                f"There is no model {self.title} in {location.shown_uri()}. Train one with `temporec run`, "
                "or choose another with --name or --model."
            )
        # An experiment registers the baseline too, and nobody means that by `latest`.
        latest = next((version for version in reversed(versions) if not version.baseline), versions[-1])
        if wanted == CHAMPION:
            raise InputError(
                f"{self.title} has no champion. Version {latest.number} was not promoted: {latest.reason}. "
                f"Use it anyway with --version latest, or `temporec promote {self.model} {latest.number}`."
            )
        by_name = {str(version.number): version for version in versions} | {"latest": latest}
        if wanted.removeprefix("v") not in by_name:
            raise InputError(f"{self.title} has no version {wanted!r}. It has {', '.join(by_name)}.")
        return by_name[wanted.removeprefix("v")]

    def conditions(self, version: Version) -> Conditions:
        """Return the conditions under which a version was fitted, as far as they are known."""
        return version.origin.conditions or recovered_conditions(
            client(), version.run_id, lambda: self.load(version).model.exclude_seen
        )

    def of_run(self, run_id: str) -> Version | None:
        return next((version for version in self.versions() if version.run_id == run_id), None)

    def add(
        self,
        run_id: str,
        source: str,
        recipe: Recipe,
        origin: Origin,
        metrics: dict[str, float],
        baseline: str | None = None,
    ) -> Version:
        """Register stored files as a version. One call also sets its tags, so no version is half made."""
        from mlflow.exceptions import MlflowException

        try:
            client().create_registered_model(self.title, tags={_NAME_TAG: self.name})
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        tags = {
            _RECIPE_TAG: dump_recipe(recipe),
            "temporec.origin": origin.model_dump_json(),
            "temporec.metrics": json.dumps(metrics),
        }
        if baseline:
            tags[_BASELINE_TAG] = baseline
        stored = client().create_model_version(
            self.title, source, run_id, tags, model_id=files.model_id(source)
        )
        return Version.of(VersionRecord.of(stored), self.model)

    def record(self, version: Version, outcome: Outcome, reason: str) -> None:
        number, before = str(version.number), _description(str(version.outcome), version.reason)
        # What a person wrote there stays.
        if client().get_model_version(self.title, number).description in (None, "", before):
            client().update_model_version(self.title, number, _description(outcome, reason))
        # The decision goes last: a version that has one is done with.
        for key, value in (("reason", reason), ("decision", outcome)):
            client().set_model_version_tag(self.title, number, key, value)

    def mark_erased(self, version: Version, forgotten: int) -> None:
        """Record that users were erased from the version, so that a server which holds it loads it again."""
        client().set_model_version_tag(self.title, str(version.number), _FORGOTTEN_TAG, str(forgotten))

    def delete(self, version: Version) -> None:
        """Delete the version, and its files unless a copy needs them. Its run keeps figures and decision."""
        sharing = client().search_model_versions(f"run_id = '{version.run_id}'")
        copies = [each for each in sharing if (each.name, int(each.version)) != (self.title, version.number)]
        for copy in copies:
            for key, value in _tags(VersionRecord.of(copy)).items() - copy.tags.items():
                client().set_model_version_tag(copy.name, copy.version, key, value)
        client().delete_model_version(self.title, str(version.number))
        if not copies:
            files.delete(version.source)

    def copy_files_out_of_runs(self) -> None:
        """Give each version whose files lie in its run a copy that outlives the run."""
        from mlflow.exceptions import MlflowException

        for version in self.versions():
            if has_files_in_run(version.source, version.run_id):
                # Files that are gone already, or cannot be fetched today, must not stop a run.
                with suppress(MlflowException, OSError), tempfile.TemporaryDirectory() as scratch:
                    folder = Path(files.repository(version.source).download_artifacts("", scratch))
                    if (folder / "MLmodel").exists():
                        copy = files.store(version.run_id, folder)
                        client().set_model_version_tag(self.title, str(version.number), _FILES_TAG, copy)

    def load(self, version: Version, mapped: bool = False) -> "Packaged":
        # Files on this machine are read where they lie, so a champion answers even from a full disk.
        if location.is_local(version.source):
            return self._loaded(version, location.path_of(version.source) / "data" / MODEL_FOLDER, mapped)
        # A failure to fetch says nothing of the version, as the server may be back for the next try.
        with tempfile.TemporaryDirectory() as scratch:
            fetched = files.repository(version.source).download_artifacts("data", scratch)
            return self._loaded(version, Path(fetched, MODEL_FOLDER))

    def _loaded(self, version: Version, folder: Path, mapped: bool = False) -> "Packaged":
        from pipeline.tracking.pyfunc import Packaged

        try:
            return Packaged.load(folder, mapped)
        except (ValueError, OSError) as error:
            raise RunError(f"Version {version.number} of {self.title} cannot be loaded. {error}") from error


def champion_sources() -> set[str]:
    """Return the address of every champion's and challenger's files, which other versions may share."""
    return {
        _source(stored)
        for name, model in records.models().items()
        for alias in (CHAMPION, CHALLENGER)
        if alias in model.aliases and (stored := records.version(name, model.aliases[alias]))
    }


def registered_names() -> list[str]:
    return sorted({each.tags[_NAME_TAG] for each in records.models().values() if _NAME_TAG in each.tags})

"""What goes into a run's plan, and whether there is anything new to do."""

import hashlib
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException

import pipeline
from pipeline.config.recipes import MODELS
from pipeline.config.settings import PROJECT_ONLY, SOURCE_KEYS, SOURCES, Settings
from pipeline.data.secrets import redact
from pipeline.errors import RunError
from pipeline.steps.work import Champion
from pipeline.tracking import runs
from pipeline.tracking.registry import Registered

FINGERPRINT_TAG = "temporec.fingerprint"


def champions_of(name: str) -> dict[str, Champion]:
    found = {model: Registered(name, model).champion() for model in MODELS}
    return {
        model: Champion(number=version.number, recipe=version.recipe, snapshot=version.origin.snapshot)
        for model, version in found.items()
        if version
    }


def storable(settings: Settings) -> dict[str, Any]:
    """The settings without what may hold a secret."""
    values = {key: value for key, value in settings.flat().items() if key not in PROJECT_ONLY}
    return values | {key: redact(values[key]) for key in SOURCES if values[key]}


def source_to_remember(settings: Settings) -> dict[str, Any]:
    values, defaults = settings.flat(), Settings().flat()
    if any(values[key] and redact(values[key]) != values[key] for key in SOURCES):
        return {}
    once = ("accept_data_change",)
    return {key: values[key] for key in SOURCE_KEYS if values[key] != defaults[key] and key not in once}


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def fingerprint(settings: Settings, snapshot: str, titles: str | None) -> str:
    """Equal for two runs that would give the same models."""
    code = hashlib.sha256()
    for path in sorted(Path(pipeline.__file__).parent.rglob("*.py")):
        code.update(path.read_bytes())
    shaping = settings.model_dump(mode="json", include={*MODELS, "seed", "exclude_seen", "evaluation"})
    return digest(shaping, snapshot, titles, code.hexdigest(), version("numba"), version("gensim"))


def is_unchanged(name: str, current: str) -> bool:
    condition = f"attributes.status = 'FINISHED' and tags.`{FINGERPRINT_TAG}` LIKE '%'"
    last = runs.newest_run(name, condition)
    return last is not None and last.data.tags[FINGERPRINT_TAG] == current and _champions_load(name)


def _champions_load(name: str) -> bool:
    """A damaged champion is a reason to train again."""
    try:
        for registered in (Registered(name, model) for model in MODELS):
            if champion := registered.champion():
                registered.load(champion)
    except (RunError, MlflowException):
        return False
    return True

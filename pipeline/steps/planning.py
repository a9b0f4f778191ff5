"""Gathers the parts of a run's plan, and tells whether there is anything new to do."""

import hashlib
import json
from typing import Any

from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from pipeline.config.feedback import FeedbackSettings
from pipeline.config.models import trained_models
from pipeline.config.rules import RuleSettings
from pipeline.config.settings import PROJECT_ONLY, SOURCES, Settings, describes_source
from pipeline.data.secrets import redact
from pipeline.errors import RunError
from pipeline.steps.code import all_code, model_code
from pipeline.steps.context import Champion
from pipeline.tracking import experiments, runs
from pipeline.tracking.registry import Registered, Version

FINGERPRINT_TAG = "temporec.fingerprint"


def champions_of(name: str) -> dict[str, Champion]:
    """Return the present champion of each model that has one."""
    return {
        registered.model: _described(registered, champion)
        for registered in (Registered(name, model) for model in trained_models())
        if (champion := registered.champion())
    }


def challengers_of(name: str) -> dict[str, Champion]:
    """Return the challenger under its model, unless there is none or it is the baseline."""
    return {
        registered.model: _described(registered, challenger)
        for registered in (Registered(name, model) for model in trained_models())
        if (experiment := experiments.running(registered)) and not experiment.is_popular
        if (challenger := registered.numbered(experiment.challenger))
    }


def _described(registered: Registered, version: Version) -> Champion:
    return Champion(
        number=version.number,
        recipe=version.recipe,
        snapshot=version.origin.snapshot,
        read_at=version.origin.read_at,
        conditions=registered.conditions(version),
        tested_until=version.origin.tested_until,
        baseline=version.baseline,
    )


def storable(settings: Settings) -> dict[str, Any]:
    """Return the settings without what may hold a secret."""
    values = {key: value for key, value in settings.flat().items() if key.split(".")[0] not in PROJECT_ONLY}
    return values | {key: redact(values[key]) for key in SOURCES if values[key]}


def source_to_remember(settings: Settings) -> dict[str, Any]:
    """Return the settings by which a later run can read the same source, or none if they hold a secret."""
    values, defaults = settings.flat(), Settings().flat()
    if any(values[key] and redact(values[key]) != values[key] for key in SOURCES):
        return {}
    once = ("accept_data_change",)
    stated = {key: value for key, value in values.items() if value != defaults.get(key) and key not in once}
    return {key: value for key, value in stated.items() if describes_source(key)}


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def fingerprint(settings: Settings, snapshot: str, catalogue: str | None, rules: RuleSettings) -> str:
    """Return a hash that is equal for two runs that would give the same models."""
    models = list(trained_models())
    keys = {*models, *FeedbackSettings.model_fields, "seed", "evaluation", "memory"}
    shaping = settings.model_dump(mode="json", include=keys)
    return digest(shaping, snapshot, catalogue, rules.digest(), all_code(), *map(model_code, models))


def last_finished(name: str) -> Run | None:
    """Return the last run that trained models and ran to its end."""
    return runs.newest_run(name, f"attributes.status = 'FINISHED' and tags.`{FINGERPRINT_TAG}` LIKE '%'")


def is_unchanged(name: str, current: str) -> bool:
    last = last_finished(name)
    return last is not None and last.data.tags[FINGERPRINT_TAG] == current and _champions_load(name)


def _champions_load(name: str) -> bool:
    """Tell whether every champion loads. A damaged one is a reason to train again."""
    try:
        for registered in (Registered(name, model) for model in trained_models()):
            if champion := registered.champion():
                registered.load(champion)
    except (RunError, MlflowException):
        return False
    return True

"""What goes into a run's plan, and whether there is anything new to do."""

import hashlib
import json
from typing import Any

from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from pipeline.config.feedback import FeedbackSettings
from pipeline.config.models import trained_models
from pipeline.config.recipes import Conditions
from pipeline.config.rules import RuleSettings
from pipeline.config.settings import PROJECT_ONLY, SOURCE_KEYS, SOURCES, EvaluationSettings, Settings
from pipeline.data.secrets import redact
from pipeline.errors import RunError
from pipeline.steps.code import all_code, model_code
from pipeline.steps.context import Champion
from pipeline.tracking import runs
from pipeline.tracking.client import client
from pipeline.tracking.registry import Registered, Version

FINGERPRINT_TAG = "temporec.fingerprint"


def champions_of(name: str) -> dict[str, Champion]:
    return {
        registered.model: Champion(
            number=champion.number,
            recipe=champion.recipe,
            snapshot=champion.origin.snapshot,
            read_at=champion.origin.read_at,
            conditions=champion.origin.conditions or _unrecorded_conditions(registered, champion),
            tested_until=champion.origin.tested_until,
            baseline=champion.baseline,
        )
        for registered in (Registered(name, model) for model in trained_models())
        if (champion := registered.champion())
    }


def _unrecorded_conditions(registered: Registered, version: Version) -> Conditions:
    """In format 1 they are among its run's parameters. Without the run, the model still knows one."""
    try:
        parent = client().get_run(version.run_id).data.tags[runs.PARENT_TAG]
        params = client().get_run(parent).data.params
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        try:
            exclude_seen = registered.load(version).model.exclude_seen
        except RunError:
            exclude_seen = True  # The default in format 1.
        return Conditions(feedback=FeedbackSettings.parse({"exclude_seen": exclude_seen}))
    evaluation = EvaluationSettings.among(params, "evaluation.")
    return Conditions(feedback=FeedbackSettings.among(params), seed=params["seed"], evaluation=evaluation)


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


def fingerprint(settings: Settings, snapshot: str, catalogue: str | None, rules: RuleSettings) -> str:
    """Equal for two runs that would give the same models."""
    models = list(trained_models())
    keys = {*models, *FeedbackSettings.model_fields, "seed", "evaluation"}
    shaping = settings.model_dump(mode="json", include=keys)
    return digest(shaping, snapshot, catalogue, rules.digest(), all_code(), *map(model_code, models))


def last_finished(name: str) -> Run | None:
    """The last run that trained models and went to its end."""
    return runs.newest_run(name, f"attributes.status = 'FINISHED' and tags.`{FINGERPRINT_TAG}` LIKE '%'")


def is_unchanged(name: str, current: str) -> bool:
    last = last_finished(name)
    return last is not None and last.data.tags[FINGERPRINT_TAG] == current and _champions_load(name)


def _champions_load(name: str) -> bool:
    """A damaged champion is a reason to train again."""
    try:
        for registered in (Registered(name, model) for model in trained_models()):
            if champion := registered.champion():
                registered.load(champion)
    except (RunError, MlflowException):
        return False
    return True

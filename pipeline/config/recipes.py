"""A recipe is one model's resolved settings."""

import json
from typing import Any

from pydantic import BaseModel

from pipeline.config.feedback import FeedbackSettings
from pipeline.config.models import entry, trained_models
from pipeline.config.section import flatten
from pipeline.config.settings import EvaluationSettings
from pipeline.errors import InputError

FORMAT = 2
Recipe = dict[str, Any]


class Conditions(BaseModel):
    """All else that shaped a version and its metrics. None stands for what was not recorded."""

    feedback: FeedbackSettings
    seed: int = 0
    evaluation: EvaluationSettings | None = None
    code: str | None = None  # a digest
    catalogue: str | None = None  # a digest, if it had one
    rules: str | None = None  # the same


def preset(name: str) -> dict[str, Any]:
    """What the preset sets, under each model's prefix."""
    return flatten({kind: section.presets.get(name, {}) for kind, section in trained_models().items()})


def dump_recipe(recipe: Recipe) -> str:
    return json.dumps({"format": FORMAT, "settings": recipe}, sort_keys=True)


def load_recipe(model: str, text: str) -> Recipe:
    """A setting that came after the recipe was stored stays out, as its default is no part of that recipe."""
    stored = json.loads(text)
    if stored["format"] > FORMAT:
        raise InputError("This recipe was stored by a newer temporec. Upgrade to use it.")
    recipe = migrated(model, stored["settings"], stored["format"])
    section = entry(model).settings
    assert section, "Only the models that a run trains are registered."
    return {key: value for key, value in section.parse(recipe).flat().items() if key in recipe}


def migrated(kind: str, settings: Recipe, format: int) -> Recipe:
    """The `settings` that were stored for a model of this `kind` in an earlier `format`, in today's keys."""
    if format == 1:
        # The ranker was replaced. What were its defaults stand for its successor's.
        defaults = {("ranker.hidden_units", 24): 32, ("ranker.windows", 6): 4}
        settings = {key: defaults.get((key, value), value) for key, value in settings.items()}
        settings.pop("ranker.quality", None)
    return settings


def differences(recipe: Recipe, other: Recipe) -> str:
    return ", ".join(f"{key}={value}" for key, value in recipe.items() if other.get(key) != value)

"""A recipe is one model's resolved settings."""

from typing import Any

from pydantic import BaseModel

from pipeline.config.feedback import FeedbackSettings
from pipeline.config.models import trained_models
from pipeline.config.section import flatten
from pipeline.config.settings import EvaluationSettings

Recipe = dict[str, Any]


class Conditions(BaseModel):
    """Conditions are all that shaped a version and its metrics besides its recipe. None means unrecorded."""

    feedback: FeedbackSettings
    seed: int = 0
    evaluation: EvaluationSettings | None = None
    code: str | None = None  # the digest of the code that fitted it
    catalogue: str | None = None  # the catalogue's digest, if there was one
    rules: str | None = None  # the rules' digest, if there were any
    window_start: int | None = None  # of the events that it was tested on, if they were not the whole log


def preset(name: str) -> dict[str, Any]:
    """Return the settings that a preset gives, each under its model's prefix."""
    return flatten({kind: section.presets.get(name, {}) for kind, section in trained_models().items()})


def differences(recipe: Recipe, other: Recipe) -> str:
    """Return the settings of `recipe` that differ in `other`, as text."""
    return ", ".join(f"{key}={value}" for key, value in recipe.items() if other.get(key) != value)

"""A recipe is one model's resolved settings."""

import json
from typing import Any

from pipeline.config import dlda, temporalmf
from pipeline.config.section import Section
from pipeline.errors import InputError

FORMAT = 1
Recipe = dict[str, Any]

SECTIONS: dict[str, type[Section]] = {"dlda": dlda.DLDASettings, "temporalmf": temporalmf.TemporalMFSettings}
MODELS = tuple(SECTIONS)
PRESETS: dict[str, dict[str, Recipe]] = {
    "default": {"dlda": {}, "temporalmf": {}},
    "paper": {"dlda": dlda.PAPER, "temporalmf": temporalmf.PAPER},
}


def dump_recipe(recipe: Recipe) -> str:
    return json.dumps({"format": FORMAT, "settings": recipe}, sort_keys=True)


def load_recipe(model: str, text: str) -> Recipe:
    """Settings that came after the recipe was stored take their defaults."""
    stored = json.loads(text)
    if stored["format"] > FORMAT:
        raise InputError("This recipe was stored by a newer temporec. Upgrade to use it.")
    return SECTIONS[model].parse(stored["settings"]).flat()


def differences(recipe: Recipe, other: Recipe) -> str:
    return ", ".join(f"{key}={value}" for key, value in recipe.items() if other.get(key) != value)

"""A recipe is one model's resolved settings."""

import json
from typing import Any

from pipeline.config import dlda, temporalmf
from pipeline.errors import InputError

FORMAT = 1
Recipe = dict[str, Any]

MODELS = ("dlda", "temporalmf")
PRESETS: dict[str, dict[str, Recipe]] = {
    "default": {"dlda": {}, "temporalmf": {}},
    "paper": {"dlda": dlda.PAPER, "temporalmf": temporalmf.PAPER},
}


def dump_recipe(recipe: Recipe) -> str:
    return json.dumps({"format": FORMAT, "settings": recipe}, sort_keys=True)


def load_recipe(text: str) -> Recipe:
    stored = json.loads(text)
    if stored["format"] > FORMAT:
        raise InputError("This recipe was stored by a newer temporec. Upgrade to use it.")
    recipe: Recipe = stored["settings"]
    return recipe


def differences(recipe: Recipe, other: Recipe) -> str:
    return ", ".join(f"{key}={value}" for key, value in recipe.items() if other.get(key) != value)

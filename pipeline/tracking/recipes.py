"""Writes a recipe as the JSON that a version's tag holds, and reads it back."""

import json

from pipeline.config.models import entry
from pipeline.config.recipes import Recipe
from pipeline.errors import InputError
from pipeline.migrations.recipes import current_settings

FORMAT = 2


def dump_recipe(recipe: Recipe) -> str:
    return json.dumps({"format": FORMAT, "settings": recipe}, sort_keys=True)


def load_recipe(model: str, text: str) -> Recipe:
    """Return a stored recipe. A setting that was added since stays out, as its default is no part of it."""
    stored = json.loads(text)
    if stored["format"] > FORMAT:
        raise InputError("This recipe was stored by a newer temporec. Upgrade to use it.")
    recipe = current_settings(stored["format"], stored["settings"])
    section = entry(model).settings
    assert section, "Only the models that a run trains are registered."
    return {key: value for key, value in section.parse(recipe).flat().items() if key in recipe}

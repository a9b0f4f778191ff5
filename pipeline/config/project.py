"""The project file, and how layers of settings combine."""

import glob
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.config.models import trained_models
from pipeline.config.project_file import project_keys, project_path, unusable
from pipeline.config.reading import NO_COLUMN
from pipeline.config.recipes import Recipe, preset
from pipeline.config.rules import deny_file
from pipeline.config.section import PRESETS, flatten
from pipeline.config.settings import DEMO, SOURCES, Settings, describes_source
from pipeline.errors import InputError

Layer = dict[str, Any]

# JSON with which `temporec up --set` lays keys over the project file, for the tasks that it starts.
OVERRIDES_VARIABLE = "TEMPOREC_OVERRIDES"
SECRET_PREFIX = "TEMPOREC_SECRET_"
_PATHS = (*SOURCES, "suites")
_EMBEDDING_MODEL = "catalogue.embedding_model"
# The demo, a public set such as movielens:1m, an address, or a secret.
_NOT_A_PATH = re.compile(rf"^({DEMO}|[a-z]+:\w+)$|://|^\$\{{", re.IGNORECASE)


def read_project() -> Layer:
    """The keys that the project file names: $TEMPOREC_CONFIG, or temporec.toml in the working folder."""
    return _read_file() | dict(json.loads(os.environ.get(OVERRIDES_VARIABLE, "{}")))


def _read_file() -> Layer:
    layer = project_keys()
    trained_models()  # A plug-in's fault is not the file's.
    try:
        Settings.parse(layer)
    except InputError as error:
        raise unusable(error) from None
    return anchored(layer, project_path().parent)


def anchored(layer: Layer, folder: Path) -> Layer:
    """With paths made absolute, so that they mean the same to every task."""

    def anchor(source: Any) -> Any:
        if isinstance(source, list | tuple):
            return [anchor(part) for part in source]
        if not source or _NOT_A_PATH.search(source):
            return source
        return str(folder / Path(source).expanduser())

    if file := deny_file(layer.get("rules.deny"), folder):
        layer = layer | {"rules.deny": [str(file)]}
    # Any other name is that of a model on the Hub.
    if (model := layer.get(_EMBEDDING_MODEL)) and os.path.isdir(folder / str(model)):  # noqa: PTH112
        layer = layer | {_EMBEDDING_MODEL: str(folder / str(model))}
    paths = [key for key in _PATHS if (key, layer.get(key)) != ("user_attributes", NO_COLUMN)]
    return {key: anchor(value) if key in paths else value for key, value in layer.items()}


def missing_file(key: str, source: Any) -> str | None:
    """Return a sentence if a source's setting names a file or folder that this machine lacks."""
    if not isinstance(source, str) or (key, source) == ("user_attributes", NO_COLUMN):
        return None
    path = anchored({key: source}, Path.cwd())[key]
    is_local = path.startswith("/") and "${" not in path
    if is_local and not os.path.exists(path) and not glob.has_magic(path):  # noqa: PTH110
        return f"There is no file or folder {path}. Check the setting {key!r}."
    return None


def resolve(project: Layer, changes: Layer, champions: Mapping[str, Recipe] | None = None) -> Settings:
    """The champions' recipes, then the project file, then `changes`: each alters only what it names."""
    if changes.get("data") == DEMO and project.get("data", DEMO) != DEMO:
        project = {
            key: value for key, value in project.items() if key != "name" and not describes_source(key)
        }
    values = flatten(champions or {})
    for layer in (project, changes):
        if layer.get("preset") in PRESETS:
            values = {
                key: value for key, value in values.items() if key.split(".")[0] not in trained_models()
            }
            values |= preset(layer["preset"])
        values |= layer
    if values.get("data") == DEMO:
        values.setdefault("name", DEMO)
    return Settings.parse(values)


def with_secrets(source: str) -> str:
    """Fill in ${TEMPOREC_SECRET_...}. No other variable is read, as a trigger may choose the source."""

    def secret(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise InputError(f"The source needs the environment variable {match[1]}, which is not set.")
        return os.environ[match[1]]

    return re.sub(rf"\$\{{({SECRET_PREFIX}\w+)\}}", secret, source)

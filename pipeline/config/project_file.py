"""Finds and reads the project file: $TEMPOREC_CONFIG, or temporec.toml in the working folder."""

import os
import tomllib
from pathlib import Path
from typing import Any

from pipeline.config.section import flatten
from pipeline.errors import InputError

CONFIG_VARIABLE = "TEMPOREC_CONFIG"


def project_path() -> Path:
    return Path(os.environ.get(CONFIG_VARIABLE) or "temporec.toml").absolute()


def project_keys() -> dict[str, Any]:
    """As they are written, unchecked."""
    path = project_path()
    if not os.environ.get(CONFIG_VARIABLE) and not path.exists():
        return {}
    try:
        return flatten(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError) as error:
        raise unusable(error) from None


def unusable(cause: object) -> InputError:
    return InputError(f"Cannot use the project file {project_path()}: {cause}")

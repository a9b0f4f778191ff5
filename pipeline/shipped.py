"""Finds the folders that sit beside the package in a checkout and inside it in a wheel."""

from pathlib import Path
from typing import Literal


def shipped(folder: Literal["dags", "expectations"]) -> Path:
    package = Path(__file__).parent
    in_wheel = package / "_shipped" / folder
    return in_wheel if in_wheel.is_dir() else package.parent / folder

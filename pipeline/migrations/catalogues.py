"""Brings the description that is stored with a catalogue to today's format."""

from typing import Any


def current_description(about: dict[str, Any]) -> dict[str, Any]:
    """Return the description in format 2. Format 1 stored no types, so its columns' cells decide them."""
    return about | {"format": 2, "types": {}} if about["format"] == 1 else about

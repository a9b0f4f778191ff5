"""Brings a model's stored settings, in a recipe or in a saved model, to today's keys."""

from typing import Any

# D-LDA's settings that format 1 lacks, with the values under which a model of that format answers as it did.
DLDA_SETTINGS_WHEN_ABSENT = {"calibrate": False}
# Format 2 replaced the reranker. A setting that was at the old one's default takes the new one's.
_RERANKER_DEFAULTS = {("ranker.hidden_units", 24): 32, ("ranker.windows", 6): 4}


def current_settings(version: int, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that were stored in format `version`, under today's keys."""
    if version > 1:
        return settings
    kept = {key: value for key, value in settings.items() if key != "ranker.quality"}
    return {key: _RERANKER_DEFAULTS.get((key, value), value) for key, value in kept.items()}

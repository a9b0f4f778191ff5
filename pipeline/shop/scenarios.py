"""Combines the scenarios that a name keeps with those of the project file."""

from pipeline.config.project import Layer
from pipeline.config.scenarios import Scenario, as_scenarios
from pipeline.shop.editions import KeptScenarios

_PREFIX = "scenarios."


def scenarios_in(layer: Layer) -> Layer:
    """Return the scenarios among these settings, under keys such as `home.kind`."""
    return {key.removeprefix(_PREFIX): value for key, value in layer.items() if key.startswith(_PREFIX)}


def current_scenarios(kept: KeptScenarios, stated: Layer, file: str | None) -> dict[str, Scenario]:
    """Return the scenarios that a project `file` has `stated`, and those kept from any other file."""
    is_superseded = file is not None and file == kept.file
    return as_scenarios({} if is_superseded else kept.tables) | as_scenarios(stated)

"""The layers of settings that a trigger stands for."""

from pathlib import Path

from pipeline.config.project import Layer, anchored, read_project, resolve
from pipeline.config.settings import PROJECT_ONLY
from pipeline.errors import InputError
from pipeline.shop.editions import edition_or_empty
from pipeline.steps.snapshots import accepted, accepted_names


def layers(changes: Layer) -> tuple[Layer, Layer]:
    """Return the project file's settings and the trigger's. If neither has a source, the last is added."""
    refuse_project_only(changes)
    project, changes = read_project(), anchored(changes, Path.cwd())
    settings = resolve(project, changes)
    if settings.data:
        return project, changes
    name = chosen_name(project, changes)
    last = accepted(name)
    if last is None or not last.source:
        raise InputError(
            "No log to train on. Give --data a source, or `demo`, or set it in the project file."
        )
    stock = edition_or_empty(name).stock
    refreshed = stock.source if stock.read_at > last.read_at else {}
    return last.source | refreshed | {"name": name} | project, changes


def refuse_project_only(changes: Layer) -> None:
    if refused := [key for key in changes if key.split(".")[0] in PROJECT_ONLY]:
        raise InputError(f"Only the project file can set {refused[0]!r}.")


def chosen_name(project: Layer, changes: Layer) -> str:
    """Return the name that the settings give, or else the only one that has an accepted log."""
    names = accepted_names()
    return names[0] if len(names) == 1 and "name" not in project | changes else resolve(project, changes).name

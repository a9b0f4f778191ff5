"""Who was champion when. Each change is a tag on the registered model."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from pipeline.tracking.client import client
from pipeline.tracking.lock import name_lock
from pipeline.tracking.registry import CHAMPION, Registered

Action = Literal["promoted", "promoted by hand", "rolled back", "moved in MLflow"]
_PREFIX = "temporec.history."
_HOLD_TAG = "temporec.hold"


class Change(BaseModel):
    format: Literal[1] = 1
    version: int
    action: Action
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))


def history(registered: Registered) -> list[Change]:
    """Oldest first. The alias has the last word, as it can be moved in MLflow's UI."""
    changes = _recorded(registered)
    line, champion = succession(changes), registered.champion_number()
    if champion is not None and line[-1:] != [champion]:
        stepped_back = line[-2:-1] == [champion]
        changes.append(Change(version=champion, action="rolled back" if stepped_back else "moved in MLflow"))
    return changes


def succession(changes: list[Change]) -> list[int]:
    """The champion last, and before it the versions that rollbacks would bring back."""
    line: list[int] = []
    for change in changes:
        while change.action == "rolled back" and line and line[-1] != change.version:
            line.pop()
        if line[-1:] != [change.version]:
            line.append(change.version)
    return line


def set_champion(registered: Registered, version: int, action: Action) -> None:
    """Move the alias. The caller holds the name's lock."""
    changes = history(registered)
    if succession(changes)[-1:] != [version]:
        changes.append(Change(version=version, action=action))
    client().set_registered_model_alias(registered.title, CHAMPION, str(version))
    _record(registered, changes)


def dated_history(registered: Registered) -> list[Change]:
    """MLflow keeps no time for a move of an alias, so such a move keeps the time when it was first seen."""
    if len(history(registered)) > len(_recorded(registered)):
        with name_lock(registered.name):
            _record(registered, history(registered))
    return history(registered)


def _record(registered: Registered, changes: list[Change]) -> None:
    for number in range(len(_recorded(registered)), len(changes)):
        client().set_registered_model_tag(
            registered.title, f"{_PREFIX}{number:06}", changes[number].model_dump_json()
        )


def is_held(registered: Registered) -> bool:
    entry = registered.entry()
    return entry is not None and entry.tags.get(_HOLD_TAG) == "true"


def set_hold(registered: Registered, held: bool) -> None:
    client().set_registered_model_tag(registered.title, _HOLD_TAG, str(held).lower())


def _recorded(registered: Registered) -> list[Change]:
    entry = registered.entry()
    tags = entry.tags if entry else {}
    return [Change.model_validate_json(tags[key]) for key in sorted(tags) if key.startswith(_PREFIX)]

"""Edits: the blocks, pins and boosts that an editor sets on single items, each until a date."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

Action = Literal["block", "pin", "boost"]
EVERY_LIST = "*"  # No scenario can have this name.
PLAIN_LIST = ""  # the list of a request that names no scenario


class Edit(NamedTuple):
    item: str
    action: Action
    amount: int  # a pin's rank, or the factor by which a boost divides the item's rank
    scenario: str  # the list in which it holds
    until: int  # microseconds


def edits_in(edits: Iterable[Edit], scenario: str) -> tuple[Edit, ...]:
    """Return the edits that hold in a list, the oldest first. An item keeps its newest of each action."""
    newest: dict[tuple[str, Action], Edit] = {}
    for edit in edits:
        if edit.scenario in (EVERY_LIST, scenario):
            newest.pop((edit.item, edit.action), None)
            newest[edit.item, edit.action] = edit
    return tuple(newest.values())

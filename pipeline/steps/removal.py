"""Something that can be listed before it is deleted."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Removal:
    what: str  # empty for one that is not worth listing
    remove: Callable[[], object]

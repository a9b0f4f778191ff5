"""The answer of an erasure."""

from dataclasses import dataclass, field


@dataclass
class Erasure:
    """What an erasure removed, or would remove."""

    removed: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    waits_for_run: bool = False  # A run is under way, and erases the rest when it ends.
    unknown: list[str] = field(default_factory=list)  # no event of theirs is in the last log, or was posted

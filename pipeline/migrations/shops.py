"""Makes up for what release 0.2.0 did not keep of a name's catalogue and rules, from its versions."""

from collections.abc import Sequence
from pathlib import Path


def roles_in_versions(described: str | None, roles: Sequence[str]) -> Sequence[str]:
    """Return those of the log's `roles` that only a version has, given an edition's `described` items.

    That release kept the log's categories only in its versions, so its editions describe nothing.
    """
    return () if described else roles


def denied_ids(kept: list[str] | None, file: Path, in_version: tuple[str, ...]) -> tuple[str, ...] | None:
    """Return the ids that a rule's `file` denies, or None if they must be read from it.

    That release kept the file's path and not its ids, and the file may be on another machine.
    """
    if kept is not None:
        return tuple(kept)
    return None if file.is_file() else in_version

"""The ids that temporec gives to the lists that it serves."""

import os
import re

_ID = re.compile(r"l([0-9a-f]{13})[0-9a-f]{16}")


def new_list_id(time: int) -> str:
    """Return an id that cannot be guessed. The time comes first, so new ids lie together in the index."""
    return f"l{time:013x}{os.urandom(8).hex()}"


def time_in(list_id: str) -> int | None:
    """Return when a list was served, or None if no server of temporec made its id."""
    return int(match[1], 16) if (match := _ID.fullmatch(list_id)) else None

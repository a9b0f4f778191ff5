"""A point in the event store."""

from typing import NamedTuple


class Place(NamedTuple):
    """How far a reader has come in the store's events."""

    identity: str = ""  # A store that is deleted and made again has another.
    position: int = 0
    # When the last event up to `position` was stored, in microseconds. A store that is restored from a
    # backup gives its positions out again, and this tells the new events from those that it lost.
    received: int | None = None

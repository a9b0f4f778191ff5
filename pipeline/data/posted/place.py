"""A point in the event store."""

from typing import NamedTuple


class Place(NamedTuple):
    """How far a reader has come. A store that is deleted and made again has another identity."""

    identity: str = ""
    position: int = 0

"""Completes the places in the event store that release 0.2.0 recorded, which lack the time `received`."""

from collections.abc import Callable
from typing import Protocol, Self, TypeVar


class _Place(Protocol):
    @property
    def position(self) -> int: ...

    @property
    def received(self) -> int | None: ...

    def _replace(self, *, received: int) -> Self: ...


Place = TypeVar("Place", bound=_Place)


def completed_place(
    place: Place | None, created: int, received_at: Callable[[int], int | None]
) -> Place | None:
    """Return a version's place with its time, or None if it has no place or the store has lost it.

    Args:
        place: As the version recorded it.
        created: The Unix millisecond of the version, by which the place had been read.
        received_at: Tells when the last event up to a position was stored, or None if there is no store.
    """
    if place is None or place.received is not None or (received := received_at(place.position)) is None:
        return place
    return place._replace(received=received) if received <= created * 1000 else None

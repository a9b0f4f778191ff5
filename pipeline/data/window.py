"""Chooses the recent events that a run's memory has room to fit models on."""

import numpy as np
from pydantic import BaseModel

from pipeline.config.memory import FIXED_GB, default_memory
from pipeline.data.log import Array, EventLog, Vocabulary, iso_time
from pipeline.data.parts import PartedLog

# The bytes of a run's peak memory for each event, user and item of the log that it fits on.
EVENT_BYTES, USER_BYTES, ITEM_BYTES = 200, 4000, 7000
# Links between items are counted on up to so many earlier events too, for each one in the window.
EARLIER_PER_EVENT, EARLIER_BYTES = 3, 60


class Window(BaseModel):
    """The events at or after the time `start`."""

    start: int
    events: int
    left_out: int  # the events before it
    memory: float  # the gigabytes that it was chosen for

    def notes(self) -> list[str]:
        """Say what the fits leave out, if anything."""
        if not self.left_out:
            return []
        return [
            f"With memory={self.memory:g} GB, models are fitted and tested on the newest {self.events:,} "
            f"events, from {iso_time(self.start)}.\n"
            f"  The {self.left_out:,} before them still count for their own users' lists."
        ]


def window_of(log: PartedLog, memory: float | None) -> Window:
    """Return the longest window that has room in `memory` gigabytes. It holds at least the last timestamp."""
    memory = memory or default_memory()
    room, events, start = (memory - FIXED_GB) * 1e9, 0, log.parts[-1].last
    users: set[str] = set()
    items: set[str] = set()
    for part in reversed(log.parts):
        loaded = part.load()
        needed = _bytes_from_each_row(loaded, users, items)
        fitted = events + np.arange(len(loaded), 0, -1)
        earlier = np.minimum(EARLIER_PER_EVENT * fitted, len(log) - fitted)
        if too_early := np.count_nonzero(needed + EARLIER_BYTES * earlier > room):
            overflow = loaded.time[too_early - 1]
            later = loaded.time[loaded.time > min(overflow, log.parts[-1].last - 1)]
            events, start = events + len(later), int(later[0]) if len(later) else start
            break
        room, events, start = room - needed[0], events + part.events, part.first
    return Window(start=start, events=events, left_out=len(log) - events, memory=memory)


def _bytes_from_each_row(log: EventLog, users: set[str], items: set[str]) -> Array:
    """Return what the rows from each one to the last would add, and note their users and items as counted."""
    added = np.full(len(log), EVENT_BYTES)
    added[_last_rows(log.users, log.user, users)] += USER_BYTES
    added[_last_rows(log.items, log.item, items)] += ITEM_BYTES
    return np.cumsum(added[::-1])[::-1]


def _last_rows(ids: Vocabulary, codes: Array, counted: set[str]) -> Array:
    """Return the last row of each id that is not among the `counted`, and add it to them."""
    last = np.zeros(len(ids), np.int64)
    np.maximum.at(last, codes, np.arange(len(codes)))
    is_new = np.array([text not in counted for text in ids.ids], bool)
    counted.update(ids.ids)
    return np.asarray(last[is_new])

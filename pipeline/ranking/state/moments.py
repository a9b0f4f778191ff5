"""Reads the counts as they stood at each query's moment.

A server asks about the present. A replay asks about many moments in one block: it first counts the events up
to the last of them, and notes what each event overwrote. Reading then undoes the events that a query must not
know.
"""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.threads import kernel
from pipeline.ranking.state.counts import DECAYED, FIRST_INDEX, LAST_INDEX, ROWS, Batch, Counts, count
from pipeline.ranking.state.interactions import Interactions


class Moments(NamedTuple):
    """Where the counts stood for each query. A later query never has an earlier moment."""

    event_index: Array  # per query: `Counts.event_index`
    interactions: Array  # per query: how many the log of interactions held
    snapshot: Array  # per query: its place in `leaders`
    undo_from: Array  # per query: the first of the changes that came after its moment
    leaders: Array  # copies of `Counts.leaders`
    changed_item: Array  # per change
    overwritten: Array  # changes × ROWS: the item's column of the table before the change

    @classmethod
    def present(cls, counts: Counts, log: Interactions, queries: int) -> "Moments":
        zeros = np.zeros(queries, np.int64)
        no_changes = np.zeros(0, np.int32), np.zeros((0, ROWS))
        return cls(
            zeros + counts.event_index, zeros + log.size, zeros, zeros, counts.leaders[None], *no_changes
        )

    @classmethod
    def counting(cls, counts: Counts, log: Interactions, batch: Batch, due: Array) -> "Moments":
        """Count the batch's events from due[0] to due[-1]. Query q knows those before due[q]."""
        first, changed_item = due[0], batch.events.item[due[0] : due[-1]]
        index, interactions = np.empty((2, len(due)), np.int64)
        leaders = np.empty((len(due), *counts.leaders.shape), np.int32)
        overwritten = np.empty((len(changed_item), ROWS))
        found = cls(index, interactions, np.arange(len(due)), due - first, leaders, changed_item, overwritten)
        _count_in_steps(counts, log, batch, first, found)
        return found

    def take(self, rows: Array) -> "Moments":
        return Moments(*(column[rows] for column in self[:4]), *self[4:])  # type: ignore[call-arg]

    def read(self, counts: Counts, rows: Array, start: Array, item: Array, slots: Array) -> Array:
        """Return these `rows` of the table × `item`, of which query q's are start[q]:start[q + 1].

        Decayed counts become the log2 of their value at that moment, and indexes become relative to it.
        An UNKNOWN item gets 0. `slots` holds UNKNOWN for every item, and does so again afterwards.
        """
        values = np.empty((len(rows), len(item)), np.float32)
        _read(counts.table, counts.half_life, self, rows, start, item, slots, values)
        return values

    def read_all(
        self, counts: Counts, trend: int, query: int, items: int, chosen: Array | None = None
    ) -> Array:
        """Return the log2 of the count of all `items`, or of those `chosen`, in one trend for one query.

        Minus infinity stands for none.
        """
        values, later = counts.table[trend, :items], slice(self.undo_from[query], None)
        if len(changed := self.changed_item[later]):
            values = values.copy()
            values[changed[::-1]] = self.overwritten[later, trend][::-1]
        values = values if chosen is None else values[chosen]
        return np.asarray(values - self.event_index[query] / counts.half_life[trend], np.float32)


@kernel
def _count_in_steps(counts: Counts, log: Interactions, batch: Batch, first: int, moments: Moments) -> None:
    done = 0
    for query, due in enumerate(moments.undo_from):
        for change in range(done, due):
            for row in range(ROWS):
                moments.overwritten[change, row] = counts.table[row, moments.changed_item[change]]
        count(counts, log, batch, first + done, first + due, True)
        done = due
        moments.event_index[query], moments.interactions[query] = counts.event_index[0], log.size[0]
        copy, leaders = moments.leaders[query].reshape(-1), counts.leaders.reshape(-1)
        for at in range(len(leaders)):
            copy[at] = leaders[at]


@kernel
def _read(
    table: Array,
    half_life: Array,
    moments: Moments,
    rows: Array,
    start: Array,
    item: Array,
    slots: Array,
    values: Array,
) -> None:
    undone, offset = len(moments.changed_item), np.zeros(len(rows))
    for query in range(len(start) - 2, -1, -1):
        while undone > moments.undo_from[query]:
            undone -= 1
            slots[moments.changed_item[undone]] = undone
        own = range(np.uint64(start[query]), np.uint64(start[query + 1]))
        for place, row in enumerate(rows):
            if row < DECAYED:
                offset[place] = moments.event_index[query] / half_life[row]
            elif FIRST_INDEX <= row <= LAST_INDEX:
                offset[place] = moments.event_index[query]
            for at in own:
                values[place, at] = table[row, np.uint32(item[at])] - offset[place] if item[at] >= 0 else 0
        if undone < len(moments.changed_item):
            for at in own:
                if item[at] != UNKNOWN and slots[item[at]] != UNKNOWN:
                    for place, row in enumerate(rows):
                        values[place, at] = moments.overwritten[slots[item[at]], row] - offset[place]
    for changed in moments.changed_item:
        slots[changed] = UNKNOWN

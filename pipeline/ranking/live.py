"""A context that takes events while other threads answer queries from it, in bounded memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.data.log import Array, EventLog
from pipeline.kernels.arrays import grown
from pipeline.ranking.context import Context
from pipeline.ranking.state.timelines import Events
from pipeline.ranking.statistics.vectors import ItemVectors

# When so many events have come since the fit, half of them are forgotten. A new fit brings them back.
MOST_EVENTS = 2_000_000


class LiveContext:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._taken: list[Array] = []  # the live events' users and columns, with room to spare
        self._count = self._readers = 0
        self._writer, self._gate, self._counting = threading.Lock(), threading.Lock(), threading.Lock()
        self._idle = threading.Condition(self._counting)

    @contextmanager
    def reading(self) -> Iterator[Context]:
        """Give a context that holds still.

        Codes that were looked up in another block may mean nothing to it.
        """
        with self._gate, self._counting:
            self._readers += 1
        try:
            yield self.context
        finally:
            with self._counting:
                self._readers -= 1
                if self._gate.locked():  # Only a writer who holds it can be waiting.
                    self._idle.notify()

    def add(self, log: EventLog) -> int:
        """Take in the rows in the order given, and return how many were new."""
        new, first = 0, 0
        with self._writer:
            while first < len(log):
                room = MOST_EVENTS - self._count
                part = log if len(log) <= room and not first else log.take(slice(first, first + room))
                new, first = new + self._add(part), first + len(part)
                if self._count == MOST_EVENTS:
                    self._forget()
        return new

    def add_items(self, changes: Catalogue, whole: Catalogue | None = None) -> None:
        if (self.context.state.log.catalogue or EMPTY).embedding_model:
            self.context.get(ItemVectors).embed_ahead(changes, whole)
        with self._writer, self._gate, self._idle:
            self._idle.wait_for(lambda: not self._readers)
            self.context.add_items(changes, whole)

    def _add(self, log: EventLog) -> int:
        with self._gate, self._idle:
            self._idle.wait_for(lambda: not self._readers)
            user, events = self.context.state.encode(log)
            is_new = self.context.add(user, events)
        columns = [user, *events] if is_new.all() else [user[is_new], *events.take(is_new)]
        first, self._count = self._count, self._count + len(columns[0])
        if not self._taken or self._count > len(self._taken[0]):
            self._taken = [grown(column, self._count) for column in self._taken or [c[:0] for c in columns]]
        for column, more in zip(self._taken, columns, strict=True):
            column[first : self._count] = more
        return self._count - first

    def _forget(self) -> None:
        """Drop half of the live events.

        The new context is built aside, so queries are answered meanwhile.
        """
        old, context = self.context.state, self.context.restarted()
        context.add_items(old.catalogue, old.catalogue)
        rows = _kept(Events(*self._taken[1:]).weight[:MOST_EVENTS] == 0)
        user, item, *others = (column[rows] for column in self._taken)
        user = context.state.users.encode_rows(old.users.ids, user)
        events = Events(context.state.items.encode_rows(old.items.ids, item), *others)
        context.fit(self.context.kinds)
        context.add(user, events)
        self.context, self._taken, self._count = context, [user, *events], len(user)


def _kept(is_weightless: Array) -> Array:
    """Return half of the rows: the newest of each kind in turn, so that impressions push out no purchase."""
    places = (np.cumsum(kind[::-1])[::-1] for kind in (is_weightless, ~is_weightless))
    from_newest = np.where(is_weightless, *places)
    return np.sort(np.argsort(from_newest, kind="stable")[: len(from_newest) // 2])

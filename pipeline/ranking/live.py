"""A stage that takes events while other threads ask it questions, in bounded memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pipeline.data.catalogue import Catalogue
from pipeline.data.log import EventLog
from pipeline.ranking.stage import FirstStage
from pipeline.ranking.timelines import Events, grown

# When so many events have come since the fit, the older half is forgotten. A new fit brings them back.
MOST_EVENTS = 2_000_000


class LiveStage:
    def __init__(self, stage: FirstStage) -> None:
        self.stage = stage
        self._taken: Events | None = None  # with room to spare
        self._count = self._readers = 0
        self._writer, self._gate, self._idle = threading.Lock(), threading.Lock(), threading.Condition()

    @contextmanager
    def reading(self) -> Iterator[FirstStage]:
        """A stage that holds still. Codes that were looked up in another block may mean nothing to it."""
        with self._gate, self._idle:
            self._readers += 1
        try:
            yield self.stage
        finally:
            with self._idle:
                self._readers -= 1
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

    def add_items(self, changes: Catalogue) -> None:
        with self._writer, self._gate, self._idle:
            self._idle.wait_for(lambda: not self._readers)
            self.stage.add_items(changes)

    def _add(self, log: EventLog) -> int:
        with self._gate, self._idle:
            self._idle.wait_for(lambda: not self._readers)
            events = self.stage.state.encode(log)
            events = events.take(self.stage.add(events))
        count = self._count + len(events.user)
        self._taken = Events(
            *(grown(column, count) for column in self._taken or events.take(np.zeros(0, int)))
        )
        for column, more in zip(self._taken, events, strict=True):
            column[self._count : count] = more
        self._count = count
        return len(events.user)

    def _forget(self) -> None:
        """The new stage is built aside, so questions are answered meanwhile."""
        assert self._taken
        old, stage = self.stage.state, self.stage.restarted()
        stage.add_items(old.catalogue)
        kept = self._taken.take(np.arange(MOST_EVENTS // 2, MOST_EVENTS))
        user, item = (
            stage.state.users.encode_rows(old.users.ids, kept.user),
            stage.state.items.encode_rows(old.items.ids, kept.item),
        )
        kept = kept._replace(user=user, item=item)
        stage.add(kept)
        self.stage, self._taken, self._count = stage, kept, len(user)

"""A context that takes events while other threads answer queries from it, in bounded memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from pipeline.data.array_file import Contents
from pipeline.data.catalogue import EMPTY, Catalogue
from pipeline.data.log import EventLog
from pipeline.models.learned import Arrays
from pipeline.ranking.context import Context
from pipeline.ranking.generation import Generation, Replacement
from pipeline.ranking.statistics.vectors import ItemVectors

# When it holds so many live events, half of them are dropped, and only bar their items from then on.
MOST_EVENTS = 2_000_000
_PASSED_ON_TOGETHER = 2000  # events, to a replacement


class LiveContext:
    """Events are dropped at fixed counts, so what it holds does not depend on batches or on timing.

    The generation without them is built while the last quarter of the events comes, so nobody waits for it.
    """

    def __init__(self, context: Context) -> None:
        self._generation = Generation(context)
        self._successor: Replacement | None = None
        self._adopted: Replacement | None = None
        self._readers, self._is_catching_up = 0, False
        self._writer, self._gate, self._counting = threading.Lock(), threading.Lock(), threading.Lock()
        self._idle = threading.Condition(self._counting)

    @property
    def context(self) -> Context:
        return self._generation.context

    @contextmanager
    def reading(self) -> Iterator[Context]:
        """Give a context that holds still.

        Codes that were looked up in another block may mean nothing to it.
        """
        with self._gate, self._counting:
            self._readers += 1
        try:
            yield self._generation.context
        finally:
            with self._counting:
                self._readers -= 1
                if self._gate.locked():  # Only a writer who holds it can be waiting.
                    self._idle.notify()

    def add(self, log: EventLog, are_stored: bool = False) -> int:
        """Take in the rows in the order given, and return how many were new.

        Rows that `are_stored` come from the event store, which has no repeats, so all count as new.
        """
        new, first = 0, 0
        with self._writer:
            while first < len(log):
                room = MOST_EVENTS - self._generation.count
                part = log if len(log) <= room and not first else log.take(slice(first, first + room))
                new, first = new + self._add(part, are_stored), first + len(part)
                if new or not room:  # A server warms up with a repeat, and a successor would slow its start.
                    self._drop_in_time()
        return new

    @contextmanager
    def catching_up(self) -> Iterator[None]:
        """Count the stored events that come within the block only at its end, if they are still held then.

        Nothing may ask for an answer meanwhile.
        """
        self._is_catching_up = True
        try:
            yield
        finally:
            self._generation.settle()
            self._is_catching_up = False

    def add_items(self, changes: Catalogue, whole: Catalogue | None = None) -> None:
        if (self.context.state.log.catalogue or EMPTY).embedding_model:
            self.context.get(ItemVectors).embed_ahead(changes, whole)
        with self._writer, self._gate, self._idle:
            self._idle.wait_for(lambda: not self._readers)
            self.context.add_items(changes, whole)
            for replacement in filter(None, (self._successor, self._adopted)):
                replacement.follow_items(changes, self.context.state.catalogue)

    def saved(self) -> Contents:
        """Return the arrays of a checkpoint. Queries are answered meanwhile, and events wait for a copy."""
        with self._writer:
            return self._generation.saved()

    def restore(self, arrays: Arrays) -> None:
        """Go on from the checkpoint of a context with the same fit, and keep only the catalogue of this."""
        with self._writer:
            self._replace(self._generation.restored(arrays, self.context.state.catalogue))

    def adopt(self, arrays: Arrays) -> bool:
        """Use a checkpoint's arrays in place of its own, if it has come through that checkpoint.

        No answer changes, and processes that adopt the same file share its memory. Returns whether it did.
        """
        with self._writer:
            old = self._generation
            if self._successor or not old.continues(arrays):
                return False
            build = partial(old.restored, arrays, old.context.state.catalogue)
            adopted = self._adopted = Replacement(old, build, int(arrays["count"]))
        try:
            adopted.result()
            with self._writer:
                if self._successor or self._adopted is not adopted:
                    return False
                adopted.follow_events()
                self._replace(adopted.result())
                return True
        finally:
            self._adopted = None

    def _add(self, log: EventLog, are_stored: bool) -> int:
        generation = self._generation
        with self._gate, self._idle:
            self._idle.wait_for(lambda: not self._readers)
            user, events = generation.context.state.encode(log)
            if not self._is_catching_up:
                is_new = generation.context.add(user, events)
                if not (are_stored or is_new.all()):
                    user, events = user[is_new], events.take(is_new)
        generation.note(user, events, is_settled=not self._is_catching_up)
        return len(user)

    def _drop_in_time(self) -> None:
        """Begin the successor when a quarter of the room is left, and go over to it when none is."""
        old, quarter = self._generation, MOST_EVENTS // 4
        if old.count < (among := MOST_EVENTS - quarter):
            return
        build = partial(old.successor, among, quarter, old.context.state.catalogue)
        if self._is_catching_up and not self._successor:
            if old.count == MOST_EVENTS:
                (new := build()).note_from(old, slice(among, old.count))
                self._replace(new)
            return
        successor = self._successor = self._successor or Replacement(old, build, among)
        if successor.lag >= _PASSED_ON_TOGETHER or old.count == MOST_EVENTS:
            successor.follow_events()
        if old.count == MOST_EVENTS:
            self._replace(successor.result())

    def _replace(self, new: Generation) -> None:
        new.context.state.feedback = self.context.state.feedback
        self._generation, self._successor, self._adopted = new, None, None

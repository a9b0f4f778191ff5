"""Starts a model from its checkpoint, keeps that current, and lets workers share its memory."""

import logging
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress

from filelock import Timeout

from pipeline.data.array_file import map_arrays, read_about, size_of, write_arrays
from pipeline.data.forgotten import Forgotten
from pipeline.data.place import Place
from pipeline.data.posted.connections import StoreError
from pipeline.errors import InputError
from pipeline.home import home
from pipeline.models.learned import Arrays
from pipeline.recommender.recommender import Recommender
from pipeline.serving.feed import PATIENCE_SECONDS, Feed
from pipeline.serving.memory import free_memory
from pipeline.shop.checkpoints import (
    FOLDER,
    checkpoint_folder,
    checkpoint_lock,
    file_name,
    unneeded_checkpoints,
)

# The whole file is written each time, so a running server waits for as many events as replay quickly.
EVENTS_TO_WRITE, _EVENTS_AT_STOP = 50_000, 1000
EVENTS_TO_SHARE = 200_000  # in a process's own memory, from which on it maps a checkpoint in their place
_REST = 20  # times as long as the last writing took
_REST_AFTER_FAILURE_SECONDS = 300
log = logging.getLogger(__name__)


class Checkpoint:
    """One model's checkpoint. It is only a cache, so no fault of it keeps the model from answering."""

    def __init__(
        self, feed: Feed, model: Recommender, created: int, start: Place, forgotten: Forgotten
    ) -> None:
        """The model's version was `created` at that time, and lacks the stored events after `start`."""
        self._feed, self._model, self._start, self._forgotten = feed, model, start, forgotten
        self._name, sizes = feed.store.name, [len(model.log), len(model.log.users), len(model.log.items)]
        # It is named now, as an upgrade may replace the code on disk while this process runs.
        self.path = checkpoint_folder(self._name) / file_name([model.kind, created, sizes, start], forgotten)
        # Positions: where the model's events begin, of the newest checkpoint seen, and of the one in use.
        self._first = self._written = self._mapped = 0
        self._is_log_mapped, self._rests_until = False, 0.0

    def restore(self) -> Place:
        """Give the model its checkpoint if there is a sound one, and return where its events go on."""
        with suppress(StoreError):
            self._first = self._written = self._mapped = self._start.position * self._is_held(self._start)
            if found := self._read():
                arrays, place = found
                self._model.live.restore(arrays)
                self._written = self._mapped = place.position
                self._is_log_mapped = True
                return place
        return self._start

    def keep_current(self, label: str, is_shared: bool) -> None:
        """Write it anew if the model is well ahead of it, and map it if that frees much memory.

        label: the model's in the feed.
        is_shared: whether other workers hold the same model.
        """
        if not (place := self._feed.place_of(label, self._model)):
            return
        # Each worker has built its own timelines from the log, until it maps a checkpoint.
        unmapped_log = len(self._model.log) * (is_shared and not self._is_log_mapped)
        if time.monotonic() >= self._rests_until:
            self.write(label, EVENTS_TO_WRITE, is_needed=unmapped_log >= EVENTS_TO_SHARE)
        if place.position - self._mapped + unmapped_log >= EVENTS_TO_SHARE and (written := self._place()):
            is_worth_it = written.position - self._mapped + unmapped_log >= EVENTS_TO_SHARE
            if is_worth_it and written.position <= place.position:
                self._adopt()

    def write(self, label: str, lead: int, is_needed: bool = False, patience: float = 0) -> None:
        """Write it if the model has a `lead` of so many events, or if it `is_needed` and missing.

        It waits so many seconds for another writer, and then leaves the work to that one.
        """
        place = self._feed.place_of(label, self._model)
        if not place or not (is_needed or place.position - self._written >= lead):
            return
        began = time.monotonic()
        try:
            with suppress(Timeout, StoreError), checkpoint_lock(self._name).acquire(timeout=patience):
                self._written = written.position if (written := self._place()) else self._first
                if (is_needed and not written) or place.position - self._written >= lead:
                    self._write(label)
                    self._rests_until = time.monotonic() + _REST * (time.monotonic() - began)
        except (OSError, InputError) as error:
            log.warning("No checkpoint can be written, so a restart will take longer. %s", error)
            self._rests_until = time.monotonic() + _REST_AFTER_FAILURE_SECONDS

    def _write(self, label: str) -> None:
        # An erasure lists its users before it takes the lock, so it deletes the file or is noticed here.
        if len(self._feed.store.forgotten()) > len(self._forgotten):
            return
        if found := self._feed.saved(label, self._model):
            contents, place = found
            # The event store may be on the same disk, and needs the room more.
            if 2 * size_of(contents) > shutil.disk_usage(folder := home(FOLDER, self._name)).free:
                raise OSError(f"The disk of {folder} is nearly full.")
            write_arrays(self.path, contents, place)
            self._written = place.position

    def _adopt(self) -> None:
        with suppress(StoreError):
            if found := self._read():
                arrays, place = found
                self._mapped, self._is_log_mapped = place.position, True
                if self._model.live.adopt(arrays):
                    free_memory()

    def _is_held(self, place: Place) -> bool:
        """Tell whether the store still has the events up to a place, as it may not after a restore."""
        page = self._feed.store.read(place, 1)
        return page.head.identity == place.identity and not page.starts_over

    def _place(self) -> Place | None:
        """Return how far the file says that it has come."""
        try:
            return Place(*read_about(self.path))
        except (OSError, ValueError):
            return None

    def _read(self) -> tuple[Arrays, Place] | None:
        """Return the file's arrays and place. Delete one that is damaged, or whose events the store lost."""
        try:
            arrays, about = map_arrays(self.path)
            if (place := Place(*about)) == self._start or self._is_held(place):
                return arrays, place
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            log.warning("The checkpoint %s is passed over: %s.", self.path, error)
        with suppress(OSError):
            self.path.unlink()
        return None


def keep_checkpoints(feed: Feed, checkpoints: Mapping[str, Checkpoint], is_shared: bool) -> None:
    """Keep these checkpoints current, which are given by their models' labels, and delete unneeded ones."""
    name, used = feed.store.name, [checkpoint.path for checkpoint in checkpoints.values()]
    with suppress(Timeout, OSError, StoreError):
        if unneeded_checkpoints(name, feed.visitors.forgotten, used):
            with checkpoint_lock(name).acquire(timeout=0):
                forgotten = max(feed.store.forgotten(), feed.visitors.forgotten, key=len)
                for path in unneeded_checkpoints(name, forgotten, used):
                    path.unlink()
    for label, checkpoint in checkpoints.items():
        checkpoint.keep_current(label, is_shared)


def write_last_checkpoints(checkpoints: Mapping[str, Checkpoint]) -> None:
    """Write those that are behind, as a server stops."""
    for label, checkpoint in checkpoints.items():
        checkpoint.write(label, _EVENTS_AT_STOP, patience=PATIENCE_SECONDS)

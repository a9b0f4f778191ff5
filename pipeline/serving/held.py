"""Holds a server's models in memory, swaps them, and rids them of forgotten users."""

import threading
import time
import weakref
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from pipeline.data.place import Place
from pipeline.data.posted.connections import StoreError
from pipeline.online.experiment import BASELINE, CHALLENGER, CHAMPION, Experiment
from pipeline.recommender.removal import NothingLeft
from pipeline.serving.checkpoints import Checkpoint
from pipeline.serving.feed import Feed
from pipeline.serving.memory import free_memory
from pipeline.serving.warming import warm
from pipeline.shop.following import Following
from pipeline.tracking.pyfunc import Packaged

PREVIEW = "preview"  # a version that is held only for a person to look at
# An erasure rewrites the stored versions, and loading those costs less than rebuilding each in every worker.
_REWRITING_SECONDS = 300


@dataclass(frozen=True)
class Loaded:
    title: str
    version: int
    packaged: Packaged
    shop: Following
    created: int  # Numbers start again when a registered model is deleted, so one alone names no version.
    posted: Place | None = None  # where its events in the store begin
    forgotten: int = 0  # the length of the list of forgotten users that it is rid of
    experiment: Experiment | None = None  # in which it is the challenger
    checkpoint: Checkpoint | None = None  # once it is held
    # The length of the list that its live events are rid of. A restored event store may have a shorter one.
    forgotten_live: int = 0


class Slot(NamedTuple):
    kind: str
    arm: str

    @property
    def label(self) -> str:
        """Its name in the feed and among the problems."""
        return self.kind if self.arm == CHAMPION else f"{self.kind} {self.arm}"


class Held:
    """The models in memory. A request keeps the `Loaded` that it took, so a swap cannot affect it."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self.by_arm: dict[str, dict[str, Loaded]] = {
            arm: {} for arm in (CHAMPION, CHALLENGER, BASELINE, PREVIEW)
        }
        self._unused: list[str] = []  # the kinds of replaced models that no request holds any more
        self._current_at = time.monotonic()  # when no model was last seen to have a forgotten user
        self._swapping = threading.RLock()

    def get(self, slot: Slot) -> Loaded | None:
        return self.by_arm[slot.arm].get(slot.kind)

    def all(self) -> list[tuple[Slot, Loaded]]:
        return [
            (Slot(kind, arm), loaded)
            for arm, by_kind in self.by_arm.items()
            for kind, loaded in by_kind.copy().items()
        ]

    def checkpoints(self) -> dict[str, Checkpoint]:
        """Return the checkpoints of the models that answer, by their labels."""
        answering = ((slot, loaded) for slot, loaded in self.all() if slot.arm != PREVIEW)
        return {slot.label: loaded.checkpoint for slot, loaded in answering if loaded.checkpoint}

    def swap_in(self, slot: Slot, loaded: Loaded, is_answering: bool = False) -> None:
        """Answer from this model, once it is rid of forgotten users and has taken the stored events.

        A model that `is_answering` has taken events already, so a copy of it starts again from its fit.
        """
        with self._swapping:
            self.follow_forgotten()
            forgotten, model = self._feed.visitors.forgotten, loaded.packaged.model
            shop = loaded.shop
            if (users := forgotten.known_to(model.log)) or is_answering:
                shop = shop.without_users(users)
                model = shop.model
            checkpoint = Checkpoint(self._feed, model, loaded.created, loaded.posted or Place(), forgotten)
            start = checkpoint.restore()
            loaded = replace(
                loaded,
                packaged=Packaged(model),
                shop=shop,
                forgotten=max(loaded.forgotten, len(forgotten)),
                checkpoint=checkpoint,
                forgotten_live=len(forgotten),
            )
            weakref.finalize(loaded.packaged, self._unused.append, slot.kind)
            warm(loaded.packaged)
            swap = partial(self.by_arm[slot.arm].update, {slot.kind: loaded})
            self._feed.join(slot.label, model, start, forgotten, shop, swap)

    def drop(self, slot: Slot) -> None:
        if self.get(slot):
            with self._swapping:
                if self.by_arm[slot.arm].pop(slot.kind, None):
                    self._feed.leave(slot.label)

    def follow_forgotten(self) -> None:
        """Make every model answer for forgotten users as for newcomers. This waits for no swap."""
        with suppress(StoreError):
            if self._feed.visitors.follow_forgotten(self._feed.store):
                self._feed.hits.clear()

    def drop_forgotten(self) -> None:
        """Rebuild the models that still hold forgotten users, without waiting for MLflow or the erasure."""
        self.follow_forgotten()
        with suppress(StoreError), self._swapping:
            for slot, loaded in self._with_forgotten():
                try:
                    self.swap_in(slot, loaded, is_answering=True)
                except NothingLeft:
                    self.drop(slot)

    def drop_overdue(self) -> None:
        """Call `drop_forgotten` if the rewritten versions have been long in coming."""
        if not self._with_forgotten():
            self._current_at = time.monotonic()
        elif time.monotonic() - self._current_at > _REWRITING_SECONDS:
            self._current_at = time.monotonic()
            self.drop_forgotten()

    def free_unused(self) -> None:
        """Free the memory of replaced models."""
        if self._unused:
            self._unused.clear()
            free_memory()

    def _with_forgotten(self) -> list[tuple[Slot, Loaded]]:
        size = len(self._feed.visitors.forgotten)
        return [(slot, loaded) for slot, loaded in self.all() if loaded.forgotten_live < size]

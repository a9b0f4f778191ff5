"""Keeps each model's champion in memory, and follows the alias."""

import logging
import threading
import time
from dataclasses import dataclass

import pandas as pd

from pipeline.config.recipes import MODELS
from pipeline.data.secrets import scrub
from pipeline.tracking import location
from pipeline.tracking.pyfunc import Packaged
from pipeline.tracking.registry import Registered

_POLL_SECONDS = 1.0
_RETRY_SECONDS = 15.0
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loaded:
    title: str
    version: int
    packaged: Packaged


class Champions:
    """A request takes a `Loaded` once and keeps it, so a swap never shows it half a model."""

    def __init__(self, name: str, threads: int | None = None) -> None:
        self.name, self._threads = name, threads
        self.loaded: dict[str, Loaded] = {}
        self.problems: dict[str, str] = {}
        self._failed: dict[str, tuple[int, float]] = {}
        self._stop = threading.Event()

    def refresh(self) -> None:
        for model in MODELS:
            try:
                self._follow(Registered(self.name, model))
            except Exception as error:
                # Whatever went wrong, the model in memory still answers.
                problem = scrub(str(error), location.tracking_uri())[:500]
                if model not in self.problems:
                    log.warning("Cannot follow the champion of %s: %s", model, problem)
                self.problems[model] = problem

    def start(self) -> None:
        def poll() -> None:
            while not self._stop.wait(_POLL_SECONDS):
                self.refresh()

        threading.Thread(target=poll, daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def _follow(self, registered: Registered) -> None:
        model, number = registered.model, registered.champion_number()
        current = self.loaded.get(model)
        if number is not None and (current is None or current.version != number):
            failed, when = self._failed.get(model, (None, 0.0))
            if failed == number and time.monotonic() - when < _RETRY_SECONDS:
                return
            self._failed[model] = (number, time.monotonic())
            packaged = registered.load(registered.find(str(number)))
            packaged.model.threads = self._threads
            _warm(packaged)
            self.loaded[model] = Loaded(registered.title, number, packaged)
            del self._failed[model]
            log.info("Answering from %s version %d.", registered.title, number)
        self.problems.pop(model, None)


def _warm(packaged: Packaged) -> None:
    """Load the kernels and build the indexes before the swap, so that no request waits for them."""
    model = packaged.model
    event = model.log.take(slice(-1, None))
    user, item = event.users.ids[0], event.items.ids[0]
    model.recommend([user], explain=True)
    model.recommend([user], events=event)
    model.similar_items([item])
    if model.log.rating is not None:
        model.predict(pd.DataFrame({"user": [user], "item": [item]}))

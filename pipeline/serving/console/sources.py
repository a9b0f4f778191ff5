"""Lets a page answer while one of its sources is down or slow."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from pipeline.data.clock import now

# MLflow's client retries a server that is down for minutes.
PATIENCE_SECONDS = 15
# A reading that takes more CPU time than this is kept for a multiple of that time.
_CHEAP_SECONDS, _KEPT_TIMES = 1, 20
Value = TypeVar("Value")
log = logging.getLogger(__name__)


class Reading(NamedTuple, Generic[Value]):
    value: Value
    time: int  # the microsecond at which it began


class SharedSource(Generic[Value]):
    """Reads on one thread for all visits, so that reloading a page cannot starve the site's requests."""

    def __init__(self, read: Callable[[], Value]) -> None:
        self._read, self._starting = read, threading.Lock()
        self._reader: threading.Thread | None = None
        self._last: Reading[Value] | None = None
        self._kept_until = 0.0

    def reading(self, seconds: float = PATIENCE_SECONDS) -> Reading[Value] | None:
        """Return the newest reading that there is within so many seconds, or None if the last one failed."""
        with self._starting:
            if not self._reader or not (self._reader.is_alive() or time.monotonic() < self._kept_until):
                self._reader = threading.Thread(target=self._renew, daemon=True)
                self._reader.start()
            reader = self._reader
        reader.join(seconds)
        return self._last

    def _renew(self) -> None:
        began, cpu = now(), time.thread_time()
        try:
            self._last = Reading(self._read(), began)
        except Exception as error:  # Its text may hold an address with a password.
            log.warning("A part of the console cannot be shown, because of %s.", type(error).__name__)
            self._last = None
        if (cost := time.thread_time() - cpu) > _CHEAP_SECONDS:
            self._kept_until = time.monotonic() + _KEPT_TIMES * cost


def unless_failing(read: Callable[[], Value]) -> Value | None:
    """Return what is read, or None if that fails or takes too long."""
    reading = SharedSource(read).reading()
    return reading.value if reading else None

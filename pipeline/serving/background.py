"""Repeats a server's background steps."""

import logging
import threading
from collections.abc import Callable

log = logging.getLogger(__name__)


class Background:
    """Each step has a thread of its own, as any of them may hang."""

    def __init__(self) -> None:
        self._stop = threading.Event()

    def repeat(self, step: Callable[[], None], seconds: float) -> None:
        """Run `step` every so many seconds, until `stop` is called."""

        def loop() -> None:
            while not self._stop.wait(seconds):
                try:
                    step()
                except Exception:
                    log.exception("A background step failed, and will be tried again.")

        threading.Thread(target=loop, daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

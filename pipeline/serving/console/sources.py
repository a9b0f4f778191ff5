"""Lets a page answer while one of its sources is down."""

import logging
import threading
from collections.abc import Callable
from typing import TypeVar

# MLflow's client retries a server that is down for minutes.
MLFLOW_SECONDS = 15
Value = TypeVar("Value")
log = logging.getLogger(__name__)


def unless_failing(read: Callable[[], Value], seconds: float | None = None) -> Value | None:
    """Return what is read, or None if that fails or takes more than so many `seconds`."""
    found: list[Value] = []

    def attempt() -> None:
        try:
            found.append(read())
        except Exception as error:  # Its text may hold an address with a password.
            log.warning("A part of the console cannot be shown, because of %s.", type(error).__name__)

    reader = threading.Thread(target=attempt, daemon=True)
    reader.start()
    reader.join(seconds)
    return found[0] if found else None

"""The lock under which one name's versions are added and its aliases move."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from mlflow.exceptions import MlflowException

from pipeline.home import local_lock
from pipeline.tracking import location
from pipeline.tracking.client import client

_BEAT_SECONDS = 3.0
_SILENT_BEATS = 10


def name_lock(name: str) -> AbstractContextManager[object]:
    return local_lock(f"name-{name}") if location.is_in_home() else registry_lock(name)


@contextmanager
def registry_lock(name: str, beat_seconds: float = _BEAT_SECONDS) -> Iterator[None]:
    """Machines share only MLflow, where just one of them can create a registered model of a given name."""
    title = f"{name}-lock"
    taken_over = _acquire(title, beat_seconds)
    done = threading.Event()

    def beat() -> None:
        while not done.wait(beat_seconds):
            with suppress(MlflowException):
                client().set_registered_model_tag(title, "beat", uuid.uuid4().hex)

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        for leftover in (title, *taken_over):
            client().delete_registered_model(leftover)


def _acquire(title: str, beat_seconds: float) -> list[str]:
    """Wait for the lock. Returns the names that dead holders' locks were moved to."""
    taken_over: list[str] = []
    last_beat, since = None, time.monotonic()
    while True:
        try:
            client().create_registered_model(title, {"beat": uuid.uuid4().hex}, "A lock held by temporec.")
            return taken_over
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        with suppress(MlflowException):
            beat = client().get_registered_model(title).tags.get("beat")
            if beat != last_beat:
                last_beat, since = beat, time.monotonic()
            elif time.monotonic() - since > _SILENT_BEATS * beat_seconds:
                # Of two waiters that saw this holder die, only one can take this name.
                client().rename_registered_model(title, f"{title}-{beat}")
                taken_over.append(f"{title}-{beat}")
        time.sleep(beat_seconds / 10)

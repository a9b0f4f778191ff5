"""The lock under which one name's versions are added and its aliases move."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from pipeline.home import local_lock
from pipeline.tracking import location
from pipeline.tracking.client import client

_BEAT_SECONDS = 3.0
_SILENT_BEATS = 10
# MLflow looks up the model that was in the way, and reports it as missing if its holder has just let go.
_WAS_HELD = ("RESOURCE_ALREADY_EXISTS", "RESOURCE_DOES_NOT_EXIST")


def name_lock(name: str) -> AbstractContextManager[object]:
    return local_lock(f"name-{name}") if location.is_in_home() else registry_lock(name)


@contextmanager
def registry_lock(name: str, beat_seconds: float = _BEAT_SECONDS) -> Iterator[None]:
    """Machines share only MLflow, where just one of them can create a registered model of a given name."""
    from mlflow.exceptions import MlflowException

    title, holder = f"{name}-lock", uuid.uuid4().hex
    _acquire(title, holder, beat_seconds)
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
        # The work is done either way, and a lock that stays behind is taken over.
        with suppress(MlflowException):
            if client().get_registered_model(title).tags.get("holder") == holder:
                client().delete_registered_model(title)


def _acquire(title: str, holder: str, beat_seconds: float) -> None:
    from mlflow.exceptions import MlflowException

    last_beat, since = None, time.monotonic()
    while True:
        try:
            client().create_registered_model(
                title, {"holder": holder, "beat": holder}, "A lock held by temporec."
            )
            return
        except MlflowException as error:
            if error.error_code not in _WAS_HELD:
                raise
        with suppress(MlflowException):
            beat = client().get_registered_model(title).tags.get("beat")
            if beat != last_beat:
                last_beat, since = beat, time.monotonic()
            elif time.monotonic() - since > _SILENT_BEATS * beat_seconds:
                # The name stays taken, so a slower waiter that saw this holder die cannot move a live lock.
                client().rename_registered_model(title, f"{title}-{beat}")
        time.sleep(beat_seconds / 10)

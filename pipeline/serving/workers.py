"""Runs the service in this process, or in several that share its port."""

import gc
import json
import logging
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from functools import partial
from typing import Any, NamedTuple

import uvicorn
from starlette.types import ASGIApp

from pipeline.config.settings import Settings
from pipeline.serving.access import Secrets
from pipeline.serving.environment import METRICS_VARIABLE, SERVICE_VARIABLE

_GRACE_SECONDS = 10
# How long a request may wait for a background thread to let go of the interpreter. Python's own is 5 ms.
_SWITCH_SECONDS = 0.0002
log = logging.getLogger(__package__)


class Service(NamedTuple):
    name: str
    threads: int
    rules: dict[str, Any]  # those that --set names
    settings: dict[str, Any]  # those that the routes read, as JSON
    is_console_only: bool


def serve(service: Service, host: str, port: int, workers: int) -> None:
    """Serve until a signal comes, and then give open requests a while to end. Dead workers are replaced."""
    run = partial(
        uvicorn.run,
        host=host,
        port=port,
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    if workers == 1:
        os.environ.pop(METRICS_VARIABLE, None)
        run(_app(service, is_alone=True))
        return
    with tempfile.TemporaryDirectory(prefix="temporec-metrics-") as folder:
        os.environ.update({METRICS_VARIABLE: folder, SERVICE_VARIABLE: json.dumps(service)})
        run(f"{__name__}:worker", factory=True, workers=workers, timeout_worker_healthcheck=60)


def worker() -> ASGIApp:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    return _app(Service(*json.loads(os.environ[SERVICE_VARIABLE])), is_alone=False)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    shutil.rmtree(os.environ[METRICS_VARIABLE], ignore_errors=True)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    os._exit(1)


def _app(service: Service, is_alone: bool) -> ASGIApp:
    from pipeline.kernels.threads import serial_blas
    from pipeline.serving.app import create_app, create_console_app
    from pipeline.serving.champions import Champions

    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    # Writing over a mapped file kills its readers, and a lone process has nobody to replace it.
    champions = Champions(service.name, service.threads, mapped=not is_alone, rules=service.rules)
    champions.refresh()
    if not champions.loaded:
        log.info("%r has no champion yet. Events are taken, and requests for answers get 503.", service.name)
    create = create_console_app if service.is_console_only else create_app
    app = create(champions, Secrets.from_environment(), Settings.parse(service.settings))
    champions.start()
    # A full collection would walk every object of the libraries, while a request waits.
    gc.collect()
    gc.freeze()
    sys.setswitchinterval(_SWITCH_SECONDS)
    serial_blas.hold()  # Or every request would set the limit and lift it again.
    return app

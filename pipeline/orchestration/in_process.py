"""Runs a DAG inside this process, on an Airflow database that lasts as long as the process."""

import asyncio
import atexit
import os
import secrets
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TextIO

from pipeline.config.project import Layer
from pipeline.errors import FitError, InputError, RunError
from pipeline.home import home
from pipeline.orchestration import watching
from pipeline.orchestration.environment import airflow_environment
from pipeline.shipped import shipped
from pipeline.steps import progress


class _Failed(BaseException):
    """Breaks out of `dag.test()`, which would log an ordinary `Exception` and go on."""


def run_dag(dag_id: str, changes: Layer) -> dict[str, Any]:
    """Run a DAG, and return each task's result by its id. A failed run raises what made it fail."""
    log = home("logs") / f"{dag_id}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.getpid()}.log"
    with _output_to(log) as terminal:
        print(f"Running the {dag_id} DAG. Airflow's log: {log}", file=terminal, flush=True)
        watcher = watching.current = watching.Watcher(terminal)
        progress.terminal = terminal
        signal.signal(signal.SIGINT, watcher.abort)
        try:
            _start_airflow()
            state = _load(dag_id).test(logical_date=None, run_conf=changes).state
        except _Failed:
            state = "failed"
        finally:
            watching.current = progress.terminal = None
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if state == "success":
        return watcher.results
    for step, error in watcher.failures.items():
        if isinstance(error, InputError):
            raise error
        cause = error if isinstance(error, FitError | RunError) else f"{type(error).__name__}: {error}"
        raise RunError(f"The step {step} failed. {cause}\nAirflow's log: {log}")
    raise RunError(f"The {dag_id} DAG failed. Airflow's log: {log}")


@cache
def _start_airflow() -> None:
    """Start Airflow on a new database.

    In a shared one, `dag.test()` would delete earlier runs, and a scheduler would take its tasks.
    """
    folder = Path(tempfile.mkdtemp(prefix="temporec-airflow-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    settings = {"core.parallelism": 1, "api_auth.jwt_secret": secrets.token_hex(32)}
    environment = airflow_environment(folder, settings)
    os.environ.clear()
    os.environ.update(environment)

    from airflow import settings as airflow
    from airflow.utils.db import initdb
    from sqlalchemy import event

    initdb()
    # Nothing in it has to outlive a crash, so no commit waits for the disk.
    engine = airflow.get_engine()
    event.listen(engine, "connect", lambda database, _: database.execute("PRAGMA synchronous = OFF"))
    engine.dispose()
    # At exit Airflow closes its asynchronous connections outside an event loop, which prints a traceback.
    # Exit functions run in reverse order, so this one closes them first.
    atexit.register(_close_async_connections)


def _close_async_connections() -> None:
    from airflow.settings import async_engine

    assert async_engine is not None
    asyncio.run(async_engine.dispose())


def _load(dag_id: str) -> Any:
    from airflow.dag_processing.dagbag import DagBag

    bag = DagBag(shipped("dags"))
    if dag_id not in bag.dags:
        raise RunError(f"The {dag_id} DAG did not load: {bag.import_errors}")
    dag: Any = bag.dags[dag_id]
    for task in dag.tasks:
        task.on_failure_callback = [*task.on_failure_callback, _stop]
        task.operator_extra_links = ()  # No UI shows them, and each costs two requests.
    return dag


def _stop(context: Any) -> None:
    """End the run at its first failure. `dag.test()` would take a second for each later step."""
    for task in context["dag"].teardowns:
        if task.task_id != context["task"].task_id:
            with suppress(Exception):  # The terminal shows it, and the first failure is the cause.
                task.run_step(context)
    raise _Failed


@contextmanager
def _output_to(log: Path) -> Iterator[TextIO]:
    """Send all that the process prints to a file, and yield the real standard error."""
    streams = (sys.stdout, sys.stderr)
    for stream in streams:
        stream.flush()
    kept = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with log.open("a") as file, os.fdopen(os.dup(2), "w", errors="replace") as terminal:
        for descriptor in kept:
            os.dup2(file.fileno(), descriptor)
        try:
            yield terminal
        finally:
            try:
                for stream in streams:
                    stream.flush()
            finally:
                sys.stdout, sys.stderr = streams
                for descriptor, original in kept.items():
                    os.dup2(original, descriptor)
                    os.close(original)

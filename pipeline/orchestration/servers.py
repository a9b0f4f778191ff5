"""Starts servers as child processes, watches them, and stops them."""

import http.client
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from types import TracebackType
from typing import Self

from pipeline.errors import RunError

_START_SECONDS = 300
IsReady = Callable[[bytes], bool]  # of an answer's body


class Servers:
    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.stop(*self._running)

    def log_of(self, label: str) -> Path:
        return self._logs / f"{label}.log"

    def pid_of(self, label: str) -> int:
        return self._running[label].pid

    def start(self, label: str, command: list[str], env: Mapping[str, str], cwd: Path | None = None) -> None:
        supervised = [sys.executable, "-P", "-m", "pipeline.orchestration.supervisor", *command]
        with self.log_of(label).open("ab") as log:
            # In a session of its own, so that Ctrl-C reaches only the parent, which stops each in turn.
            self._running[label] = subprocess.Popen(
                supervised,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=env,
                cwd=cwd,
                start_new_session=True,
            )

    def stop(self, *labels: str) -> None:
        stopping = [self._running.pop(label) for label in labels]
        for process in stopping:
            if process.stdin:
                process.stdin.close()
        for process in stopping:
            process.wait()

    def check(self) -> None:
        for label, process in self._running.items():
            if process.poll() is not None:
                raise RunError(f"{label} stopped. Its log: {self.log_of(label)}")

    def wait_for(self, label: str, port: int, path: str, is_ready: IsReady | None = None) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not answers(port, path, is_ready):
            self.check()
            if time.monotonic() > deadline:
                raise RunError(f"{label} did not answer in {_START_SECONDS} s. Its log: {self.log_of(label)}")
            time.sleep(0.3)


def answers(port: int, path: str, is_ready: IsReady | None = None) -> bool:
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status == 200 and (is_ready is None or is_ready(response.read()))
    except (OSError, http.client.HTTPException):
        return False


def module(name: str, *arguments: object) -> list[str]:
    """Return the command that runs a module. With -P, no file in the user's folder can shadow a library."""
    return [sys.executable, "-P", "-m", name, *map(str, arguments)]

"""Lets a DAG that runs inside this process be followed from the terminal."""

import atexit
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TextIO

from pipeline.errors import InputError, NothingToDo, RunError


@dataclass
class Watcher:
    terminal: TextIO
    results: dict[str, Any] = field(default_factory=dict)
    failures: dict[str, Exception] = field(default_factory=dict)
    started: float = field(default_factory=time.monotonic)
    _skips: set[str] = field(default_factory=set)

    @contextmanager
    def following(self, step: str) -> Iterator[None]:
        minutes, seconds = divmod(int(time.monotonic() - self.started), 60)
        self._show(f"[{minutes}:{seconds:02}] {step}")
        self.failures.pop(step, None)
        try:
            yield
        except NothingToDo as reason:
            if str(reason) not in self._skips:
                self._show(f"    Skipped. {reason}")
            self._skips.add(str(reason))
            raise
        except Exception as error:
            self.failures[step] = error
            if isinstance(error, RunError):
                self._show(f"    Failed: {error}")
            elif not isinstance(error, InputError):
                self._show(f"    Failed: {type(error).__name__}: {error}")
            raise

    def abort(self, *_: object) -> None:
        """End the process now. Airflow would take an exception for a task's failure, and retry."""
        with suppress(OSError):  # Not by print, which the signal may have interrupted.
            os.write(self.terminal.fileno(), b"temporec: interrupted. Run it again to finish.\n")
        atexit._run_exitfuncs()
        os._exit(130)

    def _show(self, line: str) -> None:
        print(line, file=self.terminal, flush=True)


current: Watcher | None = None

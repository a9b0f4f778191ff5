"""Compiled kernels, and the one thread budget that they share with BLAS.

Kernels release the GIL and run on plain Python threads, each with single-threaded BLAS. Numba's own
threading layer is never started, so forking and concurrent callers are safe. For a result that is the
same at any thread count, cut work into jobs by the data alone and give each job its own random stream.
"""

import os
import stat
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import numba
from numba.extending import register_jitable
from threadpoolctl import ThreadpoolController

from pipeline.errors import InputError
from pipeline.kernels.sources import digest_of_imports

Job = TypeVar("Job")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

# Enough for sums to vectorise, while infinities and NaN keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
_OPTIONS: dict[str, Any] = {"fastmath": _FAST_MATH, "error_model": "numpy", "no_cfunc_wrapper": True}
_MOST_HELPERS = 256

# Once this event is set, nobody waits for the result any more.
abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


class Abandoned(Exception):
    pass


def kernel(function: Function, **options: Any) -> Function:
    """Compile on first call, without the GIL, and cache on disk."""
    # Numba notices a change to a kernel's own file only, but compiles in constants and kernels from others.
    if function.__module__.startswith("pipeline."):
        function.__qualname__ += f"_{digest_of_imports(function.__code__.co_filename)}"
    compiler = numba.njit(nogil=True, cache=True, **_OPTIONS, **options)
    try:
        return cast(Function, compiler(function))
    except RuntimeError:  # Neither the install nor the user's cache folder can be written.
        numba.config.CACHE_DIR = _private_folder()  # type: ignore[attr-defined]
        return cast(Function, compiler(function))


def subroutine(function: Function, **options: Any) -> Function:
    """Compile a function only as part of the kernels that call it, which halves the time to compile it."""
    return register_jitable(no_cpython_wrapper=True, **_OPTIONS, **options)(function)


def inlined(function: Function) -> Function:
    """Make a subroutine for an inner loop. It must allocate nothing, as it does not count references."""
    return subroutine(function, forceinline=True, _nrt=False)


def _private_folder() -> str:
    folder = Path(tempfile.gettempdir(), f"temporec-kernels-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    # The cache holds code, so nobody else may be able to write to it.
    if found.st_uid == os.getuid() and found.st_mode == stat.S_IFDIR | 0o700:
        return str(folder)
    return tempfile.mkdtemp(prefix="temporec-kernels-")


def thread_count(threads: int | None) -> int:
    """Return `threads`, or the cores that this process may use."""
    if threads is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if threads < 1:
        raise InputError(f"threads must be 1 or more, not {threads}. Leave it out to use every core.")
    return threads


def run_jobs(function: Callable[[Job], Result], jobs: Iterable[Job], threads: int | None) -> list[Result]:
    """Return `function` of each job, in order, using at most `threads` threads.

    No further job starts once `abandoned` is set.
    """
    waiting, stop = deque(enumerate(jobs)), abandoned.get()
    if len(waiting) == 1 and not stop:  # as for a single list
        with serial_blas():
            return [function(waiting[0][1])]
    results: list[Any] = [None] * len(waiting)

    def work() -> None:
        try:
            while True:
                try:
                    at, job = waiting.popleft()
                except IndexError:
                    return
                if stop and stop.is_set():
                    raise Abandoned
                results[at] = function(job)
        finally:
            waiting.clear()

    # The caller works too, so jobs that run jobs of their own never wait for a thread.
    with serial_blas():
        more = min(thread_count(threads), len(results)) - 1 if len(results) > 1 else 0
        helpers = [_helpers().submit(work) for _ in range(more)]
        try:
            work()
        finally:
            started = [helper for helper in helpers if not helper.cancel()]
            errors = [helper.exception() for helper in started]
    if error := next(filter(None, errors), None):
        raise error
    return results


@cache
def _helpers() -> ThreadPoolExecutor:
    """Return the pool of threads. It is reused, as many jobs take hardly longer than starting a thread."""
    return ThreadPoolExecutor(_MOST_HELPERS, "jobs")


os.register_at_fork(after_in_child=_helpers.cache_clear)


def blocks(count: int, size: int) -> list[slice]:
    """Cut the range from 0 to `count` into slices of `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  SciPy brings a BLAS of its own, which must be loaded to be found.

    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """Holds BLAS to one thread. The limit is process-wide: the first caller sets it, the last lifts it."""

    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.callers = 0

    def hold(self) -> None:
        with self.lock:
            if not self.callers:
                self.limit = _blas().limit(limits=1)
            self.callers += 1

    def __call__(self) -> Self:
        return self

    def __enter__(self) -> None:
        self.hold()

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.callers -= 1
            if not self.callers:
                self.limit.restore_original_limits()


serial_blas = _SerialBlas()

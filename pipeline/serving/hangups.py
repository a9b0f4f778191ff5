"""Stops the work for a client that has hung up."""

import asyncio
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from pipeline.kernels.threads import Abandoned, abandoned

Result = TypeVar("Result")
CLIENT_CLOSED = 499  # Only the metrics see it.
_receive: ContextVar[Receive] = ContextVar("receive")


class Hangups:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        _receive.set(receive)
        try:
            await self._app(scope, receive, send)
        except Abandoned:
            await Response(status_code=CLIENT_CLOSED)(scope, receive, send)


async def while_wanted(work: Callable[[], Result]) -> Result:
    """On a thread, for a request whose body has been read. After a hang-up it starts no further block."""
    gone = threading.Event()

    async def watch() -> None:
        while (await _receive.get()())["type"] != "http.disconnect":
            pass
        gone.set()

    token, watching = abandoned.set(gone), asyncio.create_task(watch())
    try:
        return await run_in_threadpool(work)
    finally:
        gone.set()  # The server may have cancelled the request in order to stop.
        watching.cancel()
        abandoned.reset(token)

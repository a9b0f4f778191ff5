"""Adds the console to a server. It is loaded at the first visit, so it costs other requests nothing."""

from functools import cached_property

from fastapi import FastAPI
from starlette.concurrency import run_in_threadpool
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from pipeline.serving.access import Secrets
from pipeline.serving.service import Service

HOME = "/console"


def is_in_console(path: str) -> bool:
    return path == HOME or path.startswith(f"{HOME}/")


def add_console(app: FastAPI, service: Service, secrets: Secrets) -> None:
    console = _LazyConsole(service, secrets)
    app.router.routes += [Route(HOME, console), Route(f"{HOME}/{{rest:path}}", console)]


class _LazyConsole:
    def __init__(self, service: Service, secrets: Secrets) -> None:
        self._service, self._secrets = service, secrets

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = await run_in_threadpool(lambda: self._app)
        await app(scope, receive, send)

    @cached_property
    def _app(self) -> ASGIApp:
        from pipeline.serving.console.app import create_console

        return create_console(self._service, self._secrets)

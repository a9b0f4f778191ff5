"""Puts the HTTP service together."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline

from pipeline.config.advice import as_settings
from pipeline.config.browser import BrowserSettings
from pipeline.config.settings import Settings
from pipeline.data.posted.connections import StoreError
from pipeline.errors import InputError
from pipeline.serving.access import Access, Secrets
from pipeline.serving.champions import Champions
from pipeline.serving.console.route import HOME, add_console
from pipeline.serving.direct_route import DirectRoute
from pipeline.serving.guard import DOCS_FILES, Guard
from pipeline.serving.hangups import Hangups
from pipeline.serving.metrics import Metered
from pipeline.serving.openapi import ERRORS, show_known_ids
from pipeline.serving.routes.answers import add_answers
from pipeline.serving.routes.operations import add_operations
from pipeline.serving.routes.pages import add_pages
from pipeline.serving.routes.posts import add_posts
from pipeline.serving.routes.segment import add_segment
from pipeline.serving.routes.users import add_users
from pipeline.serving.service import Service


def create_app(
    champions: Champions, secrets: Secrets | None = None, settings: Settings | None = None
) -> FastAPI:
    secrets, settings = secrets or Secrets(), settings or Settings.parse({})
    access = Access(secrets, settings.browser)
    # Its OpenAPI page loads no script from elsewhere. HTTPBearer only gives that page a place for the token.
    app = FastAPIOffline(
        title="temporec",
        version=version("temporec"),
        static_url=DOCS_FILES,
        redoc_url=None,
        responses=ERRORS,
        dependencies=[] if access.is_open else [Depends(HTTPBearer(auto_error=False))],
    )
    app.router.route_class = DirectRoute
    if access.is_open:
        show_known_ids(app, champions)
    service = Service(champions, settings)
    service.keep_records()
    app.router.add_event_handler("shutdown", service.lists.write)
    app.router.add_event_handler("shutdown", champions.write_last_checkpoints)
    app.add_middleware(Hangups)
    app.add_middleware(Guard, access=access, service=service)
    app.add_middleware(Metered, metrics=service.metrics)
    app.add_exception_handler(StoreError, _unavailable)
    app.add_exception_handler(InputError, _bad_request)
    app.add_exception_handler(RequestValidationError, _bad_request)
    add_answers(app, service)
    add_pages(app, service)
    add_posts(app, service)
    add_users(app, service)
    add_segment(app, service, access)
    add_operations(app, service, not access.is_open)
    add_console(app, service, secrets)

    @app.get("/", include_in_schema=False)
    async def index() -> Response:
        return RedirectResponse("docs")

    return app


def create_console_app(champions: Champions, secrets: Secrets, settings: Settings) -> FastAPI:
    """Return a server with no route but the console's. Served lists and their counts are left to others."""
    app, service = FastAPI(openapi_url=None), Service(champions, settings)
    app.add_middleware(Guard, access=Access(Secrets(secrets.token), BrowserSettings()), service=service)
    add_console(app, service, secrets)
    app.add_route("/", lambda request: RedirectResponse(HOME))
    return app


def _unavailable(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": f"{error} Send the batch again later."}, 503, {"Retry-After": "1"})


def _bad_request(request: Request, error: Exception) -> Response:
    detail = as_settings(str(error))
    if isinstance(error, RequestValidationError):
        detail = "; ".join(map(_cause, error.errors()[:5]))
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, 422)


def _cause(problem: Mapping[str, Any]) -> str:
    if isinstance(problem["input"], bytes):  # FastAPI parses only a body that is declared to be JSON.
        return "Send JSON, with the header `Content-Type: application/json`."
    if problem["type"] == "json_invalid":
        return f"The body must be JSON. At character {problem['loc'][-1]}: {problem['ctx']['error']}."
    return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"

"""What every request passes first: who may ask, and how much they may send."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pipeline.serving.access import Access, Caller, is_loopback, unauthorised
from pipeline.serving.console.route import is_in_console
from pipeline.serving.public import OPTIONS, PageRights
from pipeline.serving.public_calls import answer_page
from pipeline.serving.routes import segment
from pipeline.serving.schemas import MAX_BODY_BYTES
from pipeline.serving.service import Service

# These hold no user's data, and a browser or a health check sends no token.
_OPEN_PATHS = ("/", "/health", "/docs", "/openapi.json")
DOCS_FILES = "/docs-files"
# Segment's routes check their own key and size, because the key may be in the body.
_PAGE_PATHS = {path for _, path in OPTIONS} | segment.PATHS.keys()
_PREFLIGHT_SECONDS = 7200  # the longest that Chromium remembers one
_TOO_LARGE = f"The body is over the limit of {MAX_BODY_BYTES:,} bytes. Send smaller batches."


def _is_form_from_a_program(headers: Headers) -> bool:
    """Whether the body has the type that `curl -d` declares by default, and does not come from a browser.

    Any web page can make a browser post a form to this machine, but the browser then always sends `Origin`.
    """
    is_form = headers.get("content-type", "").startswith("application/x-www-form-urlencoded")
    return is_form and "origin" not in headers and "sec-fetch-site" not in headers


class Guard:
    def __init__(self, app: ASGIApp, access: Access, service: Service) -> None:
        self._app, self._access, self._service = app, access, service
        self._across_origins = CORSMiddleware(
            self._guarded,
            allow_origins=access.browser.origins,
            allow_methods=("GET", "POST"),
            allow_headers=("*",),
            expose_headers=("Retry-After", "X-RateLimit-Reset"),
            max_age=_PREFLIGHT_SECONDS,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
        elif self._access.browser.origins and scope["path"] in _PAGE_PATHS:
            await self._across_origins(scope, receive, send)
        else:
            await self._guarded(scope, receive, send)

    async def _guarded(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, answer = Headers(scope=scope), self._app
        try:
            caller = self._admitted(scope, headers)
            if caller and caller.role == "page":
                page = PageRights(self._service, self._access.browser, caller.member)
                answer = await answer_page(self._app, self._access, page, Request(scope, receive))
        except HTTPException as refusal:
            answer = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
        if scope["method"] == "POST" and _is_form_from_a_program(headers):
            MutableHeaders(scope=scope)["content-type"] = "application/json"
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:  # A chunked body declares no length.
                raise HTTPException(413, _TOO_LARGE)
            return message

        await answer(scope, counted, send)

    def _admitted(self, scope: Scope, headers: Headers) -> Caller | None:
        """Return who is calling, or None where that does not matter. Raise if they may not use the route."""
        path, caller = scope["path"], None
        if self._access.is_open:
            # Or a web page could read answers through a name that its owner points at this machine.
            host = headers.get("host", "localhost").lower()
            if not (is_loopback(host) or is_loopback(host.rpartition(":")[0])):
                raise HTTPException(
                    403, "Without a token only a loopback Host is answered. Set TEMPOREC_TOKEN."
                )
        elif is_in_console(path):
            pass  # It has its own sign-in, as a browser cannot send the token.
        elif not (path in _OPEN_PATHS or path.startswith(f"{DOCS_FILES}/") or path in segment.PATHS):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            caller = self._access.caller(given) if scheme.lower() == "bearer" else None
            if caller is None:
                raise unauthorised("Send the token in the header `Authorization: Bearer TOKEN`.")
            _require_route(caller, scope["method"], path)
        length = headers.get("content-length", "")
        if length.isdecimal() and int(length) > MAX_BODY_BYTES and path not in segment.PATHS:
            raise HTTPException(413, _TOO_LARGE)
        return caller


def _require_route(caller: Caller, method: str, path: str) -> None:
    if caller.role == "page" and (method, path) not in OPTIONS:
        raise HTTPException(403, "A page may ask for lists and post events, and nothing else.")
    if caller.role == "writer":
        raise HTTPException(403, "The write key opens only Segment's routes, under /v1.")
    if caller.role == "server" and path == "/forget":
        raise HTTPException(403, "Only TEMPOREC_ADMIN_TOKEN opens /forget.")

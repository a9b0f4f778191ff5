"""What every request passes first: who may ask, and how much they may send."""

import ipaddress
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pipeline.serving.schemas import MAX_BODY_BYTES

# These hold no user's data, and a browser or a health check sends no token.
_OPEN_PATHS = ("/", "/health", "/docs", "/openapi.json")
DOCS_FILES = "/docs-files"
_TOO_LARGE = f"The body is over the limit of {MAX_BODY_BYTES:,} bytes. Send smaller batches."


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def _is_form_from_a_program(headers: Headers) -> bool:
    """Whether the body has the type that `curl -d` declares by default, and does not come from a browser.

    Any web page can make a browser post a form to this machine, but the browser then always sends `Origin`.
    """
    is_form = headers.get("content-type", "").startswith("application/x-www-form-urlencoded")
    return is_form and "origin" not in headers and "sec-fetch-site" not in headers


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (refusal := self._refusal(scope)):
            status, detail = refusal
            challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
            await JSONResponse({"detail": detail}, status, challenge)(scope, receive, send)
            return
        if scope.get("method") == "POST" and _is_form_from_a_program(Headers(scope=scope)):
            MutableHeaders(scope=scope)["content-type"] = "application/json"
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:  # A chunked body declares no length.
                raise HTTPException(413, _TOO_LARGE)
            return message

        await self._app(scope, counted, send)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        if self._token is None:
            # Or a web page could read answers through a name that its owner points at this machine.
            host = headers.get("host", "localhost").lower()
            if not (is_loopback(host) or is_loopback(host.rpartition(":")[0])):
                return 403, "Without a token only a loopback Host is answered. Set TEMPOREC_TOKEN."
        elif scope["path"] not in _OPEN_PATHS and not scope["path"].startswith(f"{DOCS_FILES}/"):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode(), self._token.encode()):
                return 401, "Send the token in the header `Authorization: Bearer TOKEN`."
        length = headers.get("content-length", "")
        return (413, _TOO_LARGE) if length.isdecimal() and int(length) > MAX_BODY_BYTES else None

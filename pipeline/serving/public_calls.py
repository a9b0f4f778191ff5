"""Carries a web page's request to its route and the answer back, through the checks of `public`."""

from fastapi.responses import JSONResponse
from pydantic_core import from_json, to_json
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope

from pipeline.data.posted.connections import StoreError
from pipeline.errors import InputError
from pipeline.serving.access import Access
from pipeline.serving.hangups import CLIENT_CLOSED
from pipeline.serving.public import MAX_PAGE_BYTES, PageRights
from pipeline.serving.public_answers import public_answer, rows_in

# The real cause may name the event store's address.
UNAVAILABLE = "The server cannot answer just now. Try again later."


async def answer_page(app: ASGIApp, access: Access, page: PageRights, request: Request) -> Response:
    """Return what `app` answers, as far as a page may see it. Raise HTTPException if it may not ask."""
    path, body = request.scope["path"], b""
    try:
        async for part in request.stream():
            if len(body := body + part) > MAX_PAGE_BYTES:
                raise HTTPException(413, f"A page may send a body of up to {MAX_PAGE_BYTES:,} bytes.")
    except ClientDisconnect:
        return Response(status_code=CLIENT_CLOSED)
    access.admit_page(request.scope, len(body))
    try:
        if request.method == "GET":
            page.check_query(path, request.query_params)
        else:
            # The route gets what was checked and not the page's own bytes, which it might read otherwise.
            body = to_json(await page.checked_body(path, _parsed(body)))
            request.scope["query_string"] = b""
            MutableHeaders(scope=request.scope)["content-type"] = "application/json"
    except InputError as error:
        raise HTTPException(422, str(error)) from None
    except StoreError:
        raise HTTPException(503, UNAVAILABLE, {"Retry-After": "1"}) from None
    status, answer = await _answer_of(app, request.scope, body, request.receive)
    if status >= 500:
        return JSONResponse({"detail": UNAVAILABLE}, status, {"Retry-After": "1"})
    if status == 200:
        shown = public_answer(page.service, from_json(answer))
        access.charge_page(request.scope, len(rows_in(shown)) + shown.get("accepted", 0))
        answer = to_json(shown)
    return Response(answer, status, {"Cache-Control": "no-store"}, "application/json")


def _parsed(body: bytes) -> object:
    try:
        return from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise InputError(f"The body must be JSON: {error}.") from None


async def _answer_of(app: ASGIApp, scope: Scope, body: bytes, receive: Receive) -> tuple[int, bytes]:
    """Return the status and the body with which `app` answers a request with this body."""
    unread, sent = [{"type": "http.request", "body": body}], list[Message]()

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    async def keep(message: Message) -> None:
        sent.append(message)

    await app(scope, replay, keep)
    return sent[0]["status"], b"".join(message.get("body", b"") for message in sent)

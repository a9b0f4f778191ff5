"""The routes of Segment's HTTP tracking API. They check their own key, as it may be in the body."""

from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from pipeline.data.posted.connections import StoreError
from pipeline.serving.access import Access
from pipeline.serving.hangups import CLIENT_CLOSED
from pipeline.serving.public import Forbidden, PageRights
from pipeline.serving.public_calls import UNAVAILABLE
from pipeline.serving.segment.bodies import MAX_BATCH_BYTES, MAX_MESSAGE_BYTES, body_of, parsed, write_key
from pipeline.serving.segment.intake import OUTCOMES, Intake, Receipt
from pipeline.serving.segment.messages import TYPES, Envelope, Unidentified
from pipeline.serving.service import Service, now

# Analytics.js names a route by its first letter, and older libraries post batches to /v1/import.
PATHS = {f"/v1/{name}": kind for kind in (*TYPES, "batch") for name in (kind, kind[0])} | {
    "/v1/import": "batch"
}
_MOST_REASONS = 20
_CODES = {400: "invalid_request", 401: "unauthorized", 403: "forbidden", 429: "rate_limited"}
_BODY = {"requestBody": {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}}


class Rejection(BaseModel):
    index: int
    reason: str


class MessagesReceipt(BaseModel):
    success: bool = True
    stored: int = Field(description="The messages that were new. What they say is on disk.")
    repeat: int = Field(description="Those whose messageId had been stored before.")
    passed_over: int = Field(description="Those that say nothing that temporec uses.")
    rejected: int = Field(description="Those that are faulty or not allowed. Sending them again is no use.")
    reasons: list[Rejection] = Field(description=f"Why, for the first {_MOST_REASONS} that were rejected.")


def add_segment(app: FastAPI, service: Service, access: Access) -> None:
    intake = Intake(service, has_pages=bool(access.browser.key))

    def page_behind(request: Request, content: dict[str, Any], size: int) -> PageRights | None:
        """Return the caller if it is a web page, or None if it holds a secret key. Otherwise raise."""
        caller = access.caller(write_key(request.headers, content))
        if caller is None:
            raise HTTPException(401, "Send the write key as basic authentication's user, or as `writeKey`.")
        if caller.role == "page":
            access.admit_page(request.scope, size)
            return PageRights(service, access.browser, caller.member)
        # Any site can make a browser post plain text here. And a secret key in a page is no longer one.
        origin = request.headers.get("origin")
        if origin is not None and origin.partition("://")[2] != request.headers.get("host"):
            raise Forbidden("A web page must send browser.key as its write key, and never a secret one.")
        return None

    async def take(request: Request, kind: str) -> Response:
        # `sentAt` is from before the upload, so the time of receipt is too.
        received = now()
        body = await body_of(request, MAX_BATCH_BYTES if kind == "batch" else MAX_MESSAGE_BYTES)
        content = parsed(body)
        page = page_behind(request, content, len(body))
        batch = content.get("batch") if kind == "batch" else [content | {"type": kind}]
        if not isinstance(batch, list):
            raise HTTPException(400, "The body needs `batch`, a list of messages.")
        envelope = Envelope(received, content.get("sentAt"), content.get("context"), page)
        try:
            receipt = await intake.take(batch, envelope)
        except StoreError as error:
            raise HTTPException(503, UNAVAILABLE if page else str(error), {"Retry-After": "1"}) from None
        if page:
            access.charge_page(request.scope, sum(len(each.events) for each in receipt.messages.values()))
        fault = None if kind == "batch" else receipt.faults.get(0)
        if isinstance(fault, Unidentified):
            return _refusal(HTTPException(400, str(fault)), "no_user_anon_id")
        return _refusal(fault) if isinstance(fault, Forbidden) else _answer(receipt)

    def route(kind: str) -> Callable[[Request], Awaitable[Response]]:
        async def messages(request: Request) -> Response:
            """Take messages of Segment's tracking API. A bad one is reported, and the others are stored."""
            try:
                return await take(request, kind)
            except HTTPException as refusal:
                return _refusal(refusal)
            except ClientDisconnect:
                return Response(status_code=CLIENT_CLOSED)

        return messages

    for path, kind in PATHS.items():
        is_shown = path == f"/v1/{kind}"
        app.post(
            path, name=kind, response_model=MessagesReceipt, include_in_schema=is_shown, openapi_extra=_BODY
        )(route(kind))


def _answer(receipt: Receipt) -> Response:
    reasons = [
        {"index": index, "reason": _printable(fault.detail if isinstance(fault, Forbidden) else str(fault))}
        for index, fault in sorted(receipt.faults.items())[:_MOST_REASONS]
    ]
    counts = {outcome: receipt.outcomes.count(outcome) for outcome in OUTCOMES}
    return JSONResponse({"success": True, **counts, "reasons": reasons})


def _refusal(error: HTTPException, code: str | None = None) -> Response:
    """Return an error with the `code` and `message` that Segment's clients read."""
    code, message = code or _CODES.get(error.status_code, "error"), _printable(error.detail)
    body = {"success": False, "code": code, "message": message, "detail": message}
    return JSONResponse(body, error.status_code, error.headers)


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()

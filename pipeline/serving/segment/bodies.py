"""Reads the body and the write key of a request, within the limits that Segment states."""

import base64
import gzip
import io
import json
import zlib
from typing import Any

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request

MAX_MESSAGE_BYTES = 32 * 1024
MAX_BATCH_BYTES = 500 * 1024
MAX_BATCH_MESSAGES = 2_500


async def body_of(request: Request, limit: int) -> bytes:
    """Return the body without its compression. It is never read or inflated past the limit."""
    encoding, body = request.headers.get("content-encoding", "identity").lower(), bytearray()
    if encoding not in ("identity", "gzip"):
        raise HTTPException(400, "The only Content-Encoding that is taken is gzip.")
    too_large = HTTPException(400, f"The body is over the limit of {limit:,} bytes, without compression.")
    async for part in request.stream():
        body += part
        if len(body) > limit:
            raise too_large
    if encoding == "identity":
        return bytes(body)
    try:
        inflated = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
    except (OSError, EOFError, zlib.error):
        raise HTTPException(400, "The body is not gzip, or was cut short.") from None
    if len(inflated) > limit:
        raise too_large
    return inflated


def parsed(body: bytes) -> dict[str, Any]:
    """Return the body's object. A NaN or half a surrogate pair is left for its own message to answer for."""
    try:
        content = json.loads(body)
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise HTTPException(400, "The body must be a JSON object.")
    return content


def write_key(headers: Headers, content: dict[str, Any]) -> str:
    """Return the key from basic or bearer authentication, or else from the body. It may be empty."""
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return given
    if scheme.lower() == "basic":
        try:
            # A key may hold a colon itself, so only the one before the empty password is taken off.
            return base64.b64decode(given).decode().removesuffix(":")
        except ValueError:
            return ""
    # Analytics.js gives the key with each message, and also for a batch in its later versions.
    batch = content.get("batch")
    first = batch[0] if isinstance(batch, list) and batch and isinstance(batch[0], dict) else {}
    key = content.get("writeKey", first.get("writeKey"))
    return key if isinstance(key, str) else ""

"""Keeps the passwords in a source out of everything that is shown or stored."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from pipeline.data.outages import is_outage
from pipeline.errors import InputError, UnreachableError

HIDDEN = "***"
_PARAMETER = re.compile(
    r"[?&;][\w.-]*(?:pass(?:word|wd|phrase)?|pwd|secret|token|sig|signature|key|keyid|credentials?|auth"
    r"|authorization|jwt|odbc_connect)=([^&]+)",
    re.IGNORECASE,
)
# People paste passwords unescaped, so one runs to the last @, whatever lies between.
_PASSWORD = re.compile(r"://[^:/?#]*:(.+)@", re.DOTALL)
# An address that was mistyped, or passed through a Path, ends up in "there is no such file".
_MISTYPED = re.compile(r"(?:^|/)[\w.-]+:([^/]+)@[\w.-]+[:/]|\b(?:password|pwd)=([^\s;]+)", re.IGNORECASE)
_VARIABLE = re.compile(r"\$\{\w+\}")
_WEB_TOKEN = re.compile(r"https?://([^:/?#]+):?@", re.IGNORECASE)
_WEB_PORT = re.compile(r"https?://(\[[^\]]*\]|[^:/@]+)(:\d+)?[/?]", re.IGNORECASE)
_CHATTY = ("fsspec", "s3fs", "aiohttp", "psycopg", "botocore", "aiobotocore")


def _spans(source: str) -> list[tuple[int, int]]:
    if "://" not in source:
        return [match.span(match.lastindex or 0) for match in _MISTYPED.finditer(source)]
    spans = [match.span(1) for match in _PARAMETER.finditer(source)]
    login = _WEB_TOKEN.search(source) or (None if _WEB_PORT.match(source) else _PASSWORD.search(source))
    return sorted([*spans, login.span(1)] if login else spans)


def redact(source: str) -> str:
    """The source with its password and its secret parameters starred out."""
    shown, position = "", 0
    for start, stop in _spans(source):
        if _VARIABLE.fullmatch(source, start, stop):  # It names a secret, and is none.
            continue
        if start >= position:
            shown += source[position:start] + HIDDEN
        position = max(position, stop)
    return shown + source[position:]


def unclear_login(source: str) -> InputError:
    """A guess would send part of a password to the wrong host."""
    return InputError(
        f"Cannot tell where the password ends in {redact(source)}. "
        "Inside a password or a path, write @ as %40, / as %2F, ? as %3F and # as %23."
    )


def scrub(message: str, source: str) -> str:
    """A library's message without the source's secrets, nor the pieces that a URL parser cuts them into."""
    secrets = {source[start:stop] for start, stop in _spans(source)}
    secrets |= {unquote(secret) for secret in secrets}
    pieces = {piece for secret in secrets for piece in re.split(r"[@:/?#&%\s]", secret) if len(piece) > 2}
    for secret in sorted(secrets | pieces, key=len, reverse=True):
        message = re.sub(re.escape(secret), HIDDEN, message, flags=re.IGNORECASE)
    return message


@contextmanager
def guarded(source: str, cure: str) -> Iterator[None]:
    """Turns whatever a driver raises into one of our errors, which holds no secret even in its chain."""
    levels = {logger: logger.level for logger in map(logging.getLogger, _CHATTY)}
    for logger in levels:
        # At DEBUG these libraries log whole addresses.
        logger.setLevel(max(logger.getEffectiveLevel(), logging.INFO))
    try:
        yield
    except (InputError, UnreachableError):
        raise
    except Exception as error:
        cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
        if isinstance(error, FileNotFoundError) or not cause:
            cause = "it was not found" if isinstance(error, FileNotFoundError) else type(error).__name__
        what = f"{redact(source)}: {scrub(cause, source).rstrip('.')}"
        refusal: Exception = InputError(f"Cannot read {what}. {cure}")
        if is_outage(error):
            refusal = UnreachableError(f"Cannot reach {what}. It may be down, or the address may be wrong.")
        try:
            raise refusal from None
        finally:
            refusal.__context__ = None
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)

"""Tells who is calling from the key or token that they send."""

import ipaddress
import math
import os
import time
from dataclasses import dataclass, field
from functools import lru_cache
from secrets import compare_digest
from typing import Literal, Self

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Scope

from pipeline.config.browser import BrowserSettings
from pipeline.errors import InputError
from pipeline.serving.environment import METRICS_VARIABLE
from pipeline.serving.rate_limit import RateLimit

AUDIENCE = "temporec"
# HS256 asks for a key as long as its hash, and any member can try guesses against their own token.
_SHORTEST_SIGNING_SECRET = 32
_LONGEST_TOKEN_DAYS = 31
_BYTES_PER_REQUEST, _ITEMS_PER_REQUEST = 1000, 20


@dataclass(frozen=True)
class Secrets:
    """Each is in the environment variable of its name, such as TEMPOREC_ADMIN_TOKEN."""

    token: str | None = field(default=None, repr=False)
    admin_token: str | None = field(default=None, repr=False)
    write_key: str | None = field(default=None, repr=False)
    signing_secret: str | None = field(default=None, repr=False)
    console_password: str | None = field(default=None, repr=False)

    @classmethod
    def from_environment(cls) -> Self:
        return cls(**{name: os.environ.get(_variable(name), "").strip() or None for name in vars(cls())})

    def require_safe(self, browser: BrowserSettings) -> None:
        """Raise an InputError if these secrets would open more than they seem to."""
        given = {_variable(name): secret for name, secret in vars(self).items() if secret}
        given |= {"browser.key": browser.key} if browser.key else {}
        if given and not self.token:
            raise InputError(
                f"{next(iter(given))} needs TEMPOREC_TOKEN too. Without that, every route is open to any "
                "caller who reaches the server, as through a proxy."
            )
        if same := [name for name, secret in given.items() if list(given.values()).count(secret) > 1]:
            raise InputError(f"{same[0]} and {same[1]} are the same. Give each a value of its own.")
        if self.signing_secret and len(self.signing_secret) < _SHORTEST_SIGNING_SECRET:
            raise InputError(
                f"TEMPOREC_SIGNING_SECRET needs at least {_SHORTEST_SIGNING_SECRET} characters. "
                "`openssl rand -hex 32` makes one."
            )
        if browser.origins and not browser.key:
            raise InputError("browser.origins needs browser.key, the publishable key that pages send.")


def _variable(secret: str) -> str:
    return f"TEMPOREC_{secret.upper()}"


@dataclass(frozen=True)
class Caller:
    # An admin may use every route, a server all but /forget, a writer Segment's, and a page the public ones.
    role: Literal["admin", "server", "writer", "page"]
    member: str | None = None  # whom a page's signed token names


class Access:
    def __init__(self, secrets: Secrets, browser: BrowserSettings) -> None:
        secrets.require_safe(browser)
        self.browser, self.is_open = browser, secrets.token is None
        self._signing_secret = secrets.signing_secret if browser.key else None
        callers = [
            (secrets.token, Caller("server" if secrets.admin_token else "admin")),
            (secrets.admin_token, Caller("admin")),
            (secrets.write_key, Caller("writer")),
            (browser.key, Caller("page")),
        ]
        self._callers = [(key.encode(), caller) for key, caller in callers if key]
        if browser.key:
            folder = os.environ.get(METRICS_VARIABLE)
            self._limit = RateLimit(browser.requests_per_minute, str(secrets.token), folder)

    def caller(self, credential: str) -> Caller | None:
        """Return who holds this key or token, or None if it is unknown. A faulty member token gets 401."""
        if self.is_open:
            return Caller("admin")
        given = credential.encode(errors="replace")
        for key, caller in self._callers:
            if compare_digest(given, key):
                return caller
        if self._signing_secret and given.count(b".") == 2:
            return Caller("page", _member(given, self._signing_secret))
        return None

    def admit_page(self, scope: Scope, body_bytes: int) -> None:
        """Raise unless a page's request comes from a named site and is within the rate limit."""
        # An app sends no origin. Any program can do the same, so this check binds only browsers.
        origin = Headers(scope=scope).get("origin")
        if origin is not None and origin not in self.browser.origins:
            raise HTTPException(403, f"The origin {origin!r:.100} is not in browser.origins.")
        if wait := math.ceil(self._limit.spend(_address(scope), 1 + body_bytes // _BYTES_PER_REQUEST)):
            detail = f"This address has sent too many requests. Try again in {wait} s."
            raise HTTPException(429, detail, {"Retry-After": str(wait), "X-RateLimit-Reset": str(wait)})

    def charge_page(self, scope: Scope, items: int) -> None:
        """Charge a page for the items that it was given or has reported. A small body can stand for many."""
        if requests := items // _ITEMS_PER_REQUEST:
            self._limit.spend(_address(scope), requests, even_in_debt=True)


def _address(scope: Scope) -> str:
    return str((scope.get("client") or ("",))[0])


@lru_cache(16)  # Every request asks, and parsing an address takes a twentieth of a list's time.
def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def unauthorised(detail: str) -> HTTPException:
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


def _member(token: bytes, secret: str) -> str:
    """Return the member whom a JSON Web Token names, if the site's server signed it and it is current."""
    import jwt  # It loads a cryptography library, which most servers never need.

    try:
        # `iat` is passed over, or a signer whose clock is a second ahead would be refused.
        claims = jwt.decode(
            token, secret, ["HS256"], {"require": ["sub", "exp"], "verify_iat": False}, audience=AUDIENCE
        )
    except jwt.InvalidTokenError as error:
        raise unauthorised(f"The member token is not valid: {error}.") from None
    # An expiry in milliseconds, as JavaScript counts, would never come.
    if int(claims["exp"]) > time.time() + _LONGEST_TOKEN_DAYS * 86_400:
        raise unauthorised(
            f"A member token's `exp` must be in seconds, and at most {_LONGEST_TOKEN_DAYS} days ahead."
        )
    return str(claims["sub"])

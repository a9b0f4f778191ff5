"""Signs people in with a name and a password, and remembers them in a signed cookie."""

import hashlib
import hmac
import math
import time
from collections.abc import Callable
from contextlib import suppress
from secrets import compare_digest, token_hex

import jwt
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response

from pipeline.serving.access import Secrets
from pipeline.serving.console.visits import Visit
from pipeline.serving.rate_limit import RateLimit

_SECONDS = 12 * 3600
_LONGEST_NAME, _TRIES_PER_MINUTE = 60, 10
_PROGRAM = "a program with the token"


class SignIn:
    def __init__(self, secrets: Secrets, name: str) -> None:
        self._tokens = [token for token in (secrets.token, secrets.admin_token) if token]
        self._passwords = [each for each in (*self._tokens, secrets.console_password) if each]
        self.is_open = not self._passwords
        # Browsers share a host's cookies among its ports, where other names may be served.
        self._cookie = f"temporec_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        self._tries = RateLimit(_TRIES_PER_MINUTE, token_hex())

    def editor(self, request: Request) -> str:
        """Return the name of whoever is signed in, or an empty text."""
        for password in self._passwords or [""]:
            with suppress(jwt.InvalidTokenError):
                cookie = request.cookies.get(self._cookie, "")
                return str(jwt.decode(cookie, self._key(password), ["HS256"])["sub"])
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        return _PROGRAM if scheme.lower() == "bearer" and _is_among(given, self._tokens) else ""

    def form(self, visit: Visit, status: int = 200, problem: str = "") -> Response:
        return visit.page("sign_in", status, problem=problem)

    def enter(self, visit: Visit) -> Response:
        name, password = visit.field("editor"), "" if self.is_open else visit.field("password")
        if not _is_name(name):
            return self.form(visit, 422, f"Please give your name, in up to {_LONGEST_NAME} characters.")
        if not self.is_open:
            client = visit.request.client
            if wait := math.ceil(self._tries.spend(client.host if client else "")):
                return self.form(visit, 429, f"There have been too many tries. Please wait {wait} seconds.")
            if not _is_among(password, self._passwords):
                return self.form(visit, 401, "That is not the password.")
        return self._remembering(visit.redirect(visit.here), visit, name, password)

    def leave(self, visit: Visit) -> Response:
        response = visit.redirect("/console")
        response.delete_cookie(self._cookie, "/console")
        return response

    def named(self, change: Callable[[Visit], Response]) -> Callable[[Visit], Response]:
        """Return `change` for those who have a name. An open console takes one from the form, or asks."""

        def checked(visit: Visit) -> Response:
            if visit.editor:
                return change(visit)
            if not _is_name(name := visit.field("editor")):
                return self.form(
                    visit, 401, "Nothing was changed. Please give your name, and then try again."
                )
            return self._remembering(change(visit._replace(editor=name)), visit, name, "")

        return checked

    def _remembering(self, response: Response, visit: Visit, name: str, password: str) -> Response:
        cookie = jwt.encode({"sub": name, "exp": int(time.time()) + _SECONDS}, self._key(password), "HS256")
        is_secure = visit.request.url.scheme == "https"
        response.set_cookie(self._cookie, cookie, _SECONDS, path="/console", secure=is_secure, httponly=True)
        return response

    def _key(self, password: str) -> bytes:
        """Return a key that all workers agree on, and that a change of the password makes worthless."""
        return hmac.digest(password.encode(errors="replace"), f"console {self._cookie}".encode(), "sha256")


def is_from_another_site(headers: Headers) -> bool:
    """Tell whether a browser says that another origin's page sent the request. A program says nothing."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


def _is_name(name: str) -> bool:
    return 0 < len(name) <= _LONGEST_NAME and name.isprintable()


def _is_among(given: str, secrets: list[str]) -> bool:
    return any(
        compare_digest(given.encode(errors="replace"), each.encode(errors="replace")) for each in secrets
    )

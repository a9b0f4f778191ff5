"""One visit to a page of the console, and the ways to answer it."""

from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from pipeline.config.models import DEFAULT_FOR_LISTS
from pipeline.data.clock import now
from pipeline.data.units import DAY, SECOND
from pipeline.serving.held import Loaded
from pipeline.serving.service import Service
from pipeline.words import counted

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src http: https: data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    # With no-referrer, a browser would also blank the Origin of the console's own forms.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}
_UNITS = {"day": DAY, "hour": 3600 * SECOND, "minute": 60 * SECOND}


def address(page: str, **fields: Any) -> str:
    """Return the address of one of the console's pages. Empty fields are left out."""
    query = urlencode({name: value for name, value in fields.items() if value})
    return f"/console/{page}" + f"?{query}" * bool(query)


def _date_and_time(time: int) -> str:
    moment = datetime.fromtimestamp(time // SECOND, UTC)
    return f"{moment.day} {moment:%b %Y, %H:%M}"


def _ago(time: int) -> str:
    age = now() - time
    if age < -_UNITS["minute"]:
        return "in the future"
    found = (f"{counted(age // length, unit)} ago" for unit, length in _UNITS.items() if age >= length)
    return next(found, "just now")


_TEMPLATES = Environment(
    loader=PackageLoader("pipeline.serving.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["address"] = address
_TEMPLATES.filters.update(when=_date_and_time, ago=_ago, counted=counted, number="{:,}".format)


class Visit(NamedTuple):
    service: Service
    request: Request
    fields: dict[str, str]  # of the query string, or of a posted form
    editor: str  # the name under which the person signed in, or else empty
    is_open: bool  # whether the console asks for no password

    def field(self, name: str) -> str:
        return self.fields.get(name, "")

    @property
    def here(self) -> str:
        """The page to come back to after a form."""
        if self.request.method == "GET" and self.request.url.path != address("sign-in"):
            return self.request.url.path + f"?{urlencode(self.fields)}" * bool(self.fields)
        back = self.field("back")
        return back if back.startswith(("/console/", "/console?")) else "/console"

    def champion(self) -> Loaded:
        return self.kind_and_champion()[1]

    def kind_and_champion(self) -> tuple[str, Loaded]:
        """Return the model that answers requests which name none, or else any that makes lists."""
        loaded = self.service.champions.loaded.copy()
        for kind in (DEFAULT_FOR_LISTS, *loaded):
            if kind in loaded and loaded[kind].packaged.model.ranks:
                return kind, loaded[kind]
        raise HTTPException(503, "No model answers yet. This page works as soon as a training run has ended.")

    def name_of(self, loaded: Loaded) -> str:
        champions = self.service.champions
        is_baseline = any(loaded is each for each in champions.baselines.copy().values())
        name = "The baseline" if is_baseline else f"Version {loaded.version} of {loaded.title}"
        return name if loaded.packaged.model.kind in champions.models else f"{name} (popular items)"

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        html = _TEMPLATES.get_template(f"{template}.html").render(visit=self, **values)
        return HTMLResponse(html.encode(errors="replace"), status, HEADERS)

    def refusal(self, status: int, message: str) -> Response:
        return self.page("refusal", status, message=message)

    def redirect(self, to: str) -> Response:
        return RedirectResponse(to, 303, HEADERS)

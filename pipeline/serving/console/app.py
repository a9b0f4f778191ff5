"""The console's routes, and what every visit passes first."""

from collections.abc import Callable
from functools import partial
from importlib.resources import files
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pipeline.data.posted.connections import StoreError
from pipeline.errors import InputError, RunError
from pipeline.serving.access import Secrets
from pipeline.serving.console import changes, items, overview, users
from pipeline.serving.console.sign_in import SignIn, is_from_another_site
from pipeline.serving.console.visits import Visit
from pipeline.serving.service import Service

_LONGEST_FIELD, _MOST_FIELDS = 2_500, 20
Page = Callable[[Visit], Response]


def create_console(service: Service, secrets: Secrets) -> Starlette:
    sign_in = SignIn(secrets, service.champions.name)
    style = files("pipeline.serving.console").joinpath("style.css").read_text("utf-8")

    def answer(page: Page, request: Request, sent: bytes, is_public: bool) -> Response:
        visit = Visit(service, request, {}, sign_in.editor(request), sign_in.is_open)
        try:
            if request.method == "POST" and is_from_another_site(request.headers):
                raise HTTPException(403, "This form was sent by another site's page, so nothing was changed.")
            visit = visit._replace(fields=_fields(sent))
            if not (is_public or sign_in.is_open or visit.editor):
                problem = "Nothing was changed. Please sign in, and then try again."
                return sign_in.form(visit, 401, problem if request.method == "POST" else "")
            return page(visit)
        except HTTPException as refusal:
            return visit.refusal(refusal.status_code, refusal.detail)
        except InputError as error:
            return visit.refusal(422, str(error))
        except (StoreError, RunError) as error:
            return visit.refusal(503, f"{error} Please try again in a moment.")

    def route(method: str, path: str, page: Page, is_public: bool = False) -> Route:
        async def endpoint(request: Request) -> Response:
            sent = await request.body() if method == "POST" else request.scope["query_string"]
            return await run_in_threadpool(answer, page, request, sent, is_public)

        return Route(f"/console{path}", endpoint, methods=[method])

    return Starlette(
        routes=[
            route("GET", "", partial(overview.show, overview.Figures(service))),
            route("GET", "/report", overview.report),
            route("GET", "/users", users.show),
            route("GET", "/items", items.search),
            route("GET", "/item", items.show),
            route("GET", "/changes", changes.show),
            route("POST", "/changes", sign_in.named(changes.add)),
            route("POST", "/undo", sign_in.named(changes.undo)),
            route("GET", "/sign-in", sign_in.form, is_public=True),
            route("POST", "/sign-in", sign_in.enter, is_public=True),
            route("POST", "/sign-out", sign_in.leave, is_public=True),
            route("GET", "/style.css", lambda visit: Response(style, media_type="text/css"), is_public=True),
            route("GET", "/", lambda visit: visit.redirect("/console")),
            route("GET", "/{other:path}", lambda visit: visit.refusal(404, "There is no such page.")),
        ]
    )


def _fields(sent: bytes) -> dict[str, str]:
    """Return the fields of a query string or a form."""
    try:
        fields = dict(parse_qsl(sent.decode(errors="replace"), True, max_num_fields=_MOST_FIELDS))
    except ValueError:
        raise InputError("The form has too many fields.") from None
    if any(len(value) > _LONGEST_FIELD or "\0" in value for value in fields.values()):
        raise InputError(f"A field takes plain text of up to {_LONGEST_FIELD:,} characters.")
    return {name: value.strip() for name, value in fields.items()}

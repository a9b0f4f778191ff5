"""The HTTP routes."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from typing import Any

import pandas as pd
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic_core import to_json

from pipeline.config.advice import as_settings
from pipeline.data.changes import as_changes
from pipeline.data.events import as_events
from pipeline.data.log import Array, EventLog
from pipeline.data.posted.connections import StoreError
from pipeline.data.posted.ratings import require_fitting_ratings
from pipeline.errors import InputError
from pipeline.serving import schemas
from pipeline.serving.batches import Batches
from pipeline.serving.champions import Champions, Loaded
from pipeline.serving.feed import PATIENCE_SECONDS
from pipeline.serving.guard import DOCS_FILES, Guard
from pipeline.serving.hangups import Hangups, while_wanted
from pipeline.serving.metrics import Metered, Metrics
from pipeline.serving.openapi import ERRORS, show_known_ids
from pipeline.serving.queries import QUERY_PARAMETERS, body_of_query, with_commas_split
from pipeline.tracking.pyfunc import Packaged

# Up to here an answer takes less time than handing it to a thread would.
_SMALL_BATCH, _FEW_EVENTS = 4, 50
Table = pd.DataFrame | dict[str, Array]


def create_app(
    champions: Champions, token: str | None = None, rating_scale: tuple[float, float] | None = None
) -> FastAPI:
    # Its OpenAPI page loads no script from elsewhere. HTTPBearer only gives that page a place for the token.
    app = FastAPIOffline(
        title="temporec",
        version=version("temporec"),
        static_url=DOCS_FILES,
        redoc_url=None,
        responses=ERRORS,
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],
    )
    if not token:
        show_known_ids(app, champions)
    feed, metrics, batches = champions.feed, Metrics(champions), Batches()
    # Apart from the threads that answer, so that posts to a store that hangs cannot use those up.
    writer = ThreadPoolExecutor(1, "events")
    app.add_middleware(Hangups)
    app.add_middleware(Guard, token=token)
    app.add_middleware(Metered, metrics=metrics)
    app.add_exception_handler(StoreError, _unavailable)
    app.add_exception_handler(InputError, _bad_request)
    app.add_exception_handler(RequestValidationError, _bad_request)

    async def written(post: Callable[[], int]) -> int:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(writer, post)
        except TimeoutError:
            raise StoreError("The event store did not answer in time.") from None

    def champion(model: str) -> Loaded:
        loaded = champions.loaded.get(model)
        if loaded is None:
            detail = f"{champions.name}-{model} has no champion to answer from. See `temporec models`."
            raise HTTPException(404 if champions.loaded and model not in champions.problems else 503, detail)
        return loaded

    def response(model: str, loaded: Loaded, table: Table, began: int) -> Response:
        columns = {name: column.tolist() for name, column in table.items()}
        for source, count in Counter(columns.get("source", ())).items():
            metrics.rows.labels(model, source).inc(count)
        if {"user", "rank", "source"} <= columns.keys():
            feed.hits.note(model, columns["user"], columns["item"], began)
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        body = to_json({"model": loaded.title, "version": loaded.version, "results": rows})
        return Response(body, media_type="application/json")

    async def answer(model: str, compute: Callable[[Packaged], Table], is_small: bool = False) -> Response:
        began, loaded = _now(), champion(model)

        def work() -> Response:
            return response(model, loaded, compute(loaded.packaged), began)

        return work() if is_small else await while_wanted(work)

    @app.post("/recommend", response_model=schemas.Recommendations)
    async def recommend(request: schemas.RecommendRequest) -> Response:
        """Return the best items for each user. An unknown user gets the fallback, marked as such."""
        model, users = request.model, request.users

        def compute(packaged: Packaged, users: Sequence[str | int] = users) -> dict[str, Array]:
            own = request.model_copy(update={"users": users, "events": _events(request.events, packaged)})
            return packaged.titled_columns(packaged.model.answer_lists(own))

        is_quick = not (request.explain or request.where or request.max_per or request.allow or request.deny)
        options = {name: getattr(request, name) for name in request.model_fields_set - {"users"}}
        if is_quick and len(users) == 1 and all(isinstance(value, Hashable) for value in options.values()):
            # Requests for one list that agree on every option are answered together.
            began, loaded = _now(), champion(model)
            shared = id(loaded), frozenset(options.items())
            lists = await batches.list_for(str(users[0]), shared, partial(compute, loaded.packaged))
            return response(model, loaded, lists, began)
        is_small = (
            len(users) <= _SMALL_BATCH and len(request.events) + len(request.basket or ()) <= _FEW_EVENTS
        )
        return await answer(model, compute, is_quick and is_small)

    @app.get(
        "/recommend", response_model=schemas.Recommendations, openapi_extra={"parameters": QUERY_PARAMETERS}
    )
    async def recommend_by_query(request: Request) -> Response:
        """Return each user's best items, from a query string. It takes every option but `events`."""
        body = body_of_query(request.query_params)
        return await recommend(with_commas_split(body, champion(body.model).packaged.model.items))

    @app.post("/events", response_model=schemas.Receipt)
    async def events(request: schemas.EventsRequest) -> Response:
        """Store what users did. It counts from the next request on, and a batch may safely be sent again."""

        def post() -> int:
            known = next((each.packaged.model.log for each in list(champions.loaded.values())), None)
            require_fitting_ratings([event.rating for event in request.events], known, rating_scale)
            new = feed.post(as_events(list(map(vars, request.events)), known)) if request.events else 0
            metrics.events.labels("new").inc(new)
            metrics.events.labels("repeat").inc(len(request.events) - new)
            return new

        receipt = {"accepted": len(request.events), "new": await written(post)}
        return Response(to_json(receipt), media_type="application/json")

    @app.post("/items")
    async def items(request: schemas.ItemsRequest) -> schemas.ItemsReceipt:
        """Add items to the catalogue, or change them. It counts from the next request on."""

        def post() -> int:
            model = next((each.packaged.model for each in list(champions.loaded.values())), None)
            known = (model.items, model.catalogue) if model else ()
            if changes := as_changes([item.model_dump(exclude_unset=True) for item in request.items], *known):
                feed.post_items(changes)
            return len(request.items)

        return schemas.ItemsReceipt(accepted=await written(post))

    @app.post("/predict", response_model=schemas.Predictions)
    async def predict(request: schemas.PredictRequest) -> Response:
        """Return each pair's rating, in the order given."""

        def compute(packaged: Packaged) -> pd.DataFrame:
            # As objects, so that no long integer passes through a float.
            pairs = pd.DataFrame(list(map(vars, request.pairs)), dtype=object)
            return packaged.model.predict(pairs, events=_events(request.events, packaged))

        return await answer(request.model, compute)

    @app.post("/similar", response_model=schemas.Similars)
    async def similar(request: schemas.SimilarRequest) -> Response:
        """Return the items that are similar to each one, or that are bought with it."""

        def compute(packaged: Packaged) -> pd.DataFrame:
            return packaged.titled(packaged.model.answer_similar(request), "similar")

        return await answer(request.model, compute)

    @app.post("/audience", response_model=schemas.Audience)
    async def audience(request: schemas.AudienceRequest) -> Response:
        """Return the users who are likeliest to interact with each item soon."""
        return await answer(request.model, lambda packaged: packaged.model.answer_audience(request))

    @app.post("/forget", responses={500: {"model": schemas.Erasure, "description": "It is not complete"}})
    def forget(request: schemas.ForgetRequest, response: Response) -> schemas.Erasure:
        """Erase users from all that is kept, and leave them out for good. It may take minutes."""
        from pipeline.steps import erasure

        done = erasure.forget(request.users, champions.name, yes=request.yes)
        champions.drop_forgotten()
        response.status_code = 500 if done.failed else 200
        return schemas.Erasure(**vars(done))

    @app.head("/health", include_in_schema=False)
    @app.get("/health", responses={503: {"model": schemas.Health, "description": "There is no champion yet"}})
    async def health(response: Response) -> schemas.Health:
        """Report the server's health. It is 503 until there is a champion.

        A `degraded` server still answers, from the versions named.
        """
        versions = {model: loaded.version for model, loaded in dict(champions.loaded).items()}
        # This route needs no token, so with one set it keeps the causes for the log.
        causes = champions.problems.copy() | champions.shop_problems.copy()
        causes |= {"events": why} if (why := feed.problem) else {}
        problems = {part: "see the log" if token else why for part, why in causes.items()}
        if not versions:
            response.status_code = 503
            return schemas.Health(status="no champion", versions=versions, problems=problems)
        return schemas.Health(status="degraded" if problems else "ok", versions=versions, problems=problems)

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """Return the Prometheus metrics."""
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def index() -> Response:
        return RedirectResponse("docs")

    return app


def _now() -> int:
    return time.time_ns() // 1000


def _events(events: Sequence[schemas.Event], packaged: Packaged) -> EventLog | None:
    return as_events(list(map(vars, events)), packaged.model.log) if events else None


def _unavailable(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": f"{error} Send the batch again later."}, 503, {"Retry-After": "1"})


def _bad_request(request: Request, error: Exception) -> Response:
    detail = as_settings(str(error))
    if isinstance(error, RequestValidationError):
        detail = "; ".join(map(_cause, error.errors()[:5]))
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, 422)


def _cause(problem: Mapping[str, Any]) -> str:
    if isinstance(problem["input"], bytes):  # FastAPI parses only a body that is declared to be JSON.
        return "Send JSON, with the header `Content-Type: application/json`."
    if problem["type"] == "json_invalid":
        return f"The body must be JSON. At character {problem['loc'][-1]}: {problem['ctx']['error']}."
    return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"

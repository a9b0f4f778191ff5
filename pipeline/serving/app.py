"""The routes."""

from collections import Counter
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Annotated

import pandas as pd
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool

from pipeline.errors import InputError
from pipeline.serving import schemas
from pipeline.serving.champions import Champions
from pipeline.serving.guard import DOCS_FILES, Guard
from pipeline.serving.metrics import Metered, Metrics
from pipeline.tracking.pyfunc import Packaged

# Up to here an answer takes less time than handing it to a thread would.
_SMALL_BATCH = 4


def create_app(champions: Champions, token: str | None = None) -> FastAPI:
    # Its OpenAPI page loads no script from elsewhere. HTTPBearer only gives that page a place for the token.
    app = FastAPIOffline(
        title="temporec",
        version=version("temporec"),
        static_url=DOCS_FILES,
        redoc_url=None,
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],
    )
    metrics = Metrics(champions)
    app.add_middleware(Guard, token=token)
    app.add_middleware(Metered, metrics=metrics)
    app.add_exception_handler(InputError, _bad_request)
    app.add_exception_handler(RequestValidationError, _bad_request)

    async def answer(model: str, ask: Callable[[Packaged], pd.DataFrame], is_small: bool = False) -> Response:
        loaded = champions.loaded.get(model)
        if loaded is None:
            detail = f"{champions.name}-{model} has no champion to answer from. See `temporec models`."
            raise HTTPException(404 if champions.loaded and model not in champions.problems else 503, detail)

        def body() -> bytes:
            columns = {name: column.tolist() for name, column in ask(loaded.packaged).items()}
            for source, count in Counter(columns["source"]).items():
                metrics.rows.labels(model, source).inc(count)
            rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
            return to_json({"model": loaded.title, "version": loaded.version, "results": rows})

        return Response(body() if is_small else await run_in_threadpool(body), media_type="application/json")

    @app.post("/recommend", response_model=schemas.Recommendations)
    async def recommend(request: schemas.RecommendRequest) -> Response:
        """The best items for each user. An unknown user gets the fallback, marked as such."""

        def ask(packaged: Packaged) -> pd.DataFrame:
            lists = packaged.model.recommend(
                request.users,
                request.n,
                events=_frame(request.events),
                allow=request.allow,
                deny=request.deny,
                explain=request.explain,
            )
            return packaged.titled(lists)

        is_plain = not (request.events or request.explain or request.allow or request.deny)
        return await answer(request.model, ask, is_plain and len(request.users) <= _SMALL_BATCH)

    @app.get("/recommend", response_model=schemas.Recommendations)
    async def recommend_for_one(
        user: Annotated[str, Query(min_length=1, max_length=1000)],
        n: schemas.Length = 10,
        model: schemas.Model = "dlda",
        explain: bool = False,
    ) -> Response:
        """The same for one user."""
        return await recommend(schemas.RecommendRequest(users=[user], n=n, model=model, explain=explain))

    @app.post("/predict", response_model=schemas.Predictions)
    async def predict(request: schemas.PredictRequest) -> Response:
        """Each pair's rating, in the order given."""
        return await answer(
            request.model,
            lambda packaged: packaged.model.predict(_frame(request.pairs), events=_frame(request.events)),
        )

    @app.post("/similar", response_model=schemas.Similars)
    async def similar(request: schemas.SimilarRequest) -> Response:
        """The items most like each one."""

        def ask(packaged: Packaged) -> pd.DataFrame:
            lists = packaged.model.similar_items(
                request.items, request.n, allow=request.allow, deny=request.deny
            )
            return packaged.titled(lists, "similar")

        return await answer(request.model, ask)

    @app.get("/health")
    async def health(response: Response) -> schemas.Health:
        """`degraded` still answers, from the versions named. 503 until there is a champion."""
        versions = {model: loaded.version for model, loaded in dict(champions.loaded).items()}
        # This route needs no token, so with one set it keeps the causes for the log.
        problems = {model: "see the log" if token else why for model, why in dict(champions.problems).items()}
        if not versions:
            response.status_code = 503
            return schemas.Health(status="no champion", versions=versions, problems=problems)
        return schemas.Health(status="degraded" if problems else "ok", versions=versions, problems=problems)

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """Prometheus metrics."""
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def index() -> Response:
        return RedirectResponse("docs")

    return app


def _frame(rows: Sequence[BaseModel]) -> pd.DataFrame:
    """Cells as text, as in a file, so that no long integer id passes through a float."""
    return pd.DataFrame([{key: str(cell) for key, cell in row if cell is not None} for row in rows])


def _bad_request(request: Request, error: Exception) -> Response:
    detail = str(error)
    if isinstance(error, RequestValidationError):
        causes = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()[:5])
        detail = "; ".join(causes).encode(errors="replace").decode()
    return JSONResponse({"detail": detail}, 422)

"""The routes that ask a model: for lists, ratings, similar items and audiences."""

from collections.abc import Hashable, Sequence
from functools import partial

import pandas as pd
from fastapi import FastAPI, Request, Response

from pipeline.data.events import as_events
from pipeline.data.log import Array, EventLog
from pipeline.serving import schemas
from pipeline.serving.batches import Batches
from pipeline.serving.hangups import while_wanted
from pipeline.serving.queries import QUERY_PARAMETERS, body_of_query, with_commas_split
from pipeline.serving.service import Service, now
from pipeline.tracking.pyfunc import Packaged

# Up to here an answer takes less time than handing it to a thread would.
_SMALL_BATCH, FEW_EVENTS = 4, 50


def add_answers(app: FastAPI, service: Service) -> None:
    batches = Batches()

    @app.post("/recommend", response_model=schemas.Recommendations)
    async def recommend(request: schemas.RecommendRequest) -> Response:
        """Return the best items for each user. An unknown user gets the fallback, marked as such."""
        model, users, scenario = request.model, request.users, request.scenario or ""

        def compute(packaged: Packaged, users: Sequence[str | int]) -> dict[str, Array]:
            own = request.model_copy(update={"users": users, "events": own_events(request.events, packaged)})
            return packaged.titled_columns(packaged.model.answer_lists(own))

        began, loaded = now(), service.champion(model)
        lists_for = partial(service.arms.lists, model, loaded, request, compute)

        def work() -> Response:
            return service.response(model, loaded, lists_for(users), began, scenario)

        is_quick = not (request.explain or request.where or request.max_per or request.allow or request.deny)
        options = {name: getattr(request, name) for name in request.model_fields_set - {"users"}}
        if is_quick and len(users) == 1 and all(isinstance(value, Hashable) for value in options.values()):
            # Requests for one list that agree on every option are answered together.
            shared = id(loaded), frozenset(options.items())
            lists = await batches.list_for(str(users[0]), shared, lists_for)
            return service.response(model, loaded, lists, began, scenario)
        is_small = (
            len(users) <= _SMALL_BATCH and len(request.events) + len(request.basket or ()) <= FEW_EVENTS
        )
        return work() if is_quick and is_small else await while_wanted(work)

    @app.get(
        "/recommend", response_model=schemas.Recommendations, openapi_extra={"parameters": QUERY_PARAMETERS}
    )
    async def recommend_by_query(request: Request) -> Response:
        """Return each user's best items, from a query string. It takes every option but `events`."""
        body = body_of_query(request.query_params)
        return await recommend(with_commas_split(body, service.champion(body.model).packaged.model.items))

    @app.post("/predict", response_model=schemas.Predictions)
    async def predict(request: schemas.PredictRequest) -> Response:
        """Return each pair's rating, in the order given."""

        def compute(packaged: Packaged) -> pd.DataFrame:
            # As objects, so that no long integer passes through a float.
            pairs = pd.DataFrame(list(map(vars, request.pairs)), dtype=object)
            return packaged.model.predict(pairs, events=own_events(request.events, packaged))

        return await service.answer(request.model, compute)

    @app.post("/similar", response_model=schemas.Similars)
    async def similar(request: schemas.SimilarRequest) -> Response:
        """Return the items that are similar to each one, or that are bought with it."""

        def compute(packaged: Packaged) -> pd.DataFrame:
            return packaged.titled(packaged.model.answer_similar(request), "similar")

        return await service.answer(request.model, compute, scenario=request.scenario or "")

    @app.post("/audience", response_model=schemas.Audience)
    async def audience(request: schemas.AudienceRequest) -> Response:
        """Return the users who are likeliest to interact with each item soon."""
        return await service.answer(request.model, lambda packaged: packaged.model.answer_audience(request))


def own_events(events: Sequence[schemas.Event], packaged: Packaged) -> EventLog | None:
    return as_events(list(map(vars, events)), packaged.model.log) if events else None

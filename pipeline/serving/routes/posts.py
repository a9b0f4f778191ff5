"""The routes that store events and items."""

from fastapi import FastAPI, Response
from pydantic_core import to_json

from pipeline.data.changes import as_changes
from pipeline.data.events import as_events
from pipeline.data.posted.ratings import require_fitting_ratings
from pipeline.serving import schemas
from pipeline.serving.service import Service


def add_posts(app: FastAPI, service: Service) -> None:
    champions, feed, metrics = service.champions, service.feed, service.metrics

    @app.post("/events", response_model=schemas.Receipt)
    async def events(request: schemas.EventsRequest) -> Response:
        """Store what users did. It counts from the next request on, and a batch may safely be sent again."""

        def post() -> int:
            known = next((each.packaged.model.log for each in list(champions.loaded.values())), None)
            require_fitting_ratings([event.rating for event in request.events], known, service.rating_scale)
            new = feed.post(as_events(list(map(vars, request.events)), known)) if request.events else 0
            metrics.events.labels("new").inc(new)
            metrics.events.labels("repeat").inc(len(request.events) - new)
            return new

        receipt = {"accepted": len(request.events), "new": await service.written(post)}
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

        return schemas.ItemsReceipt(accepted=await service.written(post))

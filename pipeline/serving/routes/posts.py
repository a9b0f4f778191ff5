"""The routes that store events and items."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import FastAPI, Response
from pydantic_core import to_json

from pipeline.data.changes import as_changes
from pipeline.data.events import as_events
from pipeline.data.log import EventLog
from pipeline.data.posted.ratings import require_fitting_ratings
from pipeline.serving import schemas
from pipeline.serving.openapi import stored_body
from pipeline.serving.service import Service

_EVENT = {"user": "7", "item": "1", "timestamp": "2024-06-01T10:10:10Z"}


def add_posts(app: FastAPI, service: Service) -> None:
    champions, feed = service.champions, service.feed

    @app.post("/events", response_model=schemas.Receipt, openapi_extra=stored_body("events", _EVENT))
    async def events(request: schemas.EventsRequest) -> Response:
        """Store what users did. It counts from the next request on, and a batch may safely be sent again."""
        records, unknown = await service.with_items(list(map(vars, request.events)))
        new = await service.written(lambda: post_events(service, records))
        receipt: dict[str, object] = {"accepted": len(records), "new": new}
        receipt |= {"unknown_lists": unknown} if unknown else {}
        return Response(to_json(receipt), media_type="application/json")

    @app.post("/items", openapi_extra=stored_body("items", {"item": "1", "available": False}))
    async def items(request: schemas.ItemsRequest) -> schemas.ItemsReceipt:
        """Add items to the catalogue, or change them. It counts from the next request on."""

        def post() -> int:
            model = next((each.packaged.model for each in list(champions.loaded.values())), None)
            known = (model.items, model.catalogue) if model else ()
            if changes := as_changes([item.model_dump(exclude_unset=True) for item in request.items], *known):
                feed.post_items(changes)
            return len(request.items)

        accepted = await service.written(post)
        await service.follow_items()
        return schemas.ItemsReceipt(accepted=accepted)


def post_events(service: Service, records: Sequence[Mapping[str, Any]]) -> int:
    """Check and store events, and return how many were new. Call it on the thread that writes."""
    new = service.feed.post(checked_events(service, records)) if records else 0
    service.metrics.events("new").inc(new)
    service.metrics.events("repeat").inc(len(records) - new)
    return new


def checked_events(service: Service, records: Sequence[Mapping[str, Any]]) -> EventLog:
    """Return the log of these events, or raise an InputError if one of them could not be stored."""
    known = next((each.packaged.model.log for each in list(service.champions.loaded.values())), None)
    require_fitting_ratings(
        [record.get("rating") for record in records], known, service.settings.rating_scale
    )
    return as_events(records, known)

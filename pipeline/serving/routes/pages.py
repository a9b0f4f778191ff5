"""The route that fills a whole page."""

from fastapi import FastAPI, Response
from pydantic import ConfigDict, StrictStr
from pydantic_core import to_json

from pipeline.config.models import DEFAULT_FOR_LISTS
from pipeline.recommender import requests
from pipeline.serving import schemas
from pipeline.serving.batches import Columns
from pipeline.serving.hangups import while_wanted
from pipeline.serving.routes.answers import FEW_EVENTS, own_events
from pipeline.serving.schemas import Id, limited
from pipeline.serving.service import Service, now, version_of
from pipeline.tracking.pyfunc import Packaged

_FEW_LISTS = 4


class PageRequest(requests.PageRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"user": "7", "scenarios": ["home"]}]})

    model: schemas.Model = DEFAULT_FOR_LISTS
    scenarios: list[StrictStr] = limited(
        requests.PageRequest, "scenarios", min_length=1, max_length=requests.MAX_SCENARIOS
    )
    user: Id | None = limited(requests.PageRequest, "user")
    item: Id | None = limited(requests.PageRequest, "item")
    basket: list[Id] | None = limited(requests.PageRequest, "basket", max_length=requests.MAX_BASKET)
    deny: list[Id] | None = limited(requests.PageRequest, "deny", max_length=schemas.MAX_FILTER)
    events: schemas.Events = []
    at: schemas.Time | None = limited(requests.PageRequest, "at")


class PageLists(schemas.Answer):
    lists: dict[str, list[schemas.Recommendation]]


def add_pages(app: FastAPI, service: Service) -> None:
    @app.post("/page", response_model=PageLists)
    async def page(request: PageRequest) -> Response:
        """Return one visitor's list for each scenario, with no item twice."""
        began, loaded = now(), service.champion(request.model)

        def compute(packaged: Packaged) -> dict[str, Columns]:
            own = request.model_copy(update={"events": own_events(request.events, packaged)})
            return {
                name: packaged.titled_columns(each) for name, each in packaged.model.answer_page(own).items()
            }

        def work() -> Response:
            tables = service.arms.page(request.model, loaded, compute, request.user)
            lists = {
                name: service.rows(request.model, loaded, each, began, name) for name, each in tables.items()
            }
            body = to_json(
                {"model": loaded.title, "version": version_of(loaded, *tables.values()), "lists": lists}
            )
            return Response(body, media_type="application/json")

        given = len(request.events) + len(request.basket or ()) + len(request.deny or ())
        is_quick = not request.explain and request.at is None and given <= FEW_EVENTS
        return work() if is_quick and len(request.scenarios) <= _FEW_LISTS else await while_wanted(work)

"""What the OpenAPI page says of errors, and the ids in its examples."""

import json
from copy import deepcopy
from typing import Any

import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel

from pipeline.serving.champions import Champions


class Error(BaseModel):
    detail: str


ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "The request is wrong, too large, or not allowed"},
    503: {"model": Error, "description": "There is no champion yet, or the event store is down"},
}


def stored_body(key: str, row: dict[str, Any]) -> dict[str, Any]:
    """Describe the body of a route that stores rows. The page can send its example, so that is empty."""
    description = (
        "What you send here is stored, and later runs use it. So the example is an empty batch, which "
        f"changes nothing. A real batch looks like this: `{json.dumps({key: [row]})}`"
    )
    return {"requestBody": {"description": description}}


def show_known_ids(app: FastAPI, champions: Champions) -> None:
    """Only for a server without a token, as the page itself never asks for one."""
    plain = app.openapi

    def with_known_ids() -> dict[str, Any]:
        document = deepcopy(plain())
        if loaded := next(iter(champions.loaded.copy().values()), None):
            log = loaded.packaged.model.log
            events = np.bincount(log.user, minlength=len(log.users)) * ~log.is_guest
            if (user := str(log.users.ids[events.argmax()])) not in champions.feed.visitors.forgotten:
                _fill(document, user, str(log.items.ids[np.bincount(log.item).argmax()]))
        return document

    app.openapi = with_known_ids  # type: ignore[method-assign]


def _fill(document: dict[str, Any], user: str, item: str) -> None:
    def example(schema: str) -> Any:
        return document["components"]["schemas"][schema]["examples"][0]

    example("RecommendRequest")["users"] = [user]
    example("SimilarRequest")["items"] = example("AudienceRequest")["items"] = [item]
    example("PredictRequest")["pairs"] = [{"user": user, "item": item}]
    parameters = document["paths"]["/recommend"]["get"]["parameters"]
    next(each for each in parameters if each["name"] == "user")["example"] = user

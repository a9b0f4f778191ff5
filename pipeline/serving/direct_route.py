"""A route that calls its endpoint without FastAPI's search for parameters, which takes a tenth of a list."""

import inspect
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class DirectRoute(APIRoute):
    """It applies where an endpoint takes only the request or its body, and returns a finished response.

    Any body that is not plainly valid goes to FastAPI, which says what is wrong with it. Dependencies are
    skipped, so nothing may rely on one. The guard checks tokens before a request comes here.
    """

    def get_route_handler(self) -> Handler:
        usual, endpoint = super().get_route_handler(), self.endpoint
        signature = inspect.signature(endpoint)
        kinds = [parameter.annotation for parameter in signature.parameters.values()]
        is_finished = signature.return_annotation is Response and inspect.iscoroutinefunction(endpoint)
        if is_finished and kinds == [Request]:
            return endpoint
        if not (is_finished and len(kinds) == 1 and self.body_field):
            return usual

        async def handle(request: Request) -> Response:
            body = await _valid_body(request, kinds[0])
            response: Response = await (usual(request) if body is None else endpoint(body))
            return response

        return handle


async def _valid_body(request: Request, kind: type[BaseModel]) -> BaseModel | None:
    if request.headers.get("content-type", "").partition(";")[0] == "application/json":
        with suppress(ValueError, RecursionError, ClientDisconnect):
            return kind.model_validate(await request.json())
    return None

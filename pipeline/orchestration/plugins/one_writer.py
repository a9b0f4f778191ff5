"""Lets requests write to Airflow's SQLite database in turn.

The API server writes its audit log on the event loop, which another request's open transaction needs in
order to commit. Left alone, the two wait for each other until a trigger or an asset event fails with a 500.
"""

import asyncio

from airflow.plugins_manager import AirflowPlugin
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import Response

_turn = asyncio.Lock()


async def _write_in_turn(request: Request, answer: RequestResponseEndpoint) -> Response:
    if request.method == "GET":
        return await answer(request)
    await request.body()  # A slow sender must not hold up the others.
    async with _turn:
        return await answer(request)


class OneWriter(AirflowPlugin):
    name = "temporec_one_writer"
    fastapi_root_middlewares = [
        {"name": name, "middleware": BaseHTTPMiddleware, "kwargs": {"dispatch": _write_in_turn}}
    ]

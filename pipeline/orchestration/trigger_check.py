"""An Airflow plugin that refuses a trigger's wrong settings in a sentence.

Airflow's own refusal prints a JSON schema and then the value, even if that is a password.
"""

import json
import re
from pathlib import Path
from typing import Any

from airflow.plugins_manager import AirflowPlugin
from airflow.sdk import conf
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_TRIGGER = re.compile(r"/api/v2/dags/(retrain|tune|study|catalogue)/dagRuns/?$")
_NOT_A_TRIGGER = b"{}"  # It lacks `logical_date`.
_UNPROCESSABLE = 422


class TriggerCheck:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        # Without the bundle, DAGs of these names are someone else's.
        self._is_ours = "TemporecBundle" in str(conf.get("dag_processor", "dag_bundle_config_list"))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (self._is_ours and scope.get("method") == "POST" and _TRIGGER.search(scope["path"])):
            return await self._app(scope, receive, send)
        body = await Request(scope, receive).body()
        refusal = await run_in_threadpool(_refusal, body)  # It may read a file.
        if not refusal:
            return await self._app(scope, _replay(body, receive), send)

        # Airflow still decides who may trigger. It gets no settings, which its audit log would keep.
        answer: list[Message] = []

        async def keep(message: Message) -> None:
            answer.append(message)

        MutableHeaders(scope=scope)["content-length"] = str(len(_NOT_A_TRIGGER))
        await self._app(scope, _replay(_NOT_A_TRIGGER, receive), keep)
        if answer[0]["status"] == _UNPROCESSABLE:
            return await JSONResponse({"detail": refusal}, 400)(scope, receive, send)
        for message in answer:
            await send(message)
        return None


def _refusal(body: bytes) -> str:
    from pipeline.orchestration.form import faults_in

    try:
        settings: Any = json.loads(body)["conf"]
    except (ValueError, KeyError, TypeError):
        return ""  # Airflow judges the request's form.
    # Only `temporec up` has this plugins folder. Elsewhere, workers may have files that this server lacks.
    sees_files = conf.get("core", "plugins_folder") == str(Path(__file__).with_name("plugins"))
    return " ".join(faults_in(settings, sees_files)) if isinstance(settings, dict) else ""


def _replay(body: bytes, receive: Receive) -> Receive:
    waiting = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return waiting.pop() if waiting else await receive()

    return replay


class TriggerCheckPlugin(AirflowPlugin):
    name = "temporec_trigger_check"
    fastapi_root_middlewares = [{"name": name, "middleware": TriggerCheck}]

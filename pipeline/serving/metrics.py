"""Prometheus metrics."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pipeline.config.recipes import MODELS
from pipeline.serving.champions import Champions

_ROUTES = ("/recommend", "/predict", "/similar", "/health", "/metrics")
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Metrics:
    def __init__(self, champions: Champions) -> None:
        self._champions = champions
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("temporec_requests", "Requests.", ["route", "status"], registry=registry)
        self.seconds = Histogram(
            "temporec_request_seconds", "Time to answer.", ["route"], buckets=_BUCKETS, registry=registry
        )
        self.rows = Counter("temporec_rows", "Rows answered.", ["model", "source"], registry=registry)
        self._version = Gauge(
            "temporec_model_version", "The version in memory.", ["model"], registry=registry
        )
        self._stale = Gauge(
            "temporec_model_stale", "1 while the alias cannot be followed.", ["model"], registry=registry
        )

    def exposition(self) -> bytes:
        for model in MODELS:
            loaded = self._champions.loaded.get(model)
            self._version.labels(model).set(loaded.version if loaded else 0)
            self._stale.labels(model).set(model in self._champions.problems)
        return generate_latest(self._registry)


class Metered:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        # A caller's own path must not become a label: there would be no end to them.
        route = scope["path"] if scope["path"] in _ROUTES else "other"
        started, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(time.perf_counter() - started)

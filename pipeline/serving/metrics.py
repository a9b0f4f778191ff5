"""Prometheus metrics."""

import collections
import os
import time
from collections.abc import Mapping, Sequence
from functools import cache, partial
from operator import attrgetter
from pathlib import Path

import psutil
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pipeline.online.results import ORIGIN, Totals
from pipeline.online.served import Served
from pipeline.serving.champions import Champions
from pipeline.serving.environment import METRICS_VARIABLE

_ROUTES = ("/recommend", "/events", "/predict", "/similar", "/health", "/metrics", "/v1/batch", "/v1/track")
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_MEASURE_SECONDS = 0.5
# Each version adds labels, and an exported list's id names its version, so a caller could make up any number.
_MOST_ORIGINS = 5_000


class Metrics:
    """The server's metrics. Several workers keep theirs in a shared folder, and any of them reports all."""

    def __init__(self, champions: Champions) -> None:
        self._champions, self._folder = champions, os.environ.get(METRICS_VARIABLE)
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        counter = partial(Counter, namespace="temporec", registry=registry)
        gauge = partial(Gauge, namespace="temporec", registry=registry, multiprocess_mode="livemax")
        seconds = Histogram(
            "temporec_request_seconds", "Time to answer.", ["route"], buckets=_BUCKETS, registry=registry
        )
        # Every request uses these four, and finding a series by its labels takes longer than counting.
        self.seconds = cache(seconds.labels)
        self.requests = cache(counter("requests", "Requests.", ["route", "status"]).labels)
        self.rows = cache(counter("rows", "Rows answered.", ["model", "source"]).labels)
        self.events = cache(counter("events", "Posted events that were taken.", ["outcome"]).labels)
        self.messages = counter("segment_messages", "Tracked messages.", ["type", "event", "outcome"])
        self._followed = counter("lists_followed", "Lists whose user has had an event since.", ["model"])
        self._hit = counter("lists_hit", "Those that held the item of that next event.", ["model"])
        self._version = gauge(
            "model_version", "The version in memory.", ["model"], multiprocess_mode="livemin"
        )
        self._stale = gauge("model_stale", "1 while the alias cannot be followed.", ["model"])
        self._lag = gauge("event_lag", "Stored events that a model has yet to take.")
        self._lag_seconds = gauge("event_lag_seconds", "Since the models last had every stored event.")
        self._failing = gauge("events_failing", "1 while events cannot be stored or followed.")
        self.logged = counter("list_log", "Served lists that were logged, or dropped.", ["outcome"])
        self.log_failing = gauge("list_log_failing", "1 while served lists cannot be logged.")
        self._lists = counter("lists", "Served lists that were logged.", ORIGIN)
        self._clicks = counter("clicks", "Positive events that were credited to lists.", ORIGIN)
        self._conversions = counter("conversions", "The conversions among them.", ORIGIN)
        self._revenue = counter("revenue", "The sum of their values, before refunds.", ORIGIN)
        self._refunds = counter("refunds", "The money that was given back for them.", ORIGIN)
        self._origins: set[tuple[str, str, str]] = set()
        for outcome in ("written", "dropped"):
            self.logged.labels(outcome)
        for outcome in ("new", "repeat"):
            self.events(outcome)
        champions.feed.hits.report = self._count_list
        if self._folder:
            champions.repeat(self._measure, _MEASURE_SECONDS)

    def exposition(self) -> bytes:
        self._measure()
        if not self._folder:
            return generate_latest(self._registry)
        for path in Path(self._folder).glob("gauge_live*.db"):
            if not psutil.pid_exists(int(path.stem.rpartition("_")[2])):
                path.unlink(missing_ok=True)
        registry = CollectorRegistry()
        MultiProcessCollector(registry, self._folder)  # type: ignore[no-untyped-call]
        return generate_latest(registry)

    def count_logged(self, lists: Sequence[Served]) -> None:
        self.logged.labels("written").inc(len(lists))
        for origin, count in collections.Counter(map(attrgetter(*ORIGIN), lists)).items():
            self._lists.labels(*self._bounded(origin)).inc(count)

    def count_credits(self, credits: Mapping[tuple[str, str, str], Totals]) -> None:
        for origin, totals in credits.items():
            origin = self._bounded(origin)
            self._clicks.labels(*origin).inc(totals.clicks)
            self._conversions.labels(*origin).inc(totals.conversions)
            self._revenue.labels(*origin).inc(totals.value)
            self._refunds.labels(*origin).inc(totals.refunds)

    def _bounded(self, origin: tuple[str, str, str]) -> tuple[str, str, str]:
        """Return the labels to count an origin under. Past a limit, new models and versions share theirs."""
        if len(self._origins) >= _MOST_ORIGINS and origin not in self._origins:
            origin = (origin[0], "other", "other")
        self._origins.add(origin)
        return origin

    def _count_list(self, model: str, is_hit: bool) -> None:
        self._followed.labels(model).inc()
        self._hit.labels(model).inc(is_hit)

    def _measure(self) -> None:
        champions, feed = self._champions, self._champions.feed
        for model in champions.models:
            loaded = champions.loaded.get(model)
            self._version.labels(model).set(loaded.version if loaded else 0)
            self._stale.labels(model).set(model in champions.problems)
        self._lag.set(feed.lag)
        self._lag_seconds.set(feed.lag_seconds)
        self._failing.set(feed.problem is not None)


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
            self._metrics.requests(route, status).inc()
            self._metrics.seconds(route).observe(time.perf_counter() - started)

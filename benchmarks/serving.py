"""`temporec serve` and `mlflow models serve`, asked over HTTP."""

import http.client
import itertools
import json
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from statistics import median

import numpy as np
import psutil

from benchmarks.harness import Row, free_port, timed
from pipeline.orchestration.servers import Servers

CALLS, CLIENTS, LOAD_SECONDS = 300, 16, 10
_POSTED, _POST_SECONDS = 20, 0.04  # 500 events a second


@contextmanager
def serving(side, *command):
    """The port and the process. Each server starts from an empty event store."""
    port = free_port()
    shutil.rmtree(side.folder / "home" / "events", ignore_errors=True)
    with Servers(side.folder) as servers:
        servers.start("server", [*command, "--port", str(port)], side.with_mlflow, side.folder)
        servers.wait_for("server", port, "/health")
        yield port, psutil.Process(servers.pid_of("server"))


@contextmanager
def client(port):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:

        def send(path, body=None):
            if body is None:
                connection.request("GET", path)
            else:
                headers = {"content-type": "application/json"}
                connection.request("POST", path, json.dumps(body).encode(), headers)
            response = connection.getresponse()
            text = response.read()
            if response.status != 200:
                sys.exit(f"{path}: {text.decode()}")

        yield send


def milliseconds(post, path, bodies):
    return 1000 * median(timed(partial(post, path, body)) for body in bodies)


def one_at_a_time(side):
    events = side.trained().live_events(60_000).to_dict("records")
    some = events[:CALLS]
    users, items = ([event[key] for event in some] for key in ("user", "item"))
    with serving(side, *side.command("serve")) as (port, _), client(port) as post:
        ask = partial(milliseconds, post, "/recommend")
        bodies = [
            [{"users": [event["user"]]} | more for more in ({}, {"events": [event]}, {"explain": True})]
            for event in some
        ]
        plain, fresh, explained = np.median([[ask([body]) for body in turn] for turn in bodies], axis=0)
        yield Row("A list", plain, "ms")
        for work, value in (("With events", fresh), ("With explain", explained)):
            yield from (Row(work, value, "ms"), Row(f"{work}, against a plain one", value / plain, "×"))
        yield Row("With 300 denied", ask({"users": [user], "deny": items} for user in users), "ms")
        yield Row("Lists for 300 users", ask([{"users": users}] * 5), "ms")
        yield Row("Similar items", milliseconds(post, "/similar", ({"items": [i]} for i in items)), "ms")
        if "rating" in some[0]:
            pairs = ({"pairs": [{"user": u, "item": i}]} for u, i in zip(users, items[::-1], strict=True))
            yield Row("A rating", milliseconds(post, "/predict", pairs), "ms")
        if side.has("serve", "--workers"):
            send = partial(milliseconds, post, "/events")
            yield Row("Posting one event", send({"events": [event]} for event in some), "ms")
            batches = ({"events": events[at : at + 5000]} for at in range(5000, len(events), 5000))
            yield Row("Posting batches of 5,000", 5000 * 1000 / send(batches), "events/s")

    theirs = ["models", "serve", "-m", "models:/default-dlda@champion", "--env-manager", "local"]
    with serving(side, str(side.programs / "mlflow"), *theirs) as (port, _), client(port) as post:
        bodies = ({"dataframe_records": [{"user": user}]} for user in users)
        yield Row("A list from mlflow models serve", milliseconds(post, "/invocations", bodies), "ms")


def under_load(side):
    """Two workers, with events flowing. A release that has neither gets one process and no events."""
    is_live = side.has("serve", "--workers")
    events = side.trained().live_events(round(LOAD_SECONDS / _POST_SECONDS) * _POSTED).to_dict("records")
    users = itertools.cycle([event["user"] for event in events])

    def ask(port, until):
        waits = []
        while time.perf_counter() < until:
            # A connection stays with one worker, so new ones even the load.
            with client(port) as post:
                waits += [timed(partial(post, "/recommend", {"users": [next(users)]})) for _ in range(50)]
        return waits

    def send(port):
        started = time.perf_counter()
        with client(port) as post:
            for turn, at in enumerate(range(0, len(events), _POSTED)):
                time.sleep(max(0, started + turn * _POST_SECONDS - time.perf_counter()))
                post("/events", {"events": events[at : at + _POSTED]})

    command = side.command("serve", *["--workers", 2] * is_live)
    with serving(side, *command) as (port, server), ThreadPoolExecutor(CLIENTS + 1) as pool:
        ask(port, time.perf_counter() + LOAD_SECONDS / 2)
        before, started = cpu_seconds(server), time.perf_counter()
        flow = [pool.submit(send, port)] if is_live else []
        waits = np.concatenate(list(pool.map(ask, [port] * CLIENTS, [started + LOAD_SECONDS] * CLIENTS)))
        yield Row(f"Lists for {CLIENTS} clients", len(waits) / (time.perf_counter() - started), "requests/s")
        for each in flow:
            each.result()
        yield Row("Their 99th percentile", 1000 * np.quantile(waits, 0.99), "ms")
        yield Row("The server's work for each", 1000 * (cpu_seconds(server) - before) / len(waits), "CPU ms")
        yield Row("The server's memory", gigabytes(server), "GB")


def cpu_seconds(server):
    return sum(times.user + times.system for times in _of_each(server, psutil.Process.cpu_times))


def gigabytes(server):
    """The memory of the server's processes, with what they share counted once."""
    sizes = _of_each(server, psutil.Process.memory_full_info)
    return sum(getattr(size, "pss", size.uss) for size in sizes) / 1e9


def _of_each(server, measure):
    for process in server.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            yield measure(process)

"""Restarts of a server whose store holds many events, and posts while its models drop old ones."""

import os
import shutil
import time
from contextlib import closing, contextmanager
from unittest.mock import patch

import httpx
import numpy as np
import psutil

from benchmarks.harness import Row, free_port
from pipeline.data.log import SECOND, EventLog
from pipeline.data.posted.store import EventStore
from pipeline.orchestration.servers import Servers, answers
from pipeline.ranking.live import MOST_EVENTS
from pipeline.serving.checkpoints import EVENTS_TO_WRITE

# A model holds the most events just before each million, which makes its checkpoint the largest.
_SOME, _MANY = 600_000, 5_950_000
_STARTS, _STORED_AT_ONCE, _POSTED_AT_ONCE = 5, 200_000, 2000
_EVENTS_PER_VISITOR, _EVENTS_PER_SECOND = 10, 10


class _Traffic:
    """Events on the log's items. Half are by its users, and half by visitors who come once."""

    def __init__(self, side):
        self._side, self._rng, self.count = side, np.random.default_rng(0), 0
        self.users, self._items = (side.events[name].to_numpy(object) for name in ("user", "item"))
        self._first = int(side.events["timestamp"].max().timestamp() + 1) * SECOND

    def next(self, count):
        number, self.count = np.arange(self.count, self.count + count), self.count + count
        user = self._rng.choice(self.users, count)
        user[::2] = [f"visitor-{at}" for at in number[::2] // (2 * _EVENTS_PER_VISITOR)]
        times = self._first + number * (SECOND // _EVENTS_PER_SECOND)
        return EventLog.from_lists(user, self._rng.choice(self._items, count), times.tolist(), {})

    def store_up_to(self, count):
        """Write straight to the store, which is much quicker than posting."""
        with (
            patch.dict(os.environ, self._side.environment, clear=True),
            closing(EventStore("default")) as store,
        ):
            with store._connection() as database:
                database.run("PRAGMA cache_size = -500000")
            while self.count < count:
                store.append(self.next(min(_STORED_AT_ONCE, count - self.count)))


def with_many_events(side):
    """The event store is emptied before and after."""
    traffic = _Traffic(side.trained())
    try:
        _empty(side)
        none = np.median([_first_list(side, traffic) for _ in range(_STARTS + 1)][1:], axis=0)
        yield from _rows("The first list, with no events", none)
        yield from _restarts(side, traffic, _SOME, none)
        yield from _posts_while_dropping(side, traffic)
        yield from _restarts(side, traffic, _MANY, none)
    finally:
        _empty(side)


def _restarts(side, traffic, count, none):
    traffic.store_up_to(count)
    _empty(side, ["checkpoints"])
    folder = side.folder / "home" / "checkpoints"
    with _started(side, traffic) as (http, cost):
        while len(list(folder.glob("*/[0-9]*"))) < len(http.get("/health").json()["versions"]):
            time.sleep(1)
    yield from _rows(f"With {count:,} events and no checkpoint", cost, none)
    usual = np.median([_first_list(side, traffic) for _ in range(_STARTS)], axis=0)
    yield from _rows(f"With {count:,} events", usual, none)
    files = folder.glob("*/*")
    yield Row(f"The checkpoints of {count:,}", sum(path.stat().st_blocks for path in files) * 512 / 1e6, "MB")
    traffic.store_up_to(count + EVENTS_TO_WRITE - 1)
    yield from _rows(f"With {count:,} and a checkpoint that is due", _first_list(side, traffic), none)


def _posts_while_dropping(side, traffic):
    """One client posts as fast as it can, from before the models prepare to drop events until after."""
    traffic.store_up_to(MOST_EVENTS * 3 // 4 - 10_000)
    answered = []
    with _started(side, traffic) as (http, _):
        while traffic.count < MOST_EVENTS + 10_000:
            events = traffic.next(_POSTED_AT_ONCE).to_frame().astype(str).to_dict("records")
            answered.append(http.post("/events", json={"events": events}))
    yield Row("Posts refused while old events are dropped", sum(each.is_error for each in answered), "posts")
    yield Row("The slowest of those posts", max(each.elapsed.total_seconds() for each in answered), "s")


@contextmanager
def _started(side, traffic):
    """Give a client, and the seconds, CPU seconds and gigabytes that the server's first list took."""
    port, began = free_port(), time.perf_counter()
    with (
        Servers(side.folder) as servers,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http,
    ):
        servers.start("server", side.command("serve", "--port", port), side.environment, side.folder)
        while not answers(port, "/health"):
            servers.check()
            time.sleep(0.02)
        http.post("/recommend", json={"users": [traffic.users[0]]}).raise_for_status()
        seconds = time.perf_counter() - began
        (server,) = psutil.Process(servers.pid_of("server")).children()
        yield http, (seconds, sum(server.cpu_times()[:2]), server.memory_info().rss / 1e9)


def _first_list(side, traffic):
    with _started(side, traffic) as (_, cost):
        return cost


def _rows(work, cost, none=None):
    yield from (Row(work, value, unit) for value, unit in zip(cost, ("s", "CPU s", "GB"), strict=True))
    if none is not None:
        yield Row(f"{work}, against none", cost[0] / none[0], "×")
        yield Row(f"{work}, against none in CPU time", cost[1] / none[1], "×")


def _empty(side, folders=("events", "checkpoints")):
    for folder in folders:
        shutil.rmtree(side.folder / "home" / folder, ignore_errors=True)

"""`temporec serve` as processes that are killed, and that share a store."""

import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial

import httpx
import psutil
import pytest

from pipeline.data.log import SECOND
from pipeline.data.posted.store import EventStore
from pipeline.orchestration.servers import answers
from pipeline.tracking.promotion import promote
from pipeline.tracking.registry import Registered
from tests.deployment.processes import is_alive, read_until, started
from tests.faults import wait_until
from tests.posting import later_events, metric, post, results
from tests.services import free_ports

DLDA = Registered("shop", "dlda")
USERS = ["new-0", "new-1", "nobody"]


@pytest.fixture
def events(add_version, small_models):
    add_version(), promote(DLDA, "1")
    return later_events(small_models["dlda"][0].log, count=4000)


@contextmanager
def server(folder, workers=1, **variables):
    """Its client makes a new connection for each request, so that any worker may answer."""
    (port,) = free_ports(1)
    url, limits = f"http://127.0.0.1:{port}", httpx.Limits(max_keepalive_connections=0)
    with (
        started(
            folder, "serve", "--port", port, "--workers", workers, TMPDIR=str(folder), **variables
        ) as process,
        httpx.Client(base_url=url, timeout=60, trust_env=False, limits=limits) as http,
    ):
        for _ in range(workers):
            read_until(process, "Answering from")
        wait_until(lambda: answers(port, "/health"), 60)
        yield process, http


def stored():
    with closing(EventStore("shop")) as store:
        rows = [row for page in store.pages() for row in page.rows]
    return [{"user": row[0], "item": row[1], "rating": row[3], "timestamp": row[2] // SECOND} for row in rows]


def unbroken():
    """Kernels are compiled with leave to reorder sums, so scores need not agree in their last digits."""
    model = DLDA.load(DLDA.champion()).model
    with closing(EventStore("shop")) as store:
        for page in store.pages():
            model.update(page.log)
    return [pytest.approx(row, abs=1e-5) for row in model.recommend(USERS).to_dict("records")]


def require_unbroken_lists(*clients):
    """Wait until every worker gives them. If one never does, show how it differs, and its health."""
    lists, turns = unbroken(), clients * 10
    with suppress(AssertionError):
        wait_until(lambda: all(results(http, USERS) == lists for http in turns), 120)
        return
    for http in turns:
        assert results(http, USERS) == lists, (metric(http, "event_lag"), http.get("/health").text)


def post_patiently(http, batch):
    """On a loaded machine a write may take so long that the server asks for the batch again."""
    wait_until(lambda: http.post("/events", json={"events": batch}).status_code == 200, 120)


def in_time_order(events):
    return sorted(events, key=lambda event: event["timestamp"])


def test_every_acknowledged_event_outlives_kill_9_and_workers_end_with_their_parent(events, tmp_path):
    batches = [events[start : start + 20] for start in range(0, len(events), 20)]
    acknowledged, enough = [], threading.Event()

    def send(http, share):
        with suppress(httpx.TransportError):
            for batch in share:
                post_patiently(http, batch)
                acknowledged.append(batch)
                if len(acknowledged) >= 30:
                    enough.set()

    with server(tmp_path) as (process, http), ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(send, http, batches[first:100:3]) for first in range(3)]
        assert enough.wait(120)
        process.kill()
    for client in clients:
        client.result()
    kept = stored()
    whole = [batch for batch in batches if batch[0] in kept]
    assert in_time_order(kept) == list(itertools.chain(*whole))
    assert all(batch in whole for batch in acknowledged)

    with server(tmp_path, workers=2) as (process, http):
        assert results(http, USERS) == unbroken()
        with ThreadPoolExecutor(4) as pool:
            overlapping = (events[start : start + 400] for start in range(0, len(events), 200))
            list(pool.map(partial(post_patiently, http), overlapping))
        assert in_time_order(stored()) == events
        require_unbroken_lists(http)
        assert {metric(http, 'events_total{outcome="new"}') for _ in range(10)} == {len(events) - len(kept)}
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        wait_until(lambda: not any(map(is_alive, family)), 120)
    assert not list(tmp_path.glob("temporec-metrics-*"))


@pytest.mark.services
def test_two_servers_on_one_postgresql_give_the_same_lists(events, postgres_url, tmp_path, monkeypatch):
    import psycopg

    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute("CREATE DATABASE two_servers")
        monkeypatch.setenv("TEMPOREC_EVENT_STORE", f"{postgres_url.rpartition('/')[0]}/two_servers")
        with server(tmp_path) as (_, one), server(tmp_path, workers=2) as (process, other):

            def send(number):
                """Each batch overlaps the next, which goes to the other server."""
                return post((one, other)[number % 2], events[number * 50 :][:100])["new"]

            with ThreadPoolExecutor(4) as pool:
                assert sum(pool.map(send, range(59))) == 3000
            require_unbroken_lists(one, other)
            lists = unbroken()

            admin.execute("ALTER DATABASE two_servers ALLOW_CONNECTIONS false")
            admin.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'two_servers'"
            )
            wait_until(lambda: one.get("/health").json()["status"] == "degraded", 30)
            refusal = one.post("/events", json={"events": events})
            assert refusal.status_code == 503 and results(one, USERS) == lists
            assert admin.info.password not in refusal.text + one.get("/health").text
            admin.execute("ALTER DATABASE two_servers ALLOW_CONNECTIONS true")
            wait_until(lambda: one.get("/health").json()["status"] == "ok", 30)
            assert post(one, events)["new"] == 1000
            require_unbroken_lists(other)

            family = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(signal.SIGTERM)
            assert process.wait(30) == 0
            wait_until(lambda: not any(map(is_alive, family)), 5)

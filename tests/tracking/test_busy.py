"""A server with several requests at once, and with clients that give up."""

import asyncio
import json
import socket
import threading

import httpx
import pytest

from pipeline.recommender import kinds
from pipeline.serving.app import create_app
from pipeline.serving.champions import Champions
from pipeline.tracking.promotion import promote
from pipeline.tracking.registry import Registered
from tests.faults import wait_until
from tests.posting import without_ids


@pytest.fixture
def users(add_version, small_models):
    add_version()
    promote(Registered("shop", "dlda"), "1")
    return small_models["dlda"][0].log.users.ids.tolist()


@pytest.fixture
def blocks(monkeypatch):
    """The size of each block of users that is ranked. While `go` is clear, they wait."""
    sizes, go, rank = [], threading.Event(), kinds.rank

    def counted(context, rankers, queries, shape):
        sizes.append(len(queries))
        assert go.wait(60)
        return rank(context, rankers, queries, shape)

    go.set()
    monkeypatch.setattr(kinds, "rank", counted)
    return sizes, go


def test_requests_that_arrive_together_share_calls_and_get_their_own_answers(users, blocks):
    champions, (sizes, _) = Champions("shop"), blocks
    champions.refresh()
    bodies = [{"users": [user]} for user in (*users[:9], users[0], "nobody", 7, f" {users[1]} ")]
    bodies += [{"users": [users[0]], "n": 3}, {"users": [users[2]], "at": "soon"}] * 2
    bodies += [{"users": [users[0]], "repeats": "only"}, {"users": [users[0]], "allow": []}]

    async def ask():
        transport = httpx.ASGITransport(create_app(champions))
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http:
            alone = [await http.post("/recommend", json=body) for body in bodies]
            sizes.clear()
            return alone, await asyncio.gather(*(http.post("/recommend", json=body) for body in bodies))

    for alone, together in zip(*asyncio.run(ask()), strict=True):
        assert alone.status_code == together.status_code
        rows = [pytest.approx(row, abs=1e-5) for row in without_ids(alone.json().get("results", []))]
        assert without_ids(together.json().get("results", [])) == rows
    assert max(sizes) == 8 and len(sizes) < len(bodies) / 2
    champions.stop()


def test_work_stops_when_the_client_hangs_up(users, serve, blocks):
    (http, champions), (sizes, go) = serve(), blocks
    champions.loaded["dlda"].packaged.model.threads = 1
    body = json.dumps({"users": list(range(1000))})
    head = "POST /recommend HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\n"
    sizes.clear()
    go.clear()
    with socket.create_connection(("127.0.0.1", http.base_url.port)) as client:
        client.sendall(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
        wait_until(lambda: sizes, 60, 0.01)
    for _ in range(3):  # By the last answer, the server has seen the hang-up.
        http.get("/health")
    go.set()
    wait_until(lambda: 'route="/recommend",status="499"} 1.0' in http.get("/metrics").text, 60, 0.01)
    assert sizes == [64]
    assert len(http.post("/recommend", json={"users": list(range(1000)), "n": 1}).json()["results"]) == 1000

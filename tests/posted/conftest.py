import uuid
from contextlib import closing

import psycopg
import pytest

from pipeline.data.posted.store import EventStore


@pytest.fixture(
    params=["sqlite", *(pytest.param(name, marks=pytest.mark.services) for name in ("postgres", "pgbouncer"))]
)
def store(request, monkeypatch):
    if request.param != "sqlite":
        monkeypatch.setenv("TEMPOREC_EVENT_STORE", request.getfixturevalue(f"{request.param}_url"))
    with closing(EventStore(uuid.uuid4().hex)) as store:
        yield store


@pytest.fixture
def database_in(postgres_url, monkeypatch):
    """Makes a new PostgreSQL database in an encoding, and makes it the event store."""

    def create(encoding):
        name = f"log_{uuid.uuid4().hex}"
        with psycopg.connect(postgres_url, autocommit=True) as database:
            database.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
        url = f"{postgres_url.rpartition('/')[0]}/{name}"
        monkeypatch.setenv("TEMPOREC_EVENT_STORE", url)
        return url

    return create

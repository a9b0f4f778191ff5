import uuid
from contextlib import closing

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

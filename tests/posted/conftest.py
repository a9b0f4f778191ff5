import uuid
from contextlib import closing

import pytest

from pipeline.data.posted.store import EventStore


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.services)])
def store(request, monkeypatch):
    if request.param == "postgresql":
        monkeypatch.setenv("TEMPOREC_EVENT_STORE", request.getfixturevalue("postgres_url"))
    with closing(EventStore(uuid.uuid4().hex)) as store:
        yield store

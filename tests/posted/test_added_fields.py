"""A line in the table of event fields is all that a new field needs."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from pipeline.data.events import as_events
from pipeline.data.posted.connections import StoreError
from pipeline.data.posted.store import EventStore
from tests.posted.later_release import EARLIER


def later_release(step, name, folder):
    command = [sys.executable, "-m", "tests.posted.later_release", step, name, folder]
    ended = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def store(request):
    """A store in a database of its own, as its table is changed."""
    if request.param == "postgres":
        request.getfixturevalue("database_in")("UTF8")
    with closing(EventStore("shop")) as store:
        yield store


def test_a_field_goes_from_a_file_and_a_post_through_a_snapshot_into_a_saved_model(mlflow_home, tmp_path):
    later_release("carry", "shop", tmp_path)


def test_an_existing_store_gains_the_columns_while_several_servers_use_it(store, tmp_path):
    store.append(as_events(EARLIER))
    store.prune(next(store.pages()), [0, 1])
    (tmp_path / "digest").write_text(as_events(EARLIER).digest())
    later_release("upgrade", store.name, tmp_path)

    # A server that has not been upgraded goes on, but may not prune what it cannot keep whole.
    assert store.append(as_events([EARLIER[3], EARLIER[3] | {"item": "other"}])) == 1
    with pytest.raises(StoreError, match="has the field 'key'"):
        store.prune(next(store.pages()), [0])
    assert len(store.everything()) == 7
    later_release("forget", store.name, tmp_path)
    assert store.everything()["user"].to_pylist() == ["old"] * 5

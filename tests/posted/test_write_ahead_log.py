"""SQLite before 3.51.3 can lose commits when one connection writes during another's checkpoint."""

import sqlite3
from contextlib import closing, suppress
from functools import partial
from types import SimpleNamespace

import pytest

from pipeline.data.events import as_events
from pipeline.data.place import Place
from pipeline.data.posted.connections import StoreError
from pipeline.data.posted.databases import Listed
from pipeline.data.posted.store import EventStore


def view(user):
    return as_events([{"user": user, "item": "i", "timestamp": 1_700_000_000}])


@pytest.mark.parametrize(
    ("statement", "action"),
    [
        ("COMMIT", lambda store: store.append(view("b"))),
        ("wal_checkpoint", lambda store: store.prune(store.read(Place(), 1), [0])),
        ("wal_checkpoint", lambda store: store.purge(Listed(frozenset("a"), 0, 1))),
    ],
    ids=["post", "prune", "forget"],
)
def test_no_write_gets_in_until_a_checkpoint_has_ended(statement, action, monkeypatch):
    """The other writer tries at the end of the statement, where SQLite's own lock is free again."""
    tries, writes = [], []

    class Interrupted(sqlite3.Connection):
        def execute(self, sql, *values):
            return self.then_write(sql, super().execute(sql, *values).fetchall())

        def executescript(self, sql):
            return self.then_write(sql, super().executescript(sql).fetchall())

        def then_write(self, sql, rows):
            if statement in sql and not tries:
                tries.append(sql)
                with suppress(StoreError):
                    writes.append(other.append(view("racer")))
            return SimpleNamespace(fetchall=lambda: rows)

    with closing(EventStore("shop")) as store, closing(EventStore("shop")) as other:
        other.append(view("a"))
        monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Interrupted))
        action(store)
        assert len(tries) == 1 and not writes
        assert other.append(view("racer")) == 1

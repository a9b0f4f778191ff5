"""Forgetting leaves nothing of a user in SQLite's files, and rewrites them only where it must."""

import random
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from pipeline.data.forgotten import Forgotten
from pipeline.data.posted import connections
from pipeline.data.posted.databases import Listed
from pipeline.data.posted.store import EventStore
from pipeline.online.served import Served, ServedLists

USERS = [f"user-{number:04}." for number in range(1000)]


@pytest.fixture
def statements(monkeypatch):
    """All that SQLite runs."""
    seen, connect = [], sqlite3.connect

    def traced(*arguments, **options):
        database = connect(*arguments, **options)
        database.set_trace_callback(seen.append)
        return database

    monkeypatch.setattr(sqlite3, "connect", traced)
    return seen


@pytest.fixture
def stores(statements):
    """A store with served lists. Their users come in random order, so the index rearranges its pages."""
    choose = random.Random(0).choice
    with closing(EventStore("shop")) as events, closing(ServedLists("shop")) as lists:
        lists.append([Served(f"{n:06}", choose(USERS), n, "", "", "", "", "", ["i"]) for n in range(8000)])
        yield events, lists


def left_of(users, events):
    content = b"".join(path.read_bytes() for path in Path(events.label).parent.glob("shop.db*"))
    return [user for user in users if user.encode() in content]


def test_the_file_is_rewritten_only_if_it_keeps_bytes_of_the_user(stores, statements):
    (events, lists), gone = stores, USERS[::2]
    lists.forget(Forgotten().adding(gone))
    events.purge(Listed(frozenset(), 0, 0))
    remains = left_of(gone, events)
    assert 0 < len(remains) < len(gone)
    events.purge(Listed(frozenset(gone) - set(remains), 0, 1))
    assert "VACUUM" not in statements
    events.purge(Listed(frozenset(remains[:1]), 1, 2))
    assert not left_of(gone, events)


@pytest.mark.parametrize(("version", "before"), [(0, 0), (1, 3)], ids=["released", "cut short"])
def test_it_is_rewritten_once_where_earlier_deletions_are_unchecked(stores, statements, version, before):
    events, _ = stores
    with closing(sqlite3.connect(events.label)) as database:
        database.execute(f"PRAGMA user_version = {version}")
    events.purge(Listed(frozenset(["one"]), before, before + 1))
    events.purge(Listed(frozenset(["another"]), before + 1, before + 2))
    assert statements.count("VACUUM") == 1


def test_it_outlasts_a_reader_that_keeps_the_write_ahead_log(stores, monkeypatch):
    events, lists = stores
    with closing(sqlite3.connect(events.label, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM temporec_lists").fetchall()
        lists.forget(Forgotten().adding(USERS[:1]))
        purge = partial(events.purge, Listed(frozenset(USERS[:1]), 0, 1))
        with pytest.raises(connections.StoreBusy, match="a reader keeps"):
            purge()
        monkeypatch.setattr(connections.time, "sleep", lambda seconds: reader.rollback())
        connections.patiently(purge)
    assert not left_of(USERS[:1], events)


def test_no_list_is_missed_where_a_page_ends(stores, monkeypatch):
    _, lists = stores
    monkeypatch.setattr(connections, "_PAGE", 101)
    assert lists.of_forgotten(Forgotten().adding(USERS)) == lists.read()["user"].value_counts().to_dict()

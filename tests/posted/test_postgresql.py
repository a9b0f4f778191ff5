"""PostgreSQL as the event store and as a source: behind a pooler, and in other encodings."""

import uuid
from contextlib import closing

import psycopg
import pytest

from pipeline.data.changes import Change
from pipeline.data.events import as_events
from pipeline.data.posted import databases
from pipeline.data.posted.connections import StoreError
from pipeline.data.posted.databases import Listed
from pipeline.data.posted.items import ItemStore
from pipeline.data.posted.store import EventStore
from pipeline.data.reading import read_log
from pipeline.errors import InputError

pytestmark = pytest.mark.services
NOON = 1_700_000_000


def views(*users):
    return as_events([{"user": user, "item": "é", "timestamp": NOON + at} for at, user in enumerate(users)])


def run(url, statement):
    with psycopg.connect(url, autocommit=True, client_encoding="utf8") as database:
        cursor = database.execute(statement)
        return cursor.fetchall() if cursor.description else []


def session_of(url):
    settings = run(url, "SELECT name, setting FROM pg_settings")
    return settings, run(url, "SELECT name FROM pg_prepared_statements UNION SELECT name FROM pg_cursors")


def test_the_store_leaves_nothing_in_a_pooled_session(pgbouncer_url, monkeypatch):
    monkeypatch.setenv("TEMPOREC_EVENT_STORE", pgbouncer_url)
    before, name = session_of(pgbouncer_url), uuid.uuid4().hex
    with closing(EventStore(name)) as one, closing(EventStore(name)) as other:
        for user in range(20):
            assert [store.append(views(user)) for store in (one, other)] == [1, 0]
        assert len(one.everything()) == 20
        assert session_of(pgbouncer_url) == before


def test_a_source_leaves_nothing_in_a_pooled_session(pgbouncer_url):
    table, before = f"log_{uuid.uuid4().hex}", session_of(pgbouncer_url)
    rows = f"SELECT n % 5 AS user_id, n AS item_id, {NOON} + n AS timestamp FROM generate_series(1, 50) n"
    run(pgbouncer_url, f"CREATE TABLE {table} AS {rows}")
    assert len(read_log(pgbouncer_url, table=table)) == len(read_log(pgbouncer_url, query=rows)) == 50
    run(pgbouncer_url, f"DROP TABLE {table}")
    assert session_of(pgbouncer_url) == before


def test_a_locked_table_fails_a_read_and_a_rewrite_in_place_of_hanging(database_in):
    url = database_in("UTF8")
    with closing(EventStore("shop")) as store, psycopg.connect(url) as other:
        store.append(views("a"))
        other.execute("LOCK TABLE temporec_events")
        with pytest.raises(StoreError, match="lock timeout"):
            store.everything()
        other.rollback()
        other.execute("SELECT count(*) FROM temporec_events")
        with pytest.raises(StoreError, match="lock timeout"):
            store.purge(Listed(frozenset("a"), 0, 1))


def test_a_store_in_sql_ascii_keeps_every_id(database_in):
    database_in("SQL_ASCII")
    with closing(EventStore("shop")) as store:
        assert [store.append(views("a", "东京", "🙂")) for _ in range(2)] == [3, 0]
        assert store.everything()["user"].to_pylist() == ["a", "东京", "🙂"]


def test_no_store_is_made_in_an_encoding_that_lacks_characters(database_in):
    database_in("LATIN1")
    with closing(EventStore("shop")) as store, pytest.raises(StoreError, match=r"is LATIN1.*'UTF8'"):
        store.append(views("a"))


def test_an_older_store_in_such_an_encoding_opens_and_refuses_what_it_cannot_hold(database_in):
    run(database_in("LATIN1"), databases.TABLES.format(storage=""))
    with closing(EventStore("shop")) as store, closing(ItemStore("shop")) as items:
        store.append(views("zoë"))
        for post in (
            lambda: store.append(views("a", "东京")),
            lambda: items.put([Change("a", "title", "🙂")]),
        ):
            with pytest.raises(InputError, match="LATIN1"):
                post()
        assert store.everything()["user"].to_pylist() == ["zoë"]


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_a_source_in_another_encoding_gives_its_ids(database_in, encoding):
    url = database_in(encoding)
    run(url, f"CREATE TABLE log AS SELECT 'zoë' AS user_id, 'café' AS item_id, {NOON} AS timestamp")
    log = read_log(url)
    assert (list(log.users.ids), list(log.items.ids)) == (["zoë"], ["café"])

"""Forgetting leaves nothing of a user in PostgreSQL's files or statistics, or else it fails."""

import uuid
from contextlib import closing

import psycopg
import pytest

from pipeline.data.events import as_events
from pipeline.data.forgotten import Forgotten
from pipeline.data.posted.connections import StoreError
from pipeline.data.posted.databases import Listed
from pipeline.data.posted.store import EventStore
from pipeline.data.posted.users import UserStore
from pipeline.data.user_updates import as_user_updates

pytestmark = pytest.mark.services
LEAVER, STAYER, BASKET = "leaver-4711", "stayer-1234", "basket-0815"
FORGOTTEN = Forgotten().adding([LEAVER])


@pytest.fixture
def admin(postgres_url, monkeypatch):
    """A superuser's connection to a new database, which is the event store."""
    name = f"events_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
    monkeypatch.setenv("TEMPOREC_EVENT_STORE", url := f"{postgres_url.rpartition('/')[0]}/{name}")
    with psycopg.connect(url, autocommit=True) as database:
        yield database


def post(admin, *users, name="shop"):
    events = [
        {"user": user, "item": "mug", "timestamp": 1_700_000_000 + n, "basket": BASKET * (user == LEAVER)}
        for user in users
        for n in range(20)
    ]
    with closing(EventStore(name)) as store:
        store.append(as_events(events))
    admin.execute("ANALYZE")


def forget():
    with closing(EventStore("shop")) as store:
        store.forget(FORGOTTEN)
        store.purge(Listed(frozenset([LEAVER]), 0, 1))


def holders(admin, text):
    """Return the tables and views in whose rows or files `text` is."""
    admin.execute("CHECKPOINT")
    statistics = "SELECT pg_stats::text FROM pg_stats WHERE tablename = 'temporec_events'"
    found = {"pg_stats"} if text in str(admin.execute(statistics).fetchall()) else set()
    for table in ("temporec_events", "pg_statistic"):
        (content,) = admin.execute("SELECT pg_read_binary_file(pg_relation_filepath(%s))", [table]).fetchone()
        found |= {table} if text.encode() in content else set()
    return found


@pytest.mark.parametrize("others", [[STAYER], []], ids=["others stay", "the table is emptied"])
def test_neither_files_nor_statistics_keep_the_user(admin, others):
    post(admin, LEAVER, *others)
    assert holders(admin, LEAVER) == {"temporec_events", "pg_stats", "pg_statistic"}
    forget()
    assert holders(admin, LEAVER) == holders(admin, BASKET) == set()
    assert admin.execute("SELECT count(*) FROM temporec_events").fetchone() == (20 * len(others),)


def test_neither_files_nor_statistics_keep_attributes_or_logins(admin):
    def content():
        admin.execute("ANALYZE; CHECKPOINT")
        query = "SELECT pg_read_binary_file(pg_relation_filepath(%s))"
        tables = "temporec_attributes", "temporec_logins", "pg_statistic"
        return b"".join(admin.execute(query, [table]).fetchone()[0] for table in tables)

    traces = LEAVER, "phone-0042", "secret-town"
    records = [{"user": LEAVER, "anonymous": traces[1], "town": traces[2]}, {"user": STAYER, "town": "Ribe"}]
    with closing(UserStore("shop")) as users:
        users.put(as_user_updates(records))
        assert all(trace.encode() in content() for trace in traces)
        users.forget(FORGOTTEN)
    forget()
    assert not any(trace.encode() in content() for trace in traces) and b"Ribe" in content()


def test_a_view_and_the_same_id_under_another_name_are_no_obstacle(admin):
    post(admin, LEAVER)
    post(admin, LEAVER, name="other")
    admin.execute("CREATE VIEW users AS SELECT DISTINCT name, user_id FROM temporec_events")
    forget()
    assert admin.execute("SELECT * FROM users").fetchall() == [("other", LEAVER)]


def test_it_fails_while_an_older_transaction_keeps_the_deleted_rows(admin):
    post(admin, LEAVER, STAYER)
    admin.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    with pytest.raises(StoreError, match="deleted rows remain in temporec_events, because an older"):
        forget()
    admin.execute("COMMIT")
    assert "temporec_events" in holders(admin, LEAVER)
    forget()
    assert holders(admin, LEAVER) == set()


@pytest.mark.parametrize("owns_tables", [False, True])
def test_a_user_who_is_no_superuser_must_own_the_tables(admin, monkeypatch, owns_tables):
    post(admin, LEAVER, STAYER)
    role, password, info = f"app_{uuid.uuid4().hex}", uuid.uuid4().hex, admin.info
    admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{password}'")
    admin.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}")
    url = f"postgresql://{role}:{password}@{info.host}:{info.port}/{info.dbname}"
    monkeypatch.setenv("TEMPOREC_EVENT_STORE", url)
    if owns_tables:
        for table in ("temporec_events", "temporec_pruned"):
            admin.execute(f"ALTER TABLE {table} OWNER TO {role}")
        forget()
        assert holders(admin, LEAVER) <= {"pg_statistic"}
    else:
        with pytest.raises(StoreError, match="only its owner may rewrite"):
            forget()

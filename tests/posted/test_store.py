import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from pipeline.data.changes import Change
from pipeline.data.events import as_events
from pipeline.data.forgotten import Forgotten
from pipeline.data.place import Place
from pipeline.data.posted.connections import StoreError
from pipeline.data.posted.databases import Listed
from pipeline.data.posted.items import ItemStore
from pipeline.data.posted.store import EventStore
from pipeline.errors import InputError

NOON = 1_700_000_000


def views(user, items):
    return as_events([{"user": user, "item": item, "timestamp": NOON + item} for item in items])


def stored(store):
    return [row[:2] for page in store.pages() for row in page.rows]


def test_every_field_comes_back_and_names_are_kept_apart(store):
    log = as_events(
        [
            {"user": "007", "item": "é'; --?%s\t\\", "timestamp": NOON + 0.25, "rating": 0, "event": "View"},
            {"item": "1e5", "timestamp": NOON + 1, "basket": 7, "quantity": -1.5},
        ]
    )
    assert store.append(log) == 2
    assert store.read(Place(), 10).log.digest() == log.digest()
    with closing(EventStore(f"{store.name}-2")) as other:
        assert stored(other) == [] and other.append(log) == 2


def test_a_repeat_is_stored_once_however_it_is_batched(store):
    assert [store.append(views("a", items)) for items in ([5, 6], [5, 6], [1, 6, 7, 7])] == [2, 0, 2]
    assert stored(store) == [("a", "5"), ("a", "6"), ("a", "1"), ("a", "7")]
    assert store.head().position == 4


def test_the_writer_gets_the_page_that_a_reader_would(store):
    rated = as_events([{"user": "b", "item": "é", "timestamp": NOON, "rating": 4, "event": "View"}])
    for log in (views("a", [5, 6]), views("a", [6, 7]), rated):
        before = store.head()
        after, page = store.add(log)
        assert after == before and replace(page, positions=list(page.positions)) == store.read(before, 10)
    assert store.add(rated) is None


def test_a_reader_beside_racing_writers_sees_one_order_with_no_gap(store):
    def write(writer):
        with closing(EventStore(store.name)) as own:
            return sum(own.append(views(writer % 2, range(n, n + 5))) for n in range(0, 120, 3))

    place, seen = Place(), []
    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, writer) for writer in range(4)]
        while not all(writer.done() for writer in writers) or place != store.head():
            page = store.read(place, 7)
            place = page.end
            seen += zip(page.positions, page.rows, strict=True)
    assert sum(writer.result() for writer in writers) == 244
    assert [position for position, _ in seen] == list(range(1, 245))
    assert [row[:2] for _, row in seen] == stored(store)


def test_pruned_events_leave_the_replay_and_stay_for_runs(store):
    store.append(views("a", range(5)))
    whole = store.everything()
    store.prune(next(store.pages()), [0, 1, 4])
    assert stored(store) == [("a", "2"), ("a", "3")]
    assert store.everything().sort_by("timestamp") == whole
    store.append(views("b", [9]))
    assert store.read(Place(), 10).positions == [3, 4, 6]


def test_the_file_is_private_and_made_by_the_first_event(home):
    with closing(EventStore("shop")) as store:
        store.check()
        assert stored(store) == [] and not home.exists()
        store.append(views("a", [1]))
        assert [path.stat().st_mode & 0o077 for path in (home / "events").iterdir()] == [0] * 3


def test_a_store_that_was_deleted_is_made_again_and_read_from_its_start():
    with closing(EventStore("shop")) as store:
        store.append(views("a", [1]))
        place = store.head()
        Path(store.label).unlink()
        store.append(views("b", [1, 2]))
    with closing(EventStore("shop")) as store:
        assert [row[0] for row in store.read(place, 10).rows] == ["b", "b"]


def test_another_format_is_refused():
    with closing(EventStore("shop")) as store:
        store.append(views("a", [1]))
        with closing(sqlite3.connect(store.label)) as database, database:
            database.execute("UPDATE temporec_stores SET format = 2")
        for use in (store.head, lambda: store.append(views("a", [2]))):
            with pytest.raises(StoreError, match="has format 2"):
                use()


def test_an_address_of_another_kind_is_refused_without_its_password(monkeypatch):
    monkeypatch.setenv("TEMPOREC_EVENT_STORE", "mysql://me:hunter2@127.0.0.1/shop")
    with pytest.raises(InputError, match="postgresql://") as refusal:
        EventStore("shop")
    assert "hunter2" not in str(refusal.value)


def test_a_forgotten_user_is_deleted_and_refused(store):
    for user in ("leaver-4711", "stayer"):
        store.append(views(user, range(400)))
    page = store.read(Place(), 1000)
    store.prune(page, range(200, 600))
    with closing(EventStore(store.name)) as other:
        other.append(views("stayer", [400]))  # A server, whose connection stays open.
        forgotten = Forgotten().adding(["leaver-4711", "12"])
        assert store.of_forgotten(forgotten) == {"leaver-4711": 400}
        store.forget(forgotten)
        store.purge(Listed(frozenset(["leaver-4711", "12"]), 0, 2))
        assert [other.append(views(user, [401])) for user in ("leaver-4711", "12.0", "stayer")] == [0, 0, 1]
        assert store.everything()["user"].to_pylist() == ["stayer"] * 402
        for path in Path(store.label).parent.glob(f"{store.name}*"):
            assert b"leaver-4711" not in path.read_bytes()


def test_an_items_cell_keeps_its_newest_value(store):
    with closing(ItemStore(store.name)) as items, closing(ItemStore(f"{store.name}-2")) as other:
        items.put([Change(f"é'?{n}", "stock", "1") for n in range(1200)])
        first, cells = items.read(), items.cells()
        items.put([Change("é'?0", "stock", "2"), Change("é'?0", "stock", "3")])
        assert items.read(first.end).changes == [("é'?0", "stock", "3")]
        assert len(items.read().changes) == 1200 and not other.read().changes
        items.clear(cells)
        assert items.read().changes == [("é'?0", "stock", "3")]
        assert items.cleared_at() and not other.cleared_at()

"""Reading on after the event store is restored from a backup."""

import time
from contextlib import closing

import pytest

from pipeline.data.changes import Change
from pipeline.data.events import as_events
from pipeline.data.place import Place
from pipeline.data.posted.items import ItemStore
from pipeline.migrations.places import completed_place
from tests.restoring import restored_afterwards


def post(store, *users):
    for user in users:
        store.append(as_events([{"user": user, "item": "i", "timestamp": 1_700_000_000}]))


def users_after(store, place):
    return [row[0] for page in store.pages(place) for row in page.rows]


@pytest.mark.parametrize("new", ["x", "xy", "xyz"])
def test_a_reader_is_given_the_events_that_reuse_its_positions(store, new):
    post(store, *"ab")
    kept = store.head()
    with restored_afterwards(store):
        post(store, *"cd")
        lost = [store.read(kept, 1).end, store.head()]
    post(store, *new)
    assert users_after(store, kept) == [*new]
    assert [users_after(store, place) for place in lost] == [[*"ab", *new]] * 2


def test_a_prune_neither_looks_like_a_restore_nor_hides_one(store):
    post(store, *"ab")
    kept = store.head()
    with restored_afterwards(store):
        post(store, *"cd")
        lost = store.head()
    post(store, *"xyz")
    store.prune(store.read(Place(), 10), [1, 3])
    assert users_after(store, kept) == [*"xz"] and users_after(store, lost) == [*"axz"]


def test_a_place_of_release_0_2_is_judged_by_when_it_was_recorded(store):
    post(store, *"ab")
    with restored_afterwards(store):
        post(store, *"cd")
        recorded = time.time_ns() // 10**6 + 1
        time.sleep(0.002)
    post(store, *"xyz")
    kept, lost = (Place(store.head().identity, position) for position in (2, 4))
    assert users_after(store, completed_place(kept, recorded, store.received_at)) == [*"xyz"]
    assert completed_place(lost, recorded, store.received_at) is None


def test_items_are_read_on_and_a_lost_change_is_noticed(store):
    with closing(ItemStore(store.name)) as items:
        items.put([Change("a", "stock", "1")])
        kept = items.read()
        with restored_afterwards(store):
            items.put([Change("a", "stock", "2")])
            lost = items.read()
            assert not items.has_lost(kept) and not items.has_lost(lost)
        items.put([Change("b", "stock", "3")])
        assert items.read(lost.end).changes == [("b", "stock", "3")]
        assert items.has_lost(lost) and not items.has_lost(kept)

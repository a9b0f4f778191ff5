"""A server whose event store is restored from a backup."""

import pytest

from pipeline.data.forgotten import Forgotten
from pipeline.tracking.promotion import promote
from pipeline.tracking.registry import Registered
from tests.posting import later_events, post, results
from tests.restoring import restored_afterwards

DLDA = Registered("shop", "dlda")
USERS = ["new-0", "new-1", "nobody"]


@pytest.fixture
def events(small_models):
    return later_events(*(model.log for model in small_models["dlda"]), count=150)


def sources(http, user):
    return {row["source"] for row in results(http, [user])}


def test_it_takes_the_new_events_at_once_and_then_answers_as_a_new_server(add_version, serve, events):
    add_version(), promote(DLDA, "1")
    (http, champions), (other, _) = serve(), serve()
    post(http, events[:50])
    with restored_afterwards(champions.feed.store):
        post(http, events[50:100])
    known_item = results(http, ["nobody"])[0]["item"]
    post(other, [*events[100:149], events[149] | {"user": "late", "item": known_item}])
    champions.feed.poll()
    assert sources(http, "late") == {"model"}
    champions.refresh()
    assert results(http, USERS) == results(serve()[0], USERS)
    reloaded = champions.loaded["dlda"]
    champions.feed.poll(), champions.refresh()
    assert champions.loaded["dlda"] is reloaded


def test_it_drops_the_items_that_the_store_has_lost(add_version, serve, events):
    add_version(), promote(DLDA, "1")
    http, champions = serve()
    post(http, events[:50])
    lists = results(http, USERS)
    with restored_afterwards(champions.feed.store):
        http.post("/items", json={"items": [{"item": lists[0]["item"], "available": False}]})
        assert results(http, USERS) != lists
    champions.feed.poll(), champions.refresh()
    assert results(http, USERS) == lists


def test_it_does_not_take_back_a_user_who_was_forgotten_after_the_backup(add_version, serve, events):
    add_version(), promote(DLDA, "1")
    http, champions = serve()
    post(http, [events[0] | {"user": "leaver", "item": results(http, ["nobody"])[0]["item"]}])
    assert sources(http, "leaver") == {"model"}
    with restored_afterwards(champions.feed.store):
        post(http, events[:50])
        champions.feed.store.forget(Forgotten().adding(["leaver"]))
        champions.drop_forgotten()
    champions.feed.poll(), champions.refresh()
    assert sources(http, "leaver") == {"fallback"}


@pytest.mark.parametrize("fields", [3, 2], ids=["today", "release 0.2.0"])
def test_a_version_that_was_trained_on_lost_events_takes_the_new_ones(add_version, serve, events, fields):
    add_version(), promote(DLDA, "1")
    http, champions = serve()
    post(http, events[:50])
    with restored_afterwards(champions.feed.store):
        post(http, events[50:100])
        add_version(snapshot="s2", read_at=1, posted=champions.feed.store.head()[:fields])
    known_item = results(http, ["nobody"])[0]["item"]
    post(http, [events[100] | {"user": "late", "item": known_item}, *events[101:], *events[50:60]])
    promote(DLDA, "2")
    assert sources(serve()[0], "late") == {"model"}

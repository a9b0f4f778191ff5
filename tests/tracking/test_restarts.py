"""A server starts from a checkpoint, and passes over one that it cannot trust."""

import shutil

import pytest

from pipeline.data.changes import as_changes
from pipeline.data.events import as_events
from pipeline.data.forgotten import Forgotten
from pipeline.serving import checkpoints, feed
from pipeline.serving.champions import Champions
from pipeline.shop.checkpoints import checkpoint_folder
from pipeline.steps.erasure import forget
from pipeline.tracking.promotion import promote
from pipeline.tracking.registry import Registered
from tests.posting import later_events
from tests.restoring import restored_afterwards

DLDA = Registered("shop", "dlda")
USERS = ["new-0", "new-1", "u03", "nobody"]


class Server(Champions):
    def post(self, events):
        self.feed.post(as_events(events, None))

    def lists(self):
        return self.loaded["dlda"].packaged.model.recommend(USERS).to_dict("list")


@pytest.fixture
def events(add_version, small_models):
    add_version(), promote(DLDA, "1")
    return later_events(*(model.log for model in small_models["dlda"]))


@pytest.fixture
def start(events, monkeypatch):
    """Starts a server with no background steps, which knows how many events it `replayed`."""
    servers, pages, take_page = [], [], feed.take_page
    monkeypatch.setattr(checkpoints, "EVENTS_TO_WRITE", 500)
    monkeypatch.setattr(checkpoints, "_EVENTS_AT_STOP", 200)
    monkeypatch.setattr(checkpoints, "_REST", 0)
    monkeypatch.setattr(feed, "take_page", lambda *given: (pages.append(given[1]), take_page(*given)))

    def start(**options):
        pages.clear()
        servers.append(server := Server("shop", **options))
        server.refresh()
        server.replayed = sum(len(page.rows) for page in pages)
        return server

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def first(start, events):
    """A server that has written a checkpoint of 1,000 events, and taken 100 more."""
    server = start()
    for batch in (events[:400], events[400:1000], events[1000:1100]):
        assert len(files()) == (batch[0] is events[1000])
        server.post(batch), server.keep_checkpoints()
    return server


def files():
    return sorted(checkpoint_folder("shop").glob("*"))


def test_a_restart_replays_only_the_events_after_the_checkpoint_and_answers_the_same(first, start, events):
    second = start()
    assert second.replayed == 100 and second.lists() == first.lists()
    second.post(events[1100:]), first.feed.poll()
    assert second.lists() == first.lists()
    second.write_last_checkpoints()
    third = start()
    assert third.replayed == 0 and third.lists() == first.lists() and len(files()) == 1
    assert not checkpoint_folder("shop").parents[1].stat().st_mode & 0o077


def test_items_that_were_posted_before_and_after_it_count(start, events):
    first = start()
    for batch in (events[:1000], events[1000:1100]):
        best = first.lists()["item"][0]
        first.feed.post_items(as_changes([{"item": best, "available": False}, {"item": f"{best} again"}]))
        first.feed.follow_items(), first.post(batch), first.keep_checkpoints()
        assert best not in first.lists()["item"]
    second = start()
    assert second.replayed == 100 and second.lists() == first.lists()


def test_a_posted_item_that_was_cleared_after_it_is_not_listed(start, events):
    def is_listed(server):
        return "gone" in server.loaded["dlda"].packaged.model.recommend(USERS, n=1000)["item"].tolist()

    (first := start()).feed.post_items(as_changes([{"item": "gone", "title": "Gone"}]))
    first.feed.follow_items(), first.post(events), first.keep_checkpoints()
    assert is_listed(first)
    first.feed.items.clear(first.feed.items.cells())
    assert not is_listed(second := start()) and second.replayed == 0


def test_a_damaged_one_is_passed_over_and_written_again(first, start):
    (path,) = files()
    path.write_bytes(path.read_bytes()[:-20_000])
    second = start()
    assert second.replayed == 1100 and second.lists() == first.lists()
    second.keep_checkpoints()
    assert start().replayed == 0


def test_one_of_other_code_or_another_version_is_passed_over_and_pruned(
    first, start, add_version, monkeypatch
):
    old = files()
    with monkeypatch.context() as patch:
        patch.setattr("pipeline.shop.checkpoints._digest_of_code", lambda: "other")
        assert start().replayed == 1100
    add_version(which=1), promote(DLDA, "2")
    second = start()
    assert second.replayed == 1100
    second.keep_checkpoints()
    assert len(files()) == 2
    monkeypatch.setattr("pipeline.shop.checkpoints._UNUSED_SECONDS", -1)
    second.keep_checkpoints()
    assert len(files()) == 1 and files() != old


def test_one_with_events_that_the_store_has_lost_is_passed_over(start, events, home):
    (first := start()).post(events[:100])
    with restored_afterwards(first.feed.store):
        first.post(events[100:700]), first.keep_checkpoints()
    first.post(events[700:1400])
    assert files()
    second = start()
    assert second.replayed == 800
    second.keep_checkpoints()
    shutil.rmtree(home / "events")
    assert files() and start().loaded["dlda"].packaged.model.live.context.state.live_events == 0


def test_a_server_that_has_no_model_yet_deletes_none(first, start, monkeypatch):
    monkeypatch.setattr("pipeline.shop.checkpoints._UNUSED_SECONDS", -1)
    monkeypatch.setattr(Server, "refresh", lambda _: None)
    start().keep_checkpoints()
    assert files()


def test_none_is_written_that_would_take_most_of_the_free_disk(first, start, monkeypatch, caplog):
    (path,) = files()
    usage = shutil.disk_usage(path)._replace(free=path.stat().st_size)
    path.unlink()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    start().keep_checkpoints()
    assert not files() and "nearly full" in caplog.text


def test_a_folder_that_cannot_be_opened_leaves_the_server_answering(start, events, home):
    (home / "checkpoints").symlink_to("too long" * 100)  # Permissions would not stop root.
    (server := start()).post(events)
    server.keep_checkpoints()
    assert server.lists() == start().lists() and not server.problems


def test_workers_map_the_one_that_the_first_wrote(start, events, monkeypatch):
    monkeypatch.setattr(checkpoints, "EVENTS_TO_SHARE", 800)
    alone, *workers = start(), start(mapped=True), start(mapped=True)
    alone.keep_checkpoints()
    assert not files()
    for batch in (events[:10], events[10:]):
        alone.post(batch)
        written = set()
        for worker in workers:
            before = (model := worker.loaded["dlda"].packaged.model).live.context
            worker.feed.poll(), worker.keep_checkpoints()
            written.add(files()[0].stat().st_ino)
            assert model.live.context is not before and worker.lists() == alone.lists()
            assert not model.live.context.state.store.arrays.serial.flags.owndata
        assert len(written) == 1


def test_forget_erases_it_and_no_server_writes_the_user_again(first, start, events):
    first.post([{"user": "leaver", "item": "i01", "timestamp": events[0]["timestamp"]}, *events[1100:]])
    first.keep_checkpoints()
    assert b"leaver" in files()[0].read_bytes()
    assert "the checkpoints of servers" in forget(["leaver"], "shop").removed and files()
    assert not forget(["leaver"], "shop", yes=True).failed and not files()
    first.post([event | {"user": "other"} for event in events]), first.keep_checkpoints()
    assert not files()
    start().keep_checkpoints()
    assert b"leaver" not in files()[0].read_bytes()


def test_a_server_deletes_its_own_when_an_erasure_elsewhere_lists_a_user(first):
    first.feed.store.refuse(Forgotten().adding(["new-0"]))
    first.held.follow_forgotten(), first.keep_checkpoints()
    assert not files()


def test_a_user_who_is_forgotten_again_after_a_restore_leaves_the_model_and_its_checkpoint(start, events):
    (first := start()).post([{"user": "leaver", "item": "i01", "timestamp": events[0]["timestamp"]}, *events])
    with restored_afterwards(first.feed.store):
        forget(["leaver"], "shop", yes=True)
    second = start()
    forget(["leaver"], "shop", yes=True)
    second.swap_after_erasure(), second.keep_checkpoints()
    assert "leaver" not in second.loaded["dlda"].packaged.model.live.context.state.users.ids
    assert b"leaver" not in files()[0].read_bytes()

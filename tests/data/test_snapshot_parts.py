"""Snapshots of several parts, which share their files."""

import json

import pandas as pd
import pytest

from pipeline.config.settings import Settings
from pipeline.data.forgotten import Forgotten
from pipeline.data.log import DAY, EventLog
from pipeline.errors import InputError
from pipeline.steps import pruning, snapshots
from pipeline.steps.erasure import in_store
from pipeline.steps.forgotten import save_forgotten
from pipeline.store import Store
from tests.parted import in_parts

USERS = ["ann", "bob", "ann", "cy", "bob", "bob", "dee", "dee", "ann", "bob"]
# Two events a day, and so two to a part.
LOG = EventLog.from_columns(USERS, list("abcdeabcde"), [n * DAY // 2 for n in range(10)], rating=[1, 2] * 5)
YESTERDAY = LOG.take(slice(9))


def publish(log, accept=True):
    snapshot = snapshots.NewSnapshot("shop", in_parts(log, DAY)).publish()
    if accept:
        Store().write(
            snapshots.accepted_key("shop"), snapshots.Accepted(snapshot=snapshot, read_at=0, source={})
        )
    return snapshot


def opened(snapshot):
    return snapshots.open_snapshot("shop", snapshot).whole().digest()


def part_files(home):
    """Each file, with its inode, which tells whether it was written again."""
    return {path.name: path.stat().st_ino for path in (home / "snapshots/shop/parts").iterdir()}


def erase(*users):
    forgotten = Forgotten().adding(list(users))
    for removal in in_store.removals("shop", forgotten, is_busy=False):
        removal.remove()
    assert not list(in_store.removals("shop", forgotten, is_busy=False))
    return forgotten


def test_a_log_of_one_part_is_one_file_under_its_digest(home):
    day = LOG.take(slice(2))
    assert publish(day, accept=False) == day.digest()
    assert [path.name for path in (home / "snapshots/shop").iterdir()] == [f"{day.digest()}.parquet"]


def test_a_grown_log_writes_only_its_changed_part(home):
    first, before = publish(YESTERDAY), part_files(home)
    second, after = publish(LOG), part_files(home)
    assert len(before) == 5 and len(after) == 6 and before.items() <= after.items()
    assert (opened(first), opened(second)) == (YESTERDAY.digest(), LOG.digest())
    grown = snapshots.open_snapshot("shop", second)
    assert snapshots.id_until("shop", grown, YESTERDAY.time[-1]) == first
    assert snapshots.id_until("shop", grown, DAY // 2) == LOG.take(slice(2)).digest()


def test_other_tools_read_the_files_that_the_manifest_lists(home):
    manifest = home / f"snapshots/shop/{publish(LOG)}.manifest.json"
    parts = json.loads(manifest.read_text())["parts"]
    table = pd.concat(pd.read_parquet(manifest.parent / part["file"]) for part in parts)
    assert table["user"].tolist() == USERS


def test_a_manifest_of_a_later_release_is_refused(home):
    manifest = home / f"snapshots/shop/{publish(LOG)}.manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 2}))
    with pytest.raises(InputError, match="a later release wrote it"):
        snapshots.last_accepted("shop")


def test_erasure_rewrites_only_the_parts_that_hold_the_user(home):
    first, second, before = publish(YESTERDAY), publish(LOG), part_files(home)
    forgotten, after = erase("cy", "dee"), part_files(home)
    assert (len(before.items() & after.items()), len(after)) == (4, 5)  # One part was all dee's.
    left = forgotten.left_out_of(LOG)
    assert (opened(first), opened(second)) == (forgotten.left_out_of(YESTERDAY).digest(), left.digest())
    assert len(snapshots.last_accepted("shop")) == len(left) == 7
    publish(left)
    assert part_files(home) == after


def test_erasing_everyone_leaves_no_snapshot():
    publish(LOG)
    erase(*USERS)
    assert Store().walk("snapshots/shop") == [] and snapshots.last_accepted("shop") is None


def test_users_whose_erasure_waits_are_left_out_of_the_accepted_log():
    publish(LOG)
    save_forgotten("shop", Forgotten().adding(["dee"]), is_erased=False)
    assert snapshots.last_accepted("shop").whole().users.ids.tolist() == ["ann", "bob", "cy"]


def test_a_prune_keeps_the_parts_of_kept_snapshots(mlflow_home):
    publish(YESTERDAY)
    kept = publish(LOG)
    for removal in pruning.removals("shop", keep=1):
        removal.remove()
    assert len(part_files(mlflow_home)) == 5 and opened(kept) == LOG.digest()
    assert Store().list("snapshots/shop") == sorted([f"{kept}.manifest.json", "accepted.json", "parts"])


def test_results_take_only_the_events_of_their_period():
    settings = Settings.parse({"results.window_hours": 24})
    publish(LOG)
    assert snapshots.last_with_lists("shop", 0, settings) is None
    publish(EventLog.from_columns(USERS, USERS, LOG.time, list=["home"] * 10))
    found = snapshots.last_with_lists("shop", 4 * DAY, settings)
    assert found.whole().time.tolist() == LOG.time[6:].tolist()

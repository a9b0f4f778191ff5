"""A snapshot that release 0.1.0 stored keeps its id, and no other log takes it. 0.2.0 made ids alike."""

from dataclasses import replace

from pipeline import read_log
from pipeline.data.parts import PartedLog
from pipeline.steps import snapshots

ARCHIVE = "format-1/shop.tar.xz"


def publish(log):
    return snapshots.NewSnapshot("shop", PartedLog.of(log)).publish()


def test_an_unchanged_log_keeps_the_id_that_its_versions_refer_to(shop):
    log = read_log(shop / "log.csv")
    assert publish(log) == snapshots.accepted("shop").snapshot


def test_its_ratings_read_as_quantities_do_not_overwrite_it(shop):
    log = read_log(shop / "log.csv")
    other = publish(replace(log, rating=None, quantity=log.rating))
    assert other != snapshots.accepted("shop").snapshot
    assert snapshots.last_accepted("shop").whole().to_frame().equals(log.to_frame())


def test_a_damaged_one_is_written_anew_under_its_id(shop):
    log, key = read_log(shop / "log.csv"), snapshots.snapshot_key("shop", snapshots.accepted("shop").snapshot)
    (shop / ".temporec" / key).write_bytes(b"damaged")
    publish(log)
    assert snapshots.last_accepted("shop").whole().to_frame().equals(log.to_frame())

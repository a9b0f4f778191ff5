from contextlib import closing

import pandas as pd
import pytest

from pipeline.config.settings import POSTED, Settings
from pipeline.data.events import as_events
from pipeline.data.generator import generate
from pipeline.data.posted.overlap import held_by
from pipeline.data.posted.source import read_data
from pipeline.data.posted.store import EventStore
from pipeline.errors import InputError

NOON = 1_700_000_000
LOG = generate(60, 50, 1200, seed=0).log


def post(events):
    with closing(EventStore("default")) as store:
        store.append(as_events(events))


def read(**settings):
    return read_data(Settings.parse({"data": POSTED} | settings))


def test_the_store_alone_or_after_an_overlapping_history_gives_the_whole_log(tmp_path):
    frame, history = LOG.to_frame(), str(tmp_path / "history.csv")
    frame.head(800).to_csv(history, index=False)
    with pytest.raises(InputError, match="No event has been posted under the name 'default'"):
        read()
    assert len(read(history=history).log) == 800

    post(frame.tail(len(frame) - 700))
    reading = read(history=history)
    pd.testing.assert_frame_equal(reading.log.to_frame(), frame)
    assert [reading.counts[key] for key in ("read", "kept", "repeats")] == [len(frame) + 100, len(frame), 100]
    post(frame.head(700))
    pd.testing.assert_frame_equal(read().log.to_frame(), frame)
    assert read().posted.position == len(frame)
    assert "Columns: user = 'user', item = 'item', rating = 'rating'" in read().summary()[1]
    with pytest.raises(InputError, match="history applies only"):
        read(data=history, history=history)


@pytest.mark.parametrize(
    ("posted", "is_held"),
    [
        ({}, True),
        ({"timestamp": NOON + 0.7}, True),
        ({"timestamp": NOON - 0.3}, True),
        ({"timestamp": NOON + 1}, False),
        ({"timestamp": NOON + 5.1234}, True),
        ({"timestamp": NOON + 5.7}, False),
        ({"event": None}, True),
        ({"quantity": 2}, True),
        ({"event": "purchase"}, False),
        ({"item": "b"}, False),
        ({"user": "new"}, False),
    ],
)
def test_a_warehouse_holds_an_event_with_a_coarser_time_or_other_fields(posted, is_held):
    event = {"user": "u", "item": "a", "timestamp": NOON, "event": "view"}
    log = as_events([event, event | {"timestamp": NOON + 5.123}, event | {"user": "v", "item": "b"}])
    assert held_by(log, as_events([event | posted])).tolist() == [is_held]


def test_the_reading_settings_leave_out_what_should_not_have_been_posted(tmp_path):
    frame = LOG.to_frame()
    last = {"item": "x", "timestamp": frame["timestamp"].max()}
    post(frame)
    post([last | {"user": "robot"}, last | {"user": 0}, last | {"user": "u", "rating": 99}])
    post([last | {"user": "u", "timestamp": last["timestamp"] + pd.Timedelta(days=400)}])
    settings = {"where": "user != 'robot'", "guest_ids": "0", "rating_scale": "0,5", "off_scale": "reject"}
    reading = read(**settings)
    pd.testing.assert_frame_equal(reading.log.to_frame(), frame)
    assert [reading.counts[key] for key in ("filtered", "no_user", "rejected")] == [1, 1, 2]
    assert read(**{"columns.rating": "none"}).log.rating is None
    middle = frame["timestamp"][600]
    assert len(read(where=f"timestamp < '{middle:%F}'").log) == (frame["timestamp"] < middle.floor("D")).sum()

    frame.assign(shop="north").to_csv(history := str(tmp_path / "history.csv"), index=False)
    reading = read(history=history, where="shop = 'north'")
    assert len(reading.log) == len(frame) + 2 and len(reading.facts.examples) == 2

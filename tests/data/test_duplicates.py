"""A log, the event store and users' timelines agree on which events are duplicates."""

from dataclasses import replace

import numpy as np
import pytest

from pipeline.data.duplicates import stored_key
from pipeline.data.events import as_events
from pipeline.data.log import EventLog
from pipeline.data.posted.rows import rows_of
from pipeline.errors import InputError

EVENT = {"user": "u", "item": "i", "timestamp": 1_700_000_000}
FULL = {"rating": 4, "event": "buy", "quantity": 2, "basket": "é7"}


def marks(fields, neighbour):
    """Return the key and the hash of an event that comes in one batch with a later one."""
    log = as_events([EVENT | fields, EVENT | neighbour | {"timestamp": 1_700_000_001}])
    return stored_key("shop", rows_of(log)[0]), log.details_hash[0]


@pytest.mark.parametrize(
    ("one", "other", "are_duplicates"),
    [
        ({}, {}, True),
        (FULL, FULL | {"rating": 4.0, "event": " Buy"}, True),
        ({}, {"event": "", "basket": None, "rating": np.nan}, True),
        ({"quantity": 0.0}, {"quantity": -0.0}, True),
        ({}, {"rating": 0}, False),
        ({}, {"event": "view"}, False),
        ({"rating": 2, "quantity": 3}, {"rating": 3, "quantity": 2}, False),
        ({"event": "a"}, {"basket": "a"}, False),
        ({"basket": "plumless"}, {"basket": "buckeroo"}, False),  # They have the same CRC-32.
        *((FULL, FULL | {name: 5}, False) for name in FULL),
    ],
)
def test_the_sort_the_key_and_the_hash_agree(one, other, are_duplicates):
    assert (len(as_events([EVENT | one, EVENT | other])) == 1) == are_duplicates
    (key, details), (other_key, other_details) = marks(one, {}), marks(other, FULL)
    assert (key == other_key) == (details == other_details) == are_duplicates


@pytest.mark.parametrize(
    ("fields", "key", "digest"),
    [
        ({}, "00060a24181e400014a9bb9295fd8b03c789", "a5849e591cb468671656"),
        (FULL, "00060a24181e4000c79b03645854ca033c42", "154049d6727bd5e041fb"),
    ],
)
def test_keys_and_digests_are_those_of_release_0_2_0(fields, key, digest):
    log = as_events([EVENT | fields])
    assert (stored_key("shop", rows_of(log)[0]).hex(), log.values_digest) == (key, digest)


def test_a_blank_column_does_not_change_the_digest():
    columns = ["u", "v"], ["i", "j"], [1, 2]
    blank = EventLog.from_columns(*columns, quantity=[np.nan, np.nan], basket=["", ""])
    assert blank.digest() == EventLog.from_columns(*columns).digest()


def test_a_field_of_a_later_release_is_refused_and_not_dropped():
    with pytest.raises(InputError, match="no event field 'warmth'"):
        replace(as_events([EVENT]), fields={"warmth": np.ones(1)})

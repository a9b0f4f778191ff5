"""One limit on the length of ids, which every store can hold."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from pipeline.config.reading import DataSettings
from pipeline.data.changes import MAX_NAME, as_changes
from pipeline.data.events import as_events
from pipeline.data.posted.items import ItemStore
from pipeline.data.reading import read_source
from pipeline.errors import InputError

NOON = 1_700_000_000


def ideographs(count):
    """Four bytes each, and in no order that a database could compress."""
    return "".join(map(chr, np.random.default_rng(count).integers(0x20000, 0x2A000, count)))


def test_the_longest_id_is_stored_under_the_longest_names(store):
    item = ideographs(500)
    store.append(as_events([{"user": item, "item": item, "basket": item, "timestamp": NOON}]))
    assert store.everything()["item"].to_pylist() == [item]
    with closing(ItemStore(store.name * 2)) as items:
        items.put(as_changes([{"item": item, ideographs(MAX_NAME): "a value"}]))
        assert {change.item for change in items.read().changes} == {item}


@pytest.mark.parametrize("long", [ideographs(500) + "a", "a" * 2001], ids=["ideographs", "ascii"])
def test_a_longer_id_is_refused_in_a_post_and_is_a_bad_row_in_a_log(long):
    event = {"user": "u", "item": "i", "timestamp": NOON}
    for field in ("user", "item", "basket"):
        with pytest.raises(InputError, match=rf"events\.0\.{field}: .* is longer than 2,000 bytes"):
            as_events([event | {field: long}])
    with pytest.raises(InputError, match=r"items\.0\.item: .* is longer than 2,000 bytes"):
        as_changes([{"item": long}])
    reading = read_source(pd.DataFrame([event, event | {"item": long}]), DataSettings())
    assert reading.facts.reasons == {"the item id is longer than 2,000 bytes": 1}

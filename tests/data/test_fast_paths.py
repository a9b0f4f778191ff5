"""The fast ways of ordering and comparing logs, held to plain ones."""

import numpy as np
import pandas as pd
import pytest

from pipeline.data.reading import read_log
from pipeline.data.validation import continuity


def crowded(seed, size=600):
    """With many ties and repeats."""
    rng = np.random.default_rng(seed)
    highs = {"user": 9, "item": 12, "rating": 2, "timestamp": 2 + 10 * seed}
    return pd.DataFrame({name: rng.integers(0, high, size) for name, high in highs.items()})


@pytest.mark.parametrize("seed", range(4))
def test_ordering_in_stretches(seed, monkeypatch):
    monkeypatch.setattr("pipeline.data.duplicates._STRETCH", 37)
    frame = crowded(seed)
    plain = sorted({(time, str(user), str(item), rating) for user, item, rating, time in frame.to_numpy()})
    log = read_log(frame)
    columns = (log.time // 10**6, log.users.ids[log.user], log.items.ids[log.item], log.rating)
    assert list(zip(*columns, strict=True)) == plain


@pytest.mark.parametrize("seed", range(4))
def test_held_events(seed, monkeypatch):
    monkeypatch.setattr(continuity, "_STRETCH", 37)
    frame = crowded(seed, 150)
    previous, log = read_log(frame[:100]), read_log(frame[30:].query("user != 3"))
    latest = log.to_frame().groupby(["user", "item"])["timestamp"].max().to_dict()
    expected = [
        (user, item) in latest and latest[user, item] >= time
        for user, item, _, time in previous.to_frame().itertuples(index=False)
    ]
    assert continuity._held(log, previous).tolist() == expected

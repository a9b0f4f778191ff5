"""Reading posted events in chunks and parts gives what reading them at once gives."""

from contextlib import closing
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from pipeline.config.settings import POSTED, Settings
from pipeline.data.events import as_events
from pipeline.data.faults import FAR_AHEAD, NO_USER, OFF_SCALE
from pipeline.data.generator import generate
from pipeline.data.posted.source import MISPLACED, read_data
from pipeline.data.posted.store import EventStore
from pipeline.data.writing import write_table

FRAME = generate(100, 60, 1600, seed=0).log.to_frame()
FRAME["rating"] = FRAME["rating"].round().clip(1, 5)
MOST = 150


def post(*frames):
    with closing(EventStore("default")) as store:
        for frame in frames:
            store.append(as_events(frame))


def ends(reading):
    return [(part.first, part.last, part.load().digest()) for part in reading.parts.parts]


@pytest.mark.parametrize("has_history", [False, True])
def test_small_chunks_give_what_one_chunk_gives(has_history, tmp_path):
    source = {"data": POSTED, "guest_ids": "nobody", "posted_where": "user != 'robot'"}
    old, new = FRAME[:1000], FRAME[1000:]
    if has_history:
        source["history"] = str(tmp_path / "history.csv")
        old.assign(item=old["item"].mask(old.index == 5, "")).to_csv(source["history"], index=False)
    post(old[700:] if has_history else old)
    settings = Settings.parse(source)
    previous = read_data(settings, most_rows=MOST).parts
    # Each chunk has too few of the swapped events to tell, and only the last one has baskets.
    swapped = new.assign(user=new["item"], item=new["user"]).drop_duplicates("user")
    shuffled = new.sample(frac=1, random_state=0)
    for at in range(4):
        post(shuffled[at::4], swapped[at * 4 : at * 4 + 4])
    last = new.tail(3)
    post(new[:200].assign(user="robot"), last.assign(rating=[0.5, 50, 50]), last.assign(user="nobody"))
    post(last.assign(user="nobody", basket="b"), last[:1].assign(timestamp=pd.Timestamp("2026-06-01T00:00Z")))

    small, whole = (read_data(settings, previous=previous, most_rows=most) for most in (MOST, 10**6))
    assert small.facts == whole.facts and small.log.digest() == whole.log.digest()
    assert {MISPLACED: 16, OFF_SCALE: 2, FAR_AHEAD: 1}.items() <= small.facts.reasons.items()
    assert (small.counts["guest"], small.counts["filtered"], small.log.scale) == (3, 200, (0.5, 5))
    for name, reading in (("small.csv", small), ("whole.csv", whole)):
        write_table(reading.set_aside, tmp_path / name)
    assert (tmp_path / "small.csv").read_text() == (tmp_path / "whole.csv").read_text()
    assert pd.read_csv(tmp_path / "small.csv")["reason"].eq(NO_USER).sum() == 3
    parts = small.parts.parts
    assert max(part.events for part in parts) <= MOST
    assert all(one.last < other.first for one, other in pairwise(parts))


def test_more_posts_change_only_the_last_parts():
    settings = Settings.parse({"data": POSTED})
    post(FRAME[:1400])
    before = ends(read_data(settings, most_rows=MOST))
    post(FRAME[1400:])
    assert len(before) > 9 and before[:-1] == ends(read_data(settings, most_rows=MOST))[: len(before) - 1]


def test_ratings_that_only_the_oldest_parts_have_stay():
    post(FRAME.assign(rating=np.where(FRAME.index < 200, FRAME["rating"], np.nan)))
    settings = Settings.parse({"data": POSTED})
    first = read_data(settings, most_rows=MOST)
    assert ends(read_data(settings, previous=first.parts, most_rows=MOST)) == ends(first)
    assert len(first.log.rated()) == 200

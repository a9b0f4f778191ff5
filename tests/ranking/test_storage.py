import numpy as np
import pandas as pd
import pytest

from pipeline import DLDA
from pipeline.data.generator import generate
from pipeline.data.log import EventLog
from pipeline.ranking.counts import Counts, count
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.npz import read_arrays, write_arrays
from pipeline.ranking.state import State
from pipeline.ranking.timelines import TimelineStore
from pipeline.recommender.loading import load

ARRAYS = {
    "odd": np.arange(1, 4, dtype=np.int8),
    "größe": np.arange(1.0, 13).reshape(3, 4).T,
    "number": np.array(7),
    "none": np.zeros((5, 0), np.float32),
    "rare": np.eye(300, dtype=np.float32),
    "last": np.arange(1, 1000),
}


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("write", [write_arrays, lambda path, arrays: np.savez(path, **arrays)])
def test_arrays_come_back_and_a_change_stays_in_memory(tmp_path, write, mapped):
    write(tmp_path / "a.npz", ARRAYS)
    for _ in range(2):
        found = read_arrays(tmp_path / "a.npz", mapped)
        assert list(found) == list(ARRAYS)
        for name, array in found.items():
            np.testing.assert_array_equal(array, ARRAYS[name], strict=True)
            assert array.flags.aligned
            array[...] = 0


def test_zeros_take_no_room_and_the_rest_is_mapped(tmp_path):
    write_arrays(tmp_path / "a.npz", ARRAYS)
    assert (tmp_path / "a.npz").stat().st_size < ARRAYS["rare"].nbytes / 20
    found = read_arrays(tmp_path / "a.npz", mapped=True)
    for name in ("odd", "größe", "last"):
        assert not found[name].flags.owndata and found[name].ctypes.data % 64 == 0


def test_a_state_from_counts_is_the_one_that_a_pass_builds():
    random = np.random.default_rng(0)
    user, item, hour = (random.integers(most, size=4000) for most in (40, 60, 500))
    event = random.choice(["view", "buy", "refund"], 4000)
    log = EventLog.from_columns(user, item, hour * 3600 * 10**6, event=event)
    feedback = Feedback(weights={"buy": 4.0}, targets=("buy",))
    first = State(log, feedback)
    events, store = first.encode(log), TimelineStore()
    counts = Counts.empty(first.fitted_ticks).with_room(len(log.items), first.fitted_ticks)
    count(counts, events, store.add(events, fresh=False), 0, len(log), True)

    first.add(events._replace(time=events.time + 10**12))
    second = State(log, feedback, first.counted)
    for ours, plain in zip(second.store.arrays, store.arrays, strict=True):
        np.testing.assert_array_equal(ours, plain, strict=True)
    # Gains and the order of tied leaders start late, and an index stands for the chains of arrivals.
    others = {"gains", "leaders", "place", "last_arrival", "arrival_before", "fitted_start", "fitted"}
    for name in set(Counts._fields) - others:
        np.testing.assert_array_equal(getattr(second.counts, name), getattr(counts, name), strict=True)
    assert second.counts.fitted.tolist() == np.argsort(counts.arrival_item, kind="stable").tolist()
    leading = (np.take_along_axis(counts.log_count[:8], each.leaders, 1) for each in (second.counts, counts))
    np.testing.assert_array_equal(*leading)
    assert np.diff(second.counts.fitted_start).tolist() == np.bincount(counts.arrival_item).tolist()
    for leaders, place in zip(second.counts.leaders, second.counts.place, strict=True):
        assert place[leaders[leaders >= 0]].tolist() == list(range(np.count_nonzero(place >= 0)))


def test_a_mapped_model_takes_events_and_can_be_saved_over_itself(tmp_path):
    log = generate(60, 50, 900).log
    model = DLDA(topics=4, sweeps=6, chains=1, ranker={"windows": 0}).fit(log)
    model.save(tmp_path)
    before, mapped = model.recommend(log.users.ids), load(tmp_path, mapped=True)
    later = log.to_frame().tail(100).assign(timestamp=lambda rows: rows["timestamp"] + pd.Timedelta(days=9))
    assert mapped.update(later) == model.update(later) == 100
    mapped.save(tmp_path)
    pd.testing.assert_frame_equal(mapped.recommend(log.users.ids), model.recommend(log.users.ids))
    pd.testing.assert_frame_equal(load(tmp_path).recommend(log.users.ids), before)

import json

import numpy as np
import pandas as pd
import pytest

from pipeline import DLDA, load_model
from pipeline.data.generator import generate
from pipeline.data.log import EventLog
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.state.state import State
from pipeline.recommender.storage import Stored, read_model, write_model
from tests.searching import holders

LOG = generate(60, 50, 900).log
ARRAYS = {
    "odd": np.arange(1, 4, dtype=np.int8),
    "größe": np.arange(1.0, 120_001).reshape(300, 400).T,
    "number": np.array(7),
    "names": np.array(["a.b", "c"]),
    "none": np.zeros((5, 0), np.float32),
    "rare": np.eye(600, dtype=np.float32),
}


@pytest.mark.parametrize("mapped", [False, True])
def test_arrays_come_back_and_a_change_stays_in_memory(tmp_path, mapped):
    write_model(tmp_path, Stored({}, LOG, ARRAYS, {}))
    for _ in range(2):
        found = read_model(tmp_path, mapped).learned
        assert found.keys() == ARRAYS.keys()
        for name, array in found.items():
            np.testing.assert_array_equal(array, ARRAYS[name], strict=True)
            array[...] = 0


def test_zeros_take_no_room_and_large_arrays_are_mapped(tmp_path):
    write_model(tmp_path, Stored({}, LOG, ARRAYS, {}))
    assert (tmp_path / "compressed.npz").stat().st_size < ARRAYS["rare"].nbytes / 20
    large = read_model(tmp_path, mapped=True).learned["größe"]
    assert isinstance(large.base, np.memmap) and large.ctypes.data % 64 == 0


def test_saving_over_a_model_leaves_none_of_its_files(tmp_path):
    write_model(tmp_path, Stored({}, LOG, ARRAYS, {}))
    (tmp_path / "notes.txt").write_text("mine")
    write_model(tmp_path, Stored({}, LOG.take(LOG.user != 0), {}, {}))
    listed = json.loads((tmp_path / "manifest.json").read_text())["sha256"]
    assert {path.name for path in tmp_path.iterdir()} == {*listed, "manifest.json", "notes.txt"}
    assert holders(tmp_path, LOG.users.ids[0]) == []


def test_a_state_from_stored_counts_is_the_one_that_a_pass_builds():
    random = np.random.default_rng(0)
    user, item, hour = (random.integers(most, size=4000) for most in (40, 60, 500))
    event = random.choice(["view", "buy", "refund", "impression"], 4000)
    log = EventLog.from_columns(user, item, hour * 3600 * 10**6, event=event)
    feedback = Feedback(weights={"view": 1.0, "buy": 4.0}, targets=("buy",))
    first, untouched = State(log, feedback), State(log, feedback)
    users, events = first.encode(log)
    first.add(users, events._replace(time=events.time + 10**12))

    def arrays(state):
        return [
            *state.timelines(np.arange(40, dtype=np.int32)).events_as_tuple,
            *state.counts,
            *state.interactions,
        ]

    second = State(log, feedback, first.fitted)
    for ours, plain in zip(arrays(second), arrays(untouched), strict=True):
        np.testing.assert_array_equal(ours, plain, strict=True)
    items = second.interactions.item[: second.fitted_interactions]
    assert second.interactions.fitted.tolist() == np.argsort(items, kind="stable").tolist()
    for leaders, place in zip(second.counts.leaders, second.counts.place, strict=True):
        assert place[leaders[leaders >= 0]].tolist() == list(range(np.count_nonzero(place >= 0)))


def test_a_mapped_model_takes_events_and_can_be_saved_over_itself(tmp_path):
    log = generate(600, 500, 70_000).log
    model = DLDA(topics=4, sweeps=6, chains=1, ranker={"windows": 0}).fit(log)
    model.save(tmp_path)
    before, mapped = model.recommend(log.users.ids), load_model(tmp_path, mapped=True)
    later = log.to_frame().tail(100).assign(timestamp=lambda rows: rows["timestamp"] + pd.Timedelta(days=9))
    assert mapped.update(later) == model.update(later) == 100
    mapped.save(tmp_path)
    pd.testing.assert_frame_equal(mapped.recommend(log.users.ids), model.recommend(log.users.ids))
    pd.testing.assert_frame_equal(load_model(tmp_path).recommend(log.users.ids), before)

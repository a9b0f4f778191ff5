"""A model that is fitted on a window of a log, and reads users' earlier events from disk."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from pipeline import DLDA, TemporalMF, load_model, read_log
from pipeline.config.memory import FIXED_GB
from pipeline.config.settings import Settings
from pipeline.data import earlier_writing, parts
from pipeline.data.earlier import EarlierEvents
from pipeline.data.earlier_writing import write_earlier
from pipeline.data.forgotten import Forgotten
from pipeline.data.generator import generate
from pipeline.data.log import DAY, UNKNOWN, Vocabulary, iso_time
from pipeline.data.parts import Part, PartedLog
from pipeline.data.window import EARLIER_BYTES, EVENT_BYTES, ITEM_BYTES, USER_BYTES, window_of
from pipeline.errors import InputError
from pipeline.evaluation.holdout import Holdout
from pipeline.ranking.earlier import past_of
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.state.ids import Ids
from pipeline.ranking.state.state import State
from pipeline.ranking.statistics.counted_events import longer_histories
from pipeline.shop.events import _is_stored
from pipeline.studies.folds import StudyData
from tests.searching import holders

DORMANT = "dörmant"


@pytest.fixture(scope="module")
def whole():
    """It has views, impressions and refunds, and a user who left early."""
    frame = generate(120, 60, 3000, seed=1).log.to_frame()
    kinds = np.random.default_rng(0).choice(["view", "impression", "refund"], len(frame), p=[0.8, 0.15, 0.05])
    frame = frame.assign(event=kinds)
    frame.loc[:600:30, ["user", "event"]] = DORMANT, "view"
    return read_log(frame)


def in_parts(log, count):
    ends = [log.time[0] - 1, *log.time[np.arange(1, count + 1) * len(log) // count - 1]]
    return PartedLog([Part.of(log.between(*pair)) for pair in pairwise(ends)])


def windowed(log, folder, share=0.5):
    start, path = int(log.time[int(len(log) * (1 - share))]), folder / "earlier.arrow"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEMPOREC_HOME", str(folder / "home"))
        patch.setattr(parts, "PART_EVENTS", 400)
        write_earlier(in_parts(log, 7), start, Feedback(weights={"view": 1, "refund": -1}).has_weight, path)
    return replace(PartedLog.of(log).since(start), earlier=EarlierEvents.open(path))


@pytest.fixture(scope="module")
def window(whole, tmp_path_factory):
    return windowed(whole, tmp_path_factory.mktemp("earlier"))


@pytest.fixture(scope="module")
def model(window):
    return DLDA(topics=8, chains=1, sweeps=20, ranker={"windows": 1}).fit(
        window, threads=1, exclude_seen=True
    )


def had(log):
    frame = log.to_frame()
    return frame.loc[frame["event"] != "impression", ["user", "item"]]


@pytest.mark.parametrize("room", [1, 30_001, 400_001, 900_001, 10**9])
def test_the_window_is_the_longest_that_has_room_however_the_log_is_parted(whole, room):
    def size(start):
        log = whole.between(start - 1, whole.time[-1])
        earlier = EARLIER_BYTES * min(3 * len(log), len(whole) - len(log))
        return EVENT_BYTES * len(log) + USER_BYTES * len(log.users) + ITEM_BYTES * len(log.items) + earlier

    window = window_of(in_parts(whole, 5), FIXED_GB + room / 1e9)
    assert window == window_of(PartedLog.of(whole), window.memory)
    assert window.events == np.count_nonzero(whole.time >= window.start) == len(whole) - window.left_out
    assert size(window.start) <= room or window.start == whole.time[-1]
    assert not window.left_out or size(whole.time[window.left_out - 1]) > room
    assert bool(window.notes()) == bool(window.left_out)


def test_each_user_and_item_gets_back_its_earlier_events(whole, window):
    frame = whole.until(window.time[0] - 1).to_frame().query("event != 'impression'")
    users = [DORMANT, "nobody", *whole.users.ids[::7]]
    expected = pd.concat(frame[frame["user"] == user] for user in users).reset_index(drop=True)
    pd.testing.assert_frame_equal(window.earlier.of_users(users).to_frame(), expected)
    found = window.earlier.of_item("i07").to_frame()
    assert sorted(found["user"]) == sorted(frame.loc[frame["item"] == "i07", "user"])
    assert not len(window.earlier.of_item("nothing"))
    assert sorted(window.all_users()) == sorted({*window.users.ids, *frame["user"]})


def test_earlier_events_follow_a_vocabulary_that_grows(whole, window):
    users, items = [DORMANT, "nobody", *whole.users.ids[::7]], Ids(Vocabulary(whole.items.ids[::3]))
    had = window.earlier.of_users(users).to_frame()["item"]
    for more in ([], whole.items.ids[1::3], [], whole.items.ids[2::3]):
        items.encode_rows(more, np.arange(len(more)))
        codes = window.earlier.of_users(users, items).item
        assert codes.tolist() == items.lookup(had).tolist()
        assert (codes == UNKNOWN).any() == (len(items) < len(whole.items))


def test_old_repeats_are_dropped_and_every_item_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(earlier_writing, "WHOLE_EVENTS", 3)
    items = list("abababacdcdc" + "z" * 12)
    frame = pd.DataFrame({"user": "u", "item": items, "timestamp": 1.7e9 + np.arange(24), "event": "view"})
    frame.loc[0, "event"] = "refund"
    kept = windowed(read_log(frame), tmp_path).earlier.of_users(["u"]).to_frame()
    assert "".join(kept["item"]) == "abacd" + "cdc"


def test_what_a_user_had_stays_barred_and_a_dormant_user_gets_a_list_of_their_own(whole, model, tmp_path):
    model.save(tmp_path)
    assert DORMANT not in model.log.users
    lists = load_model(tmp_path).recommend(whole.users.ids, n=30)
    pd.testing.assert_frame_equal(lists, model.recommend(whole.users.ids, n=30))
    assert len(lists) > 2000 and lists.merge(had(whole)).empty
    assert set(lists.loc[lists["user"] == DORMANT, "source"]) == {"model"}
    audiences = model.audience(model.log.items.ids[:10], n=200)
    assert len(audiences) > 200 and audiences.merge(had(whole)).empty


def test_earlier_events_count_as_the_same_events_in_a_request_do_and_only_once(whole, window, model):
    own = whole.to_frame().query("user == @DORMANT")
    expected = model.recommend(["another"], events=own.assign(user="another"), horizon="later")
    for options in ({}, {"events": own}):
        pd.testing.assert_frame_equal(model.recommend([DORMANT], **options), expected.assign(user=DORMANT))


def test_posted_events_that_are_among_the_earlier_ones_are_not_taken_again(whole, window):
    own = whole.to_frame().query("user == @DORMANT")
    posted = read_log(pd.concat([own, own.head(1).assign(item="never-had")]))
    assert _is_stored(window, posted).tolist() == (posted.items.ids[posted.item] != "never-had").tolist()


def test_a_dormant_users_ratings_are_predicted_from_their_earlier_ones(whole, window):
    model = TemporalMF(factors=3, sweeps=10, ranker={"windows": 0}).fit(window, threads=1)
    own, pairs = whole.to_frame().query("user == @DORMANT"), pd.DataFrame({"item": window.items.ids})
    expected = model.predict(pairs.assign(user="another"), events=own.assign(user="another"))
    pd.testing.assert_frame_equal(model.predict(pairs.assign(user=DORMANT)), expected.assign(user=DORMANT))


def test_a_backtest_knows_the_same_of_users_as_on_the_whole_log(whole, window):
    cut = int(whole.time[-400])
    test = whole.between(cut, whole.time[-1])
    test = read_log(
        pd.concat(
            [
                test.to_frame(),
                whole.to_frame().head(300).assign(timestamp=pd.Timestamp(cut + 1, unit="us", tz="UTC")),
            ]
        )
    )
    short, long = (Holdout.of(log.until(cut), test) for log in (window, whole))
    assert short.counts["already_had"] == long.counts["already_had"] > 100
    for table in ("users", "targets", "next_targets"):
        pd.testing.assert_frame_equal(getattr(short, table), getattr(long, table))


def test_an_earlier_item_that_a_later_log_lacks_marks_no_other_as_seen(tmp_path):
    def log(items, first):
        times = first + np.arange(len(items))
        return read_log(pd.DataFrame({"user": "u", "item": list(items), "timestamp": times, "event": "view"}))

    past = windowed(log("axxxxxx" + "z" * 7, 1.7e9), tmp_path)
    interest, is_seen = past_of(past, log("ab", 1.71e9), Feedback(weights={"view": 1}))
    assert (interest.tolist(), is_seen.tolist()) == ([14], [True, False])


def test_forgetting_reaches_the_earlier_events(model, tmp_path):
    assert Forgotten().adding([DORMANT]).known_to(model.log) == [DORMANT]
    model.save(tmp_path)
    assert holders(tmp_path, DORMANT)
    load_model(tmp_path).without_users([DORMANT]).save(tmp_path)
    assert not holders(tmp_path, DORMANT)
    less, others = load_model(tmp_path), model.log.users.ids.tolist()
    assert set(less.recommend([DORMANT])["source"]) == {"fallback"}
    pd.testing.assert_frame_equal(*(own.log.earlier.of_users(others).to_frame() for own in (less, model)))


def test_a_user_is_found_under_any_spelling_and_takes_their_own_items_along(tmp_path):
    users, items = ["12.0", "7", "1.5", "1.5"] * 2, ["own-page", "a", "b", "c", *"dddd"]
    log = read_log(pd.DataFrame({"user": users, "item": items, "timestamp": 1.7e9 + np.arange(8)}))
    earlier, folder = windowed(log, tmp_path).earlier, tmp_path / "less"
    assert earlier.of_users(["12", "7.0", "1", "12.0"]).to_frame()["item"].tolist() == [
        "own-page",
        "a",
        "own-page",
    ]
    earlier.without(["12"]).save(folder / "earlier.arrow")
    assert not holders(folder, "own-page") and not holders(folder, "12.0")
    assert EarlierEvents.open(folder / "earlier.arrow").of_users(users[:3]).items.ids.tolist() == list("abc")


def test_a_window_may_have_only_impressions_before_it(tmp_path):
    kinds = {"event": ["impression"] * 4 + ["view"] * 4, "timestamp": 1.7e9 + np.arange(8)}
    log = windowed(read_log(pd.DataFrame({"user": "u", "item": list("abcdabcd"), **kinds})), tmp_path)
    assert log.all_users().tolist() == ["u"] and not len(log.earlier.of_users(["u"]))
    assert not len(log.earlier.of_item("a")) and not any(map(len, log.earlier.newest(9)))


def test_a_study_refuses_dates_before_the_window_and_keeps_to_those_within_it(window):
    def studied(key, time):
        return StudyData(window, Settings.parse({f"study.{key}": iso_time(time)[:10]})).log

    middle = window.time[len(window) // 2]
    assert studied("until", middle).earlier and not studied("since", middle).earlier
    for key in ("since", "until"):
        with pytest.raises(InputError, match="memory has room only"):
            studied(key, window.time[0] - DAY)


def test_links_are_counted_on_the_newest_earlier_events_too(whole, tmp_path):
    log = windowed(whole, tmp_path, share=0.1)
    counted = longer_histories(State(log, Feedback(weights={"view": 1, "refund": -1})))
    views = whole.between(counted.time.min() - 1, whole.time[-1]).to_frame().query("event == 'view'")
    assert sorted(log.items.ids[counted.item]) == sorted(views.loc[views["item"].isin(log.items.ids), "item"])
    assert 2.5 * len(log) < len(counted.item) < 4.5 * len(log)
    by_time = counted.weight[np.argsort(counted.time)]
    assert (np.diff(by_time) >= 0).all() and by_time[[0, -1]] == pytest.approx([1 / 16, 1], rel=0.02)

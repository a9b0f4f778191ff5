"""Events and ids that arrive as values."""

import numpy as np
import pandas as pd
import pytest

from pipeline import DLDA
from pipeline.config.reading import DataSettings
from pipeline.data.events import as_events, as_times
from pipeline.data.generator import generate
from pipeline.data.ids import as_ids
from pipeline.data.lists import read_item_ids
from pipeline.data.log import GUEST, EventLog, Vocabulary
from pipeline.data.reading import read_events, read_log
from pipeline.errors import InputError

T = 1_700_000_000
GOOD = {"user": "u", "item": "a", "timestamp": T}
SPELLINGS = [T, T * 1e3, T * 10**6, T * 10**9, str(T), "2023-11-14T23:13:20+01:00", "2023-11-14 22:13:20"]


def test_each_time_is_judged_alone():
    log = as_events([GOOD | {"item": n, "timestamp": time} for n, time in enumerate(SPELLINGS)])
    assert log.time.tolist() == as_times(SPELLINGS, 0).tolist() == [T * 10**6] * len(SPELLINGS)
    assert as_times(pd.Series([None, T]), 5).tolist() == [5, T * 10**6]


@pytest.mark.parametrize("form", [list, pd.DataFrame])
def test_events_give_the_log_that_a_file_would(form):
    records = [
        GOOD | {"event": " View"},
        GOOD | {"event": "purchase", "rating": 4, "quantity": 2, "basket": 9},
        {"item": "12.0", "timestamp": T - 1, "basket": "o2"},
        GOOD | {"user": "Zoe\u0308 "},
        GOOD | {"user": "Zoë"},
    ]
    log = as_events(form(records))
    assert (len(log), log.users.ids.tolist()) == (4, sorted([GUEST + "o2", "Zoë", "u"]))
    assert log.digest() == read_log(pd.DataFrame(records)).digest()
    assert len(as_events(form([]))) == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"timestamp": "soon"}, "timestamp: 'soon' is not a time"),
        ({"timestamp": "02/01/2024"}, "timestamp: .*ISO 8601"),
        ({"timestamp": 10**40}, "timestamp: .*not a time"),
        ({"timestamp": "2199-01-01"}, "timestamp: .*future"),
        ({"timestamp": 0}, "timestamp: .*too early"),
        ({"timestamp": None}, "timestamp: .*needs"),
        ({"user": " "}, "user: .*or a basket"),
        ({"item": "undefined"}, "item: .*needs"),
        ({"item": "9.78044E+12"}, "item: .*lost digits"),
        ({"item": ["a"]}, "item: .*text or a whole number"),
        ({"item": "\ud800"}, "item: .*Unicode"),
        ({"rating": np.inf}, "rating: .*finite"),
        ({"quantity": "some"}, "quantity: .*finite"),
        ({"value": 1e308}, "value: .*too large"),
        ({"stars": 4}, "'stars' is not one of the fields"),
    ],
)
def test_a_bad_event_is_refused_with_its_index(change, cause):
    with pytest.raises(InputError, match=rf"^events\.200\W+{cause}|^events\.200: {cause}") as error:
        as_events([GOOD] * 200 + [GOOD | change])
    assert "--set" not in str(error.value)


def test_a_file_of_events_has_no_allowance_of_bad_rows(write):
    rows = "".join(f"u,i{n},{T + n}\n" for n in range(200))
    with pytest.raises(InputError, match="row 202"):
        read_events(write(f"user,item,time\n{rows}v,a,{T}000\n"), DataSettings())


def test_an_id_is_spelled_as_the_log_has_it(write, read):
    known = Vocabulary(["1", "1.0", "1.5", "100000", "12", "2.0", "3e+05"])
    asked = ["1", "1.0", "12.0", 12.0, "\ufeff12", "1e+05", 2, "300000", "99.0", "007.0"]
    spelled = ["1", "1.0", "12", "12", "12", "100000", "2.0", "3e+05", "99", "007.0"]
    assert as_ids(asked, known) == spelled
    assert read_item_ids(write("\n".join(map(str, ["item", *asked]))), DataSettings(), known) == spelled
    assert known.lookup(["12.0", "1.0", "13.0"]).tolist() == [4, 1, -1]
    assert read(f"user,item,time\n5.0,a,{T}\n6.0,a,{T}\n", guest_ids="5.0").counts["no_user"] == 1


@pytest.fixture(scope="module")
def model():
    log = generate(60, 40, 1000).log
    numbered = EventLog.from_columns(log.user, log.item, log.time, log.rating)
    return DLDA(topics=4).fit(numbered)


def test_a_model_knows_ids_that_are_written_as_floats(model):
    lists = model.recommend(["12"], 3)
    pd.testing.assert_frame_equal(model.recommend(["12.0"], 3), lists)
    first = lists["item"][0]
    assert first not in model.recommend(["12"], 3, deny=[f"{first}.0"])["item"].tolist()


@pytest.mark.parametrize("change", [{"rating": None}, {"timestamp": T * 1000}])
def test_one_event_counts_whatever_others_come_with_it(model, change):
    first = model.recommend(["new"], 1)["item"][0]
    others = [{"user": n, "item": "1", "rating": 4, "timestamp": T} for n in range(100, 300)]
    events = pd.DataFrame([*others, {"user": "new", "item": first, "rating": 4, "timestamp": T} | change])
    assert first not in model.recommend(["new"], 40, events=events)["item"].tolist()


def test_a_table_of_events_may_be_shaped_like_an_export(model):
    plain = pd.DataFrame({"user": ["new"], "item": [3], "rating": [5], "timestamp": [T]})
    export = plain.set_axis(["userId", "movieId", "stars", "ts"], axis=1)
    pd.testing.assert_frame_equal(*(model.recommend(["new"], events=events) for events in (plain, export)))

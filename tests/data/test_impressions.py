"""Lists, positions, values and impressions in files, and validation of logs that have them."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest

from pipeline.config.reading import DataSettings
from pipeline.data.reading import read_source
from pipeline.data.validation import validate
from pipeline.errors import InputError
from pipeline.online.impressions import impressions_in

T = 1_700_000_000


def rows(reading, *columns):
    frame = reading.log.to_frame().reindex(columns=list(columns))
    return sorted(map(tuple, frame.astype(object).fillna("").to_numpy().tolist()), key=str)


def test_a_clicked_column_gives_an_impression_for_each_row_and_a_click_for_some(read):
    text = (
        f"user,item,timestamp,clicked,impression_id,rank\nu,a,{T},0,7,1\nu,b,{T},True,7,2\nu,c,never,1,7,3\n"
    )
    reading = read(text)
    assert rows(reading, "item", "event", "list", "position") == [
        ("a", "impression", "7", 1),
        ("b", "click", "7", 2),
        ("b", "impression", "7", 2),
    ]
    assert set(reading.rejects["row"]) == {4} and reading.columns["clicked"] == "clicked"
    assert rows(read(text, columns={"event": "none"}), "item", "event") == [("a", ""), ("b", "")]
    assert len(read(text.replace("clicked", "label"), columns={"clicked": "label"}).log) == 3
    assert read(text, columns={"clicked": "none"}).log.event is None


def test_one_odd_cell_does_not_turn_ignored_items_into_clicks(read):
    lines = [f"u,i{at},{T},{flag}" for at, flag in enumerate([1, "#REF!", *[0] * 8])]
    reading = read("\n".join(["user,item,timestamp,clicked", *lines]))
    assert [row for row in rows(reading, "item", "event") if row[1] != "impression"] == [("i0", "click")]
    assert any("1 row(s) say neither yes nor no" in note for note in reading.notes)


def test_a_column_of_clicks_that_a_setting_names_may_count_them(read):
    reading = read(f"user,item,timestamp,clicks\nu,a,{T},3\nu,b,{T},0\n", columns={"clicked": "clicks"})
    assert rows(reading, "item", "event") == [("a", "click"), ("a", "impression"), ("b", "impression")]


@pytest.mark.parametrize(("small", "large"), [("19.90", "1,219.50"), ("19,90 €", "1.219,50 €")])
def test_revenue_may_be_written_as_money(small, large, read):
    reading = read(f'user,item,timestamp,revenue\nu,a,{T},"{small}"\nu,b,{T},"{large}"\nu,c,{T},\n')
    assert rows(reading, "item", "value") == [("a", 19.9), ("b", 1219.5), ("c", "")]


def test_a_clicked_column_beside_event_types(read):
    def events(header, *lines):
        return rows(
            read("\n".join([f"user,timestamp,item,{header},clicked", *(f"u,{T},{x}" for x in lines)])),
            "item",
            "event",
        )

    shown = "a,impression,1", "b,impression,0"
    impressions = [("a", "impression"), ("b", "impression")]
    assert events("event", *shown, "c,buy,0") == [("a", "click"), *impressions, ("c", "buy")]
    assert events("event", *shown, "a,ad_click,") == [("a", "ad_click"), *impressions]
    assert events("type", "a,video,1", "b,article,0") == [("a", "click"), *impressions]


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("clicked", "3", "0"),
        ("clicked", "1", "1"),
        ("clicked,quantity", "0,2", "1,1"),
        ("impressions", "40", "7"),
    ],
)
def test_a_column_that_only_has_the_name_gives_no_impressions(header, first, second, read):
    reading = read(f"user,item,timestamp,{header}\nu,a,{T},{first}\nu,b,{T},{second}\n")
    assert rows(reading, "item", "event") == [("a", ""), ("b", "")]
    assert any(note.startswith("Took no impressions") for note in reading.notes)


@pytest.mark.parametrize("header", ["", "impression_id\tuser_id\ttime\thistory\timpressions\n"])
def test_minds_behaviors(header, read):
    lines = "1\tU1\t11/15/2019 8:55:22 AM\tN9 N8\tN1-1 N2-0\n2\tU2\t11/15/2019 9:55:22 AM\t\tN2-0 N3-0\n"
    assert rows(read(header + lines), "list", "user", "item", "event") == [
        ("1", "U1", "N1", "click"),
        ("1", "U1", "N1", "impression"),
        ("1", "U1", "N2", "impression"),
        ("2", "U2", "N2", "impression"),
        ("2", "U2", "N3", "impression"),
    ]
    with pytest.raises(InputError, match="max_rows"):
        read(header + lines, max_rows=4)


def test_personalizes_impression_column(read):
    header = "USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE,IMPRESSION,RECOMMENDATION_ID,revenue"
    reading = read(f"{header}\nu,b,{T},Purchase,a|b,r1,12.5\nu,c,{T + 1},Click,,,\n")
    assert rows(reading, "item", "event", "list", "value") == [
        ("a", "impression", "r1", ""),
        ("b", "impression", "r1", ""),
        ("b", "purchase", "r1", 12.5),
        ("c", "click", "", ""),
    ]


def test_metaranks_rankings(read, write):
    both = {"user": "u", "timestamp": str(T * 1000)}
    records = [
        {"event": "ranking", "id": "r1", "items": [{"id": "b", "relevancy": 2}, {"id": "a"}], **both},
        {"event": "interaction", "id": "e1", "ranking": "r1", "type": "click", "item": "a", **both},
    ]
    reading = read(write("\n".join(map(json.dumps, records)), "events.jsonl"))
    assert rows(reading, "item", "event", "list", "position") == [
        ("a", "click", "r1", ""),
        ("a", "impression", "r1", 2),
        ("b", "impression", "r1", 1),
    ]


PLAIN = pd.DataFrame({"user": np.arange(60) % 7, "item": np.arange(60) % 5, "timestamp": T + np.arange(60)})
REPEATED = pd.concat([PLAIN, PLAIN[:9]], ignore_index=True)
NUMBER = np.arange(len(REPEATED))


@pytest.mark.parametrize(
    ("name", "cells", "taken"),
    [
        ("request_id", NUMBER, []),
        ("request_id", NUMBER // 3, ["list"]),
        ("list", [[1, 2]] * len(NUMBER), []),
        ("rank", NUMBER, []),
        ("position", NUMBER / 7, []),
        ("position", ["manager"] * len(NUMBER), []),
        ("item_rank", REPEATED["item"] + 1, []),
        ("value", NUMBER % 5 + 1, []),
        ("value", [{"a": 1}] * len(NUMBER), []),
        ("value", NUMBER * 1.25, ["value"]),
    ],
)
def test_an_unrelated_column_changes_no_event(name, cells, taken, read):
    reading = read(REPEATED.assign(**{name: cells}))
    assert reading.log.optional_columns == taken and reading.counts["repeats"] == 9
    assert rows(reading, *PLAIN) == rows(read(PLAIN), *PLAIN)


def test_a_column_that_a_setting_names_tells_events_apart_as_do_impressions_lists(read):
    assert len(read(REPEATED.assign(value=NUMBER % 7), columns={"value": "value"}).log) == len(REPEATED)
    assert len(read(REPEATED.assign(event="impression", list=NUMBER // 3)).log) == len(REPEATED)


def clicks(start, stop):
    rng = np.random.default_rng(start)
    ids = {"user": rng.integers(80, size=stop - start), "item": rng.integers(300, size=stop - start)}
    frame = pd.DataFrame({role: [f"{role}{number}" for number in ids[role]] for role in ids})
    return frame.assign(timestamp=T + 600 * np.arange(start, stop), event="click")


def with_impressions(frame, start=0):
    shown = frame[start:].assign(event="shown")
    return pd.concat([frame, *(shown.assign(item=f"item{number}") for number in range(15))])


def checked(frame, previous):
    reading, before = (read_source(each, DataSettings()) for each in (frame, previous))
    impressions = partial(impressions_in, weights={})
    validation = validate(reading.facts, reading.log, DataSettings(), before.log, impressions=impressions)
    return [check.name for check in validation.checks if not check.passed], validation.drift


def test_impressions_may_begin_and_end_and_count_for_no_activity():
    old = clicks(0, 1000)
    new = pd.concat([old, clicks(1000, 1200)])
    failed, drift = checked(with_impressions(new, 1000), old)
    assert not failed and drift["new_events"] == 200 and drift["activity_ratio"] == pytest.approx(1, abs=0.01)
    assert not checked(new, with_impressions(old))[0]


def test_impressions_hide_no_fault():
    old = clicks(0, 1000)
    assert checked(old.assign(event="shown"), old)[0] == ["enough events"]
    # Clicks that turned into impressions are lost, although their users, items and times are still there.
    retyped = old.assign(event=["click", "shown"] * 500)
    assert "continues the last log" in checked(retyped, old)[0]
    assert not checked(retyped, old.drop(columns="event"))[0]
    later = clicks(1000, 1200).assign(event="shown")
    swapped = later.rename(columns={"user": "item", "item": "user"})
    assert checked(pd.concat([old, swapped]), old)[0] == ["new events keep their columns"]
    assert (
        "no times in the future" in checked(pd.concat([old, later.assign(timestamp=2 * T + 10**8)]), old)[0]
    )

"""NULL and its like are no user, item or basket, unless they are used as other ids are."""

import numpy as np
import pandas as pd
import pytest

from pipeline.config.reading import DataSettings
from pipeline.data.reading import read_events
from pipeline.data.validation import validate

N = np.arange(1000)
RNG = np.random.default_rng(0)
NAMES = np.array([first + second for first in "bcdfg" for second in ("ap", "el", "ik", "or", "ut", "yn")])
SHARES = 1 / np.arange(1, 31) / (1 / np.arange(1, 31)).sum()
LOG = pd.DataFrame(
    {
        "user": [f"u{user}" for user in RNG.choice(30, 1000, p=SHARES)],
        "item": [f"{item + 1}" for item in RNG.choice(30, 1000, p=SHARES)],
        "timestamp": 1_700_000_000 + N * 600,
    }
)


def with_word(role, word, rows, log=LOG):
    return log.assign(**{role: log[role].mask(rows, word)})


@pytest.mark.parametrize("role", ["user", "item"])
@pytest.mark.parametrize("word", ["NULL", "null", "None", "nan", "NA", "N/A", "<NA>", "#N/A", "-", "-1"])
@pytest.mark.parametrize("are_names", [False, True])
def test_a_word_in_a_fifth_of_the_rows_is_no_id(read, role, word, are_names):
    log = LOG.assign(**{role: RNG.choice(NAMES, 1000, p=SHARES)}) if are_names else LOG
    reading = read(with_word(role, word, N % 5 == 0, log).to_csv(index=False))
    assert reading.log.digest() == read(log[N % 5 > 0]).log.digest()
    assert (reading.counts[f"no_{role}"], reading.counts["rejected"]) == (200, 0)
    assert f"Took the {role} {word!r}, with 200 rows, to mean no {role}." in "\n".join(reading.notes)


def test_several_spellings_in_one_column_all_go(read):
    log = with_word("item", "None", N % 10 == 1, with_word("item", "null", N % 10 == 0))
    assert read(with_word("item", "NULL", N == 2, log)).counts["no_item"] == 201


@pytest.mark.parametrize(("word", "rows"), [("NA", N < 15), ("None", N < 15), ("0", N % 3 == 0)])
def test_a_word_that_is_used_as_other_ids_are_is_an_id(read, word, rows):
    assert word in read(with_word("item", word, rows)).log.items


def test_the_setting_decides_in_place_of_the_column(read):
    log = with_word("item", "NULL", N % 5 == 0)
    assert "NULL" in read(log, no_item_ids="none").log.items
    assert {"NULL", "3"}.isdisjoint(read(log, no_item_ids="NULL,3").log.items.ids)


def test_fresh_events_follow_the_log(read):
    fresh = with_word("item", "NULL", N == 0)[:2]
    for settings, items in (({}, 1), ({"no_item_ids": "none"}, 2)):
        known = read(with_word("item", "NULL", N % 5 == 0), **settings).log
        assert len(read_events(fresh, DataSettings(), known)) == items


def test_a_log_continues_a_snapshot_that_took_null_for_an_item(read):
    log = with_word("item", "NULL", N % 5 == 0)
    reading, earlier = read(log), read(log, no_item_ids="none").log
    validation = validate(reading.facts, reading.log, DataSettings(), earlier)
    assert validation.passed, validation.message


@pytest.mark.parametrize("word", ["None", "nan", "<NA>"])
def test_it_is_no_basket_type_or_rating_either(read, word):
    log = LOG.assign(basket=N.astype(str), event="view", rating="4")
    log.loc[N < 500, ["basket", "event", "rating"]] = word
    found = read(log).log.to_frame()[:500]
    assert len(found) == 500 and {*found["basket"], *found["event"]} == {""} and found["rating"].isna().all()

"""Limits count each value of a list, and "now" in a rule is the moment of the request."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pipeline import DLDA, read_log
from pipeline.config.rules import RuleSettings
from pipeline.data.catalogue import Catalogue
from pipeline.data.events import as_time
from pipeline.data.log import DAY, SECOND, UNKNOWN
from pipeline.evaluation.answering import later_lists, next_lists
from pipeline.evaluation.holdout import Holdout
from pipeline.ranking import rules as rules_module
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.rules import CatalogueRules
from pipeline.ranking.rules.finishing import finish

START = as_time("2020-01-01")
DAYS = [f"{day:%F}" for day in pd.date_range("2020-01-01", periods=40)]
NEWS = Catalogue.of([f"n{day:02}" for day in range(40)], {"published": DAYS})
FRESH = RuleSettings(where="published BETWEEN datetime('now', '-3 days') AND datetime('now')")


def test_an_item_counts_against_each_of_its_values():
    genres = ["Drama|War", '["Crime", "drama"]', "War|Music", "Music|Drama", "Crime", "", "War"]
    films = Catalogue.of(list("abcdefg"), {"genres": genres})
    rules = CatalogueRules(RuleSettings(max_per={"genres": 2}), films).standing(films.ids)
    (found,) = finish(-np.arange(7, dtype=np.float32)[None], np.arange(7), 7, rules).item
    assert "".join(films.ids.ids[found[found != UNKNOWN]]) == "abcef"


@pytest.mark.parametrize(
    "today",
    [
        "date('now')",
        "DATE( 'NOW' )",
        "date()",
        "CURRENT_DATE",
        "date(current_timestamp)",
        "strftime('%Y-%m-%d')",
    ],
)
def test_each_way_to_read_the_clock_gives_the_moment(today):
    rules = RuleSettings(where=f"published = {today} AND 'now' = 'n' || 'ow'")
    passes = CatalogueRules(rules, NEWS).passing(NEWS.ids, START + 5 * DAY + SECOND)
    assert np.flatnonzero(passes).tolist() == [5]


def test_a_standing_rule_moves_with_the_wall_clock(monkeypatch):
    rules = CatalogueRules(FRESH, NEWS)
    for day in (10, 20):
        monkeypatch.setattr(rules_module.time, "time", lambda day=day: (START + day * DAY) / SECOND + 60)
        assert np.flatnonzero(rules.standing(NEWS.ids).passes).tolist() == [day - 2, day - 1, day]


@pytest.fixture(scope="module")
def backtest():
    """Each day, users read that day's article. The cut is after day 29."""
    random, day = np.random.default_rng(0), np.repeat(np.arange(40), 30)
    seconds = (START + day * DAY) // SECOND + random.integers(40_000, 80_000, len(day))
    events = {"user": random.integers(90, size=len(day)), "item": NEWS.ids.ids[day], "timestamp": seconds}
    log = replace(read_log(pd.DataFrame(events)), catalogue=NEWS)
    train, test = log.take(log.time < START + 30 * DAY), log.take(log.time >= START + 30 * DAY)
    model = DLDA(topics=2, ranker={"windows": 0}).fit(train, threads=1)
    return model, Holdout.of(train, test, Feedback(), None, FRESH), test


def test_now_is_the_moment_that_a_request_names(backtest):
    model, _, _ = backtest
    found = model.recommend(["stranger"], where=FRESH.where, at="2020-01-11T12:00:00")
    assert sorted(found["item"]) == ["n08", "n09", "n10"]


def test_now_is_the_time_of_the_cut_or_of_the_query_in_a_backtest(backtest):
    model, holdout, test = backtest
    rankers = {"model": model.ranker}
    assert holdout.items.tolist() == ["n27", "n28", "n29"] and holdout.targets.empty
    later = later_lists(model.restarted_context(), rankers, holdout, 1)["model"]
    assert set(later["item"]) == {"n27", "n28", "n29"}

    lists = next_lists(model.restarted_context(), rankers, holdout, test)["model"]
    asked = lists.merge(holdout.next_targets[["user", "time"]].drop_duplicates())
    age = (asked["time"] - START) // DAY - asked["item"].str[1:].astype(int)
    assert age.between(0, 3).all() and asked["item"].max() == "n39"

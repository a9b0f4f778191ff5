"""The bandit that gives out the places kept for new items."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from benchmarks.new_items import NEW_ITEMS, RATES, visited
from pipeline import DLDA, load_model, read_log
from tests.ranking.test_new_items import COLOURS, EVENTS, ITEMS, KINDS, SMALL, START, kind_of
from tests.ranking.test_new_items import NEW as UNUSED

USERS = sorted(set(EVENTS["user"]))
NEW = [
    {"item": f"{KINDS[n % 4]}-new{n}", "title": f"{COLOURS[n % 5]} {KINDS[n % 4]}"} for n in range(NEW_ITEMS)
]
IDS = [row["item"] for row in NEW]


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder, log = tmp_path_factory.mktemp("model"), read_log(EVENTS, items=ITEMS[~ITEMS["item"].isin(UNUSED)])
    DLDA(**SMALL["dlda"]).fit(log, exclude_seen=True).save(folder)

    def loaded(new=NEW):
        model = load_model(folder)
        model.update_items(new)
        model.rules = {"new_items": 0.1}
        return model

    return loaded


def placed(model, users=USERS):
    return model.recommend(users, 10).query("rank == 10").set_index("user")["item"]


def events(item, users, kind="impression"):
    return [{"user": user, "item": item, "event": kind, "timestamp": START + 10**7} for user in users]


def test_each_gets_a_trial_and_the_regret_is_under_half_of_even_rotations(fresh):
    rng = np.random.default_rng(0)
    rates = pd.Series(RATES["five good"](rng), IDS)
    regret, places = visited(fresh(), pd.DataFrame([rates] * len(USERS), USERS), 4000, rng)
    assert regret < 0.5
    assert places.min() >= 5
    assert rates[places.idxmax()] == rates.max()


def test_without_impressions_trials_are_spread_over_those_whom_they_suit(fresh):
    model = fresh()
    known, strangers = placed(model), placed(model, [f"stranger-{n}" for n in range(1000)])
    assert (kind_of(known) == kind_of(known.index)).mean() > 0.9
    assert known.nunique() > 35
    assert strangers.nunique() == NEW_ITEMS
    assert strangers.value_counts().max() < 40


def test_an_item_that_scores_lower_for_everyone_still_gets_its_part(fresh):
    model = fresh([{"item": "a", "title": "toy garden kitchen paper"}, {"item": "b", "title": "unheard of"}])
    assert (model.recommend(USERS, 1, allow=["a", "b"])["item"] == "a").all()
    assert 0.3 < (placed(model) == "b").mean() < 0.7


def test_a_winner_keeps_its_places_past_its_tenth_user(fresh):
    model = fresh([{"item": "good", "title": "toy"}, {"item": "poor", "title": "toy"}])
    model.update([*events("good", USERS[::2]), *events("poor", USERS[::2])])
    model.update(events("good", USERS[:60:2], "click"))
    lists = model.recommend(USERS[1::2], 10)
    assert lists["item"].eq("good").groupby(lists["user"]).any().mean() > 0.95

    model.update_items([{"item": "later", "title": "toy"}])
    assert (placed(model, USERS[1::2]) == "later").mean() > 0.3, "It starts level with the winner."


def test_a_winner_loses_its_place_for_a_user_who_keeps_ignoring_it(fresh):
    model = fresh([{"item": "good", "title": "toy"}, {"item": "poor", "title": "toy"}])
    model.update([*events("good", USERS[::2]), *events("poor", USERS[::2])])
    model.update(events("good", USERS[:8:2], "click"))
    (shown,) = events("good", ["bored"])
    model.update([shown | {"timestamp": shown["timestamp"] + later} for later in range(15)])
    assert placed(model, ["bored", "stranger"]).tolist() == ["poor", "good"]


def test_the_same_state_gives_the_same_lists_however_it_came_about(fresh):
    posted = [
        *events(IDS[0], USERS[:50]),
        *events(IDS[0], USERS[:5], "click"),
        *events("toy-1", USERS, "view"),
    ]
    early, late = fresh(), fresh(NEW[::-1])
    before = placed(early)
    for model in (early, late):
        model.update(posted)
    users = [*USERS, "stranger"]
    assert placed(early, users).tolist() == [placed(late, user).item() for user in users]
    assert (placed(early) != before).any()


def test_a_list_of_new_items_alone_stays_in_order_of_score(fresh):
    plain, model = fresh(), fresh()
    plain.rules = {}
    model.update([*events(IDS[0], ["stranger"]), *events(IDS[0], ["stranger"], "click")])
    others = {"users": USERS, "allow": IDS[1:]}
    assert_frame_equal(model.recommend(**others), plain.recommend(**others))

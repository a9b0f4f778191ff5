"""Editors' blocks, pins and boosts in lists, and the causes for which a list lacks an item."""

import numpy as np
import pandas as pd
import pytest

from pipeline import load_model, model_class, read_log
from pipeline.config.edits import EVERY_LIST, Edit
from pipeline.data.generator import generate

EVENTS = generate(users=300, items=1200, events=12_000, seed=3).log
IDS = EVENTS.items.ids
ITEMS = pd.DataFrame({"item": IDS, "genre": [f"kind-{n % 7}" for n in range(len(IDS))], "available": True})
HAD = EVENTS.to_frame().groupby("user")["item"].agg(list)
USER = HAD[HAD.map(len) > 30].index[0]
END = EVENTS.to_frame()["timestamp"].max()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model = model_class("dlda")(topics=6, chains=1, sweeps=10, ranker={"windows": 1})
    model.fit(read_log(EVENTS, items=ITEMS), exclude_seen=True).save(
        folder := tmp_path_factory.mktemp("model")
    )
    return folder


@pytest.fixture
def model(saved):
    model = load_model(saved)
    model.scenarios = {"home": {"n": 5}, "hot": {"kind": "trending"}, "more": {"kind": "related"}}
    return model


def edit(item, action, amount=0, scenario=EVERY_LIST):
    return Edit(item, action, amount, scenario, 2**62)


def listed(model, user=USER, **options):
    return model.recommend([user], **options)["item"].tolist()


def cause(model, item, scenario=None, user=USER):
    return model.inspector().diagnosis(user, item, scenario)


@pytest.mark.parametrize("user", [USER, "newcomer"])
@pytest.mark.parametrize("scenario", [None, "home", "hot", "more"])
def test_each_edit_holds_in_each_kind_of_list(model, user, scenario):
    before = listed(model, user, scenario=scenario, n=20)
    model.edits = [edit(before[0], "block"), edit(before[15], "pin", 2), edit(before[11], "boost", 100)]
    assert listed(model, user, scenario=scenario, n=4) == [before[11], before[15], before[1], before[2]]
    model.edits = []
    assert listed(model, user, scenario=scenario, n=20) == before


def test_edits_keep_to_their_list_and_reach_given_and_similar_items(model):
    first, second, third = listed(model, n=3)
    model.edits = [edit(first, "block", scenario="home"), edit(second, "block", scenario="")]
    assert listed(model, n=2) == [first, third] and listed(model, scenario="home", n=2) == [second, third]
    similar = model.similar_items([first])["similar"].tolist()
    model.edits = [edit(similar[0], "block"), edit("not yet known", "pin", 1)]
    assert similar[0] not in model.similar_items([first])["similar"].tolist()
    assert listed(model, items=[similar[0], first, "not yet known"]) == ["not yet known", first]


def test_no_pin_or_boost_overrides_stock_or_a_block_and_edits_outlast_other_changes(model):
    blocked, sold_out = listed(model, n=2)
    raised = [edit(item, action, 3) for item in (blocked, sold_out) for action in ("pin", "boost")]
    model.edits = [edit(blocked, "block"), *raised]
    model.update_items([{"item": sold_out, "available": False}])
    model.rules = {"variety": 0.1}
    model.replace_catalogue(model.catalogue)
    for each in (model, model.without_users([HAD.index[-1]])):
        assert len(found := listed(each, n=50)) == 50 and not {blocked, sold_out} & set(found)


def test_the_newest_pin_wins_and_an_editors_comes_before_the_scenarios(model):
    a, b, c = listed(model, n=30)[-3:]
    model.scenarios = {"home": {"pin": {"where": f"item = '{c}'", "ranks": [5]}}}
    model.edits = [edit(a, "pin", 1), edit(b, "pin", 3), edit(b, "pin", 1), edit(c, "pin", 2)]
    found = listed(model, scenario="home")
    assert found[:2] == [b, c] and a not in found and len(set(found)) == 10


def test_the_first_cause_is_named(model):
    had = HAD[USER][0]
    assert cause(model, "no such item").cause == "unknown" and cause(model, had).cause == "seen"
    model.scenarios = {"home": {"where": f"item <> '{had}'"}, "again": {"kind": "again"}}
    assert "this list's condition item <>" in cause(model, had, "home").detail
    assert cause(model, listed(model)[0], "again").cause == "no repeat"
    model.rules = {"deny": [had]}
    assert cause(model, had, "home").detail == "it is among the site's denied items"
    model.edits = [edit(had, "block")]
    assert cause(model, had, "home").cause == "blocked"
    model.update_items([{"item": had, "available": False}, {"item": "new", "genre": "x"}])
    assert cause(model, had, "home").cause == "stock" and cause(model, "new").cause == "no events"


@pytest.mark.parametrize(
    ("user", "scenario"), [(USER, None), ("newcomer", None), (USER, "hot"), (USER, "more")]
)
def test_a_named_rank_is_the_items_place_in_a_longer_list(model, user, scenario):
    longer = listed(model, user, scenario=scenario, n=40)
    assert cause(model, longer[3], scenario, user)[:2] == ("listed", 4)
    assert cause(model, longer[39], scenario, user)[:2] == ("rank", 40)


def test_an_item_that_is_no_candidate_or_is_passed_over(model):
    longer = listed(model, n=1000)
    assert cause(model, longer[-1]).cause == "no candidate"
    model.edits = [edit(longer[50], "pin", 1)]
    assert cause(model, longer[9])[:2] == ("displaced", 10)
    model.edits = []
    model.update_items([{"item": item, "genre": "same"} for item in longer[:2]])
    model.scenarios = {"home": {"n": 3, "max_per": {"genre": 1}}}
    assert cause(model, longer[1], "home") == ("limit", 2, "genre")
    model.update_items([{"item": item, "variant_of": "one"} for item in longer[:2]])
    assert cause(model, longer[1]) == ("variant", 2, longer[0])


def test_impressions_are_counted_and_cap_an_item(model):
    item, other = listed(model, n=2)
    model.rules = {"max_impressions": 3}
    for hour in range(1, 10):  # one at a time, so that users' impressions move in their store
        shown = {"timestamp": END + pd.Timedelta(hours=hour), "event": "impression"}
        model.update([shown | {"user": user, "item": each} for user in (USER, "x") for each in (item, other)])
    model.update([{"user": "x", "item": item, "timestamp": END + pd.Timedelta(hours=9, minutes=1)}])
    assert cause(model, item).cause == "capped"
    inspector = model.inspector()
    assert inspector.figures(item)[1:] == (18, 1) and inspector.figures(other)[1:] == (18, 0)
    users = np.unique(EVENTS.user[EVENTS.item == 0]).size
    assert inspector.figures(IDS[0]) == (users, 0, 0)
    assert [event.item for event in inspector.history(USER, 3)[0]] == HAD[USER][::-1][:3]

"""Scenarios of every kind, with their boosts and pins, alone and on a page."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from pipeline import load_model, model_class, read_log
from pipeline.config.scenarios import as_scenarios
from pipeline.config.settings import Settings
from pipeline.data.generator import generate
from pipeline.errors import InputError
from pipeline.evaluation.holdout import Holdout
from pipeline.evaluation.scenarios import scenario_costs

EVENTS = generate(users=300, items=1200, events=12_000, seed=3).log
IDS, NUMBER = EVENTS.items.ids, np.arange(len(EVENTS.items))
BY_USE = IDS[np.argsort(np.bincount(EVENTS.item), kind="stable")]
RARE, SOLD_OUT = BY_USE[:40].tolist(), BY_USE[-1]
ITEMS = pd.DataFrame(
    {
        "item": IDS,
        "genre": [f"kind-{n % 7}" for n in NUMBER],
        "price": NUMBER % 50,
        "is_rare": np.isin(IDS, RARE),
        "available": IDS != SOLD_OUT,
    }
).set_index("item", drop=False)
LOG = read_log(EVENTS, items=ITEMS.reset_index(drop=True))
HAD = EVENTS.to_frame().groupby("user")["item"].agg(list)
MEMBERS = HAD[HAD.map(len) > 30].index[:8].tolist()
USERS = [*MEMBERS, "newcomer"]
KINDS = ["personal", "trending", "related", "together"]
SMALL = {"dlda": {"topics": 6, "chains": 1, "sweeps": 10, "ranker": {"windows": 1}}, "own_frequent": {}}
SPRING = {"where": "campaign = 'spring'", "ranks": [3]}


@pytest.fixture(scope="module", params=SMALL)
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    model_class(request.param)(**SMALL[request.param]).fit(LOG, exclude_seen=True).save(folder)
    return folder


@pytest.fixture
def model(saved):
    return load_model(saved)


def by_user(lists):
    return lists.groupby("user", sort=False)["item"].agg(list).to_dict()


def listed(model, users=USERS, **scenario):
    model.scenarios = {"it": scenario}
    return by_user(model.recommend(users, scenario="it"))


def test_a_scenario_gives_defaults_and_adds_rules_and_binds_no_other_list(model):
    plain = model.recommend(USERS)
    model.rules = {"where": "price > 2"}
    expected = model.recommend(USERS, 12, where="price < 20", max_per={"genre": 2}, horizon="next")
    model.scenarios = {
        "home": {"n": 12, "where": "price < 20", "max_per": {"genre": 2}, "horizon": "next"},
        "other": {},
    }
    assert_frame_equal(model.recommend(USERS, scenario="home"), expected)
    assert_frame_equal(model.recommend(USERS, scenario="other"), model.recommend(USERS))
    narrowed = model.recommend(USERS, 10, scenario="home", where="price > 10")
    assert len(narrowed) == 10 * len(USERS) and ITEMS["price"][narrowed["item"]].between(11, 19).all()
    model.rules = {}
    assert_frame_equal(model.recommend(USERS), plain)


def test_related_and_together_go_with_the_item_or_the_last_one_and_again_repeats(model):
    model.scenarios = {kind: {"kind": kind} for kind in ("related", "together", "again")}
    item, user = BY_USE[-2], MEMBERS[0]
    for scenario, kind in (("related", "alike"), ("together", "together")):
        plain = model.similar_items([item], kind=kind)
        assert_frame_equal(model.similar_items([item], scenario=scenario), plain)
        assert model.recommend(item=item, scenario=scenario)["item"].tolist() == plain["similar"].tolist()
        unseen = model.similar_items([HAD[user][-1]], kind=kind, deny=HAD[user])
        assert model.recommend([user], scenario=scenario)["item"].tolist() == unseen["similar"].tolist()
    basket = BY_USE[-4:-2]
    assert_frame_equal(
        model.similar_items(basket=basket, scenario="together"), model.similar_items(basket=basket)
    )
    assert_frame_equal(model.recommend(USERS, scenario="again"), model.recommend(USERS, repeats="only"))
    with pytest.raises(InputError, match="again is again"):
        model.similar_items([item], scenario="again")


@pytest.mark.parametrize("kind", KINDS)
def test_a_boost_divides_ranks_and_a_strong_one_reaches_beyond_the_candidates(model, kind):
    deep = listed(model, kind=kind, n=100, repeats="mixed")
    boosted = listed(model, kind=kind, boost="CASE WHEN price < 10 THEN 2.001 END", repeats="mixed")
    for user, items in deep.items():
        rank = np.arange(1, 101) / np.where(ITEMS["price"][items] < 10, 2.001, 1)
        assert boosted[user] == [items[at] for at in np.argsort(rank)[:10]]
    assert boosted != {user: items[:10] for user, items in deep.items()}
    strong = listed(model, kind=kind, boost="CASE WHEN is_rare OR NOT available THEN 1e6 ELSE 1 END")
    assert all(len(items) == 10 and set(items) <= set(RARE) for items in strong.values())
    assert all(len(items) == 10 for items in listed(model, kind=kind, boost="price = 1000").values())


@pytest.mark.parametrize("kind", KINDS)
def test_a_posted_cell_starts_and_ends_a_campaign(model, kind):
    plain = listed(model, kind=kind)
    assert listed(model, kind=kind, pin=SPRING, boost="CASE WHEN margin > 0.5 THEN 2 END") == plain
    model.update_items([{"item": "never-seen", "campaign": "spring"}])
    lists = model.recommend(USERS, scenario="it", explain=True)
    for user, items in by_user(lists).items():
        others = [item for item in plain[user] if item != "never-seen"]
        assert items == [*others[:2], "never-seen", *others[2:9]]
    assert (lists["explanation"].eq("pinned") == lists["rank"].eq(3)).all()
    assert lists.groupby("user")["score"].is_monotonic_decreasing.all()
    model.update_items([{"item": "never-seen", "campaign": None}])
    assert by_user(model.recommend(USERS, scenario="it")) == plain


@pytest.mark.parametrize("kind", KINDS)
def test_a_pin_overrides_no_rule(model, kind):
    denied, dear = (ITEMS.index[ITEMS["price"] == price][0] for price in (1, 49))
    had = HAD[MEMBERS[0]][0]
    model.rules = {"deny": [denied]}
    model.update_items([{"item": item, "campaign": "spring"} for item in (SOLD_OUT, denied, dear, had)])
    scenario = {"kind": kind, "where": "price < 49", "repeats": "none"}
    assert listed(model, MEMBERS[:1], **scenario, pin=SPRING) == listed(model, MEMBERS[:1], **scenario)

    pins = [{"where": "genre = 'kind-1'", "ranks": [1, 7]}, {"where": "is_rare", "ranks": [4]}]
    for items in listed(model, kind=kind, n=14, max_per={"genre": 2}, pin=pins).values():
        genres = ITEMS["genre"][items]
        assert len(set(items)) == 14 and set(genres.value_counts()) == {2}
        assert genres.iloc[0] == genres.iloc[6] == "kind-1"
        assert items[3] in RARE


@pytest.mark.parametrize("kind", KINDS)
def test_a_list_is_full_when_the_page_has_taken_all_that_were_likely(model, kind):
    model.scenarios = {name: {"kind": kind, "n": 100} for name in "abcdefg"}
    page = model.page(MEMBERS[0], list("abcdefg"), item=BY_USE[-2])
    assert len(page) == 700 and page["item"].is_unique


def test_a_kept_list_follows_the_catalogue(model):
    model.scenarios = {"it": {"kind": "related"}}
    first, second, third, *_ = model.recommend(item=BY_USE[-2], scenario="it")["item"]
    model.update_items([{"item": item, "title": "One story"} for item in (first, second)])
    assert model.recommend(item=BY_USE[-2], scenario="it")["item"][:2].tolist() == [first, third]
    model.update_items([{"item": first, "available": False}])
    assert model.recommend(item=BY_USE[-2], scenario="it")["item"][:2].tolist() == [second, third]


def test_a_pin_takes_the_item_that_suits_the_user_best(model):
    best = listed(model, n=1, where="genre = 'kind-3'")
    pinned = listed(model, pin={"where": "genre = 'kind-3'", "ranks": [2]})
    assert {user: items[1:2] for user, items in pinned.items()} == best


@pytest.mark.parametrize("user", [MEMBERS[0], "newcomer", None])
def test_a_page_is_full_and_holds_no_item_twice(model, user):
    model.scenarios = {kind: {"kind": kind, "n": 40} for kind in KINDS} | {
        "rare": {"where": "is_rare", "n": 5},
        "cheap": {"where": "price < 10", "n": 30, "max_per": {"genre": 5}},
    }
    item, names = BY_USE[-2], ["rare", "personal", "related", "cheap", "trending", "together"]
    page, taken = model.page(user, names, item=item), []
    assert page["item"].is_unique and not {item, SOLD_OUT} & set(page["item"])
    for name in names:
        own = page.loc[page["scenario"] == name, "item"].tolist()
        assert len(own) == model.scenarios[name].n
        if name not in ("cheap", "rare"):  # Their backfill may differ.
            alone = model.recommend([user] if user else [], scenario=name, item=item, deny=taken)
            assert own == alone["item"].tolist()
        taken += own


def test_an_earlier_list_leaves_a_later_one_its_pinned_item_and_takes_variants_with_it(model):
    model.scenarios = {"top": {"kind": "trending"}, "more": {"kind": "trending"}, "home": {"pin": SPRING}}
    first, second, *_, twin = model.recommend(["newcomer"], 11, scenario="top")["item"]
    model.update_items([{"item": first, "campaign": "spring"}])
    page = model.page("newcomer", ["top", "home"]).set_index(["scenario", "rank"])["item"]
    assert page["home", 3] == first and page["top", 1] == second and len(page) == 20

    assert twin in set(model.page(None, ["top", "more"])["item"])
    model.update_items([{"item": item, "title": "One story"} for item in (second, twin)])
    assert twin not in set(model.page(None, ["top", "more"])["item"])


def test_scenarios_are_saved_and_faulty_ones_change_nothing(model, tmp_path):
    lists = listed(model, kind="trending", days=30, deny=[7], boost="price", pin=SPRING)
    for scenario, cause in {
        "colour = 1": {"where": "colour = 1"},
        "scenarios.it.boost must give a number": {"boost": "genre || 'x'"},
        "scenarios.it.pin is not a SQL condition": {"pin": {"where": "price <", "ranks": [1]}},
    }.items():
        with pytest.raises(InputError, match=scenario.partition(" =")[0]):
            model.scenarios = {"it": cause}
    with pytest.raises(InputError, match=r"no scenario 'hom'\. They are it"):
        model.page("7", ["it", "hom"])
    with pytest.raises(InputError, match="each scenario once"):
        model.page("7", ["it", "it"])
    model.save(tmp_path)
    assert by_user(load_model(tmp_path).recommend(USERS, scenario="it")) == lists


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("kind = 'best'", "'personal', 'trending'"),
        ("wher = 'x'", "Did you mean 'where'"),
        ("n = 101", "less than or equal to 100"),
        ("pin = {where = 'x', ranks = [11]}", "rank 11 is pinned"),
        ("pin = [{where = 'x', ranks = [1]}, {where = 'y', ranks = [1]}]", "pinned twice"),
        ("pin = {where = 'x'}", "pin.ranks"),
        ("days = 1", "only the kind trending"),
        ("deny = 'ids.csv'", "takes ids"),
    ],
)
def test_a_faulty_table_is_refused_by_its_name(table, cause):
    with pytest.raises(InputError, match=f"'home'.*{cause}"):
        Settings.parse(tomllib.loads(f"[scenarios.home]\n{table}"))


def test_costs_need_no_catalogue_and_have_a_row_for_every_rule_even_if_it_empties_the_lists():
    log = read_log(EVENTS)
    train, test = log.take(slice(10_000)), log.take(slice(10_000, None))
    model = model_class("own_frequent")().fit(train, exclude_seen=True)
    holdout = Holdout.of(model.log, test, model.feedback, 40)
    rules = {"where": "item = 'none'", "max_impressions": 3, "pin": SPRING}
    for cost in scenario_costs(
        model, holdout, as_scenarios({kind: {"kind": kind} | rules for kind in KINDS})
    ):
        assert [step.added for step in cost.steps] == ["", "where", "max_impressions", "pin"]
        assert [step.full for step in cost.steps] == [1, 0, 0, 0] and cost.steps[1].ndcg == 0

"""Rules, repeats and variety, on every path that makes a list."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from pipeline import load_model, model_class, read_log
from pipeline.config.feedback import FeedbackSettings
from pipeline.config.rules import RuleSettings
from pipeline.config.settings import Settings
from pipeline.data.cuts import rolling_cuts
from pipeline.data.generator import generate
from pipeline.data.log import DAY, UNKNOWN, EventLog
from pipeline.errors import InputError
from pipeline.evaluation.backtest import System, walk
from pipeline.evaluation.holdout import Holdout
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.rules import Cap, Rules
from pipeline.ranking.rules.finishing import finish

EVENTS = generate(users=400, items=1200, events=16_000, seed=3).log
IDS, NUMBER = EVENTS.items.ids, np.arange(len(EVENTS.items))
COUNT = np.bincount(EVENTS.item)
RARE = set(IDS[np.argsort(COUNT, kind="stable")[:30]])
ITEMS = pd.DataFrame(
    {
        "item": IDS,
        # Only rare items make up the last kinds, so candidates alone cannot fill a list.
        "Genre": [f"rare-{n % 3}" if item in RARE else f"kind-{n % 2}" for n, item in enumerate(IDS)],
        "price": NUMBER % 50,
        "available": np.where(np.sort(COUNT)[-5] <= COUNT, "no", "yes"),
    }
).set_index("item", drop=False)
LOG = read_log(EVENTS, items=ITEMS.reset_index(drop=True))
USERS = [*LOG.users.ids[:40], "newcomer"]
SMALL = {"dlda": {"topics": 6, "chains": 1, "sweeps": 10, "ranker": {"windows": 1}}, "own_frequent": {}}


@pytest.fixture(scope="module", params=SMALL)
def fresh(request, tmp_path_factory):
    """Gives a new copy of one fitted model."""
    folder = tmp_path_factory.mktemp("model")
    model_class(request.param)(**SMALL[request.param]).fit(LOG).save(folder)
    return lambda: load_model(folder)


def all_lists(model, n=10, **options):
    """For later, for the next item after an event, and similar items, with the fallback of each."""
    lists = [model.recommend(USERS, n, **options)]
    model.update([{"user": "other", "item": "unlisted", "timestamp": int(LOG.time[-1])}])
    lists.append(model.recommend(USERS, n, **options))
    similar = model.similar_items([*IDS[:5], "unknown"], n, **options)
    lists.append(similar.rename(columns={"item": "user", "similar": "item"}))
    return [rows.join(ITEMS.drop(columns="item"), on="item") for rows in lists]


def test_unavailable_items_are_in_no_list_until_they_are_back(fresh):
    model, out = fresh(), ITEMS.loc[ITEMS["available"] == "no", ["item"]]
    assert not any(rows["item"].isin(out["item"]).any() for rows in all_lists(model))
    model.update_items(out.assign(available=True))
    assert model.recommend(["newcomer"], 50)["item"].isin(out["item"]).any()


@pytest.mark.parametrize("standing", [True, False])
def test_rules_hold_on_every_path_and_lists_stay_full(fresh, standing, tmp_path):
    model = fresh()
    denied = model.recommend(["newcomer"], 20)["item"].tolist()
    rules = {"deny": denied, "where": "price >= 5", "max_per": {"category": 2}}
    if standing:
        model.rules, rules = rules, {}
        model.save(tmp_path)
        model = load_model(tmp_path)
    for rows in all_lists(model, **rules):
        assert (rows.groupby("user").size() == 10).all() and rows["user"].nunique() in (6, len(USERS))
        assert rows.groupby(["user", "Genre"]).size().max() == 2
        assert (rows["price"] >= 5).all() and not rows["item"].isin(denied).any()


def test_a_request_adds_to_the_standing_rules_and_a_late_item_can_be_denied(fresh):
    model = fresh()
    model.rules = {"deny": "late", "where": "price IS NULL OR price < 30"}
    model.update(
        [{"user": user, "item": "late", "timestamp": int(LOG.time[-1])} for user in LOG.users.ids[:99]]
    )
    for rows in all_lists(model, where="price >= 20"):
        assert rows["price"].between(20, 29).all()
    assert "late" not in set(model.recommend(["newcomer"])["item"])
    model.rules = {}
    assert "late" in set(model.recommend(["newcomer"])["item"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"where": "colour = 'red'"}, "no such column: colour.*'genre'"),
        ({"where": "item IN (SELECT 1)"}, "not a SQL condition"),
        ({"max_per": {"colour": 1}}, "'colour', which the catalogue lacks"),
        ({"max_per": "genre"}, "NAME=2"),
        ({"repeats": "all"}, "none, mixed or only"),
        ({"variety": 2}, "variety"),
    ],
)
def test_a_wrong_rule_is_named(fresh, options, cause):
    with pytest.raises(InputError, match=cause):
        fresh().recommend(USERS, **options)


def test_repeats(fresh):
    model, events = fresh(), LOG.to_frame().merge(ITEMS.reset_index(drop=True))
    had = events[events["user"].isin(USERS) & (events["available"] == "yes")]
    had = set(zip(had["user"], had["item"], strict=True))

    def pairs(n, repeats):
        lists = model.recommend(USERS, n, repeats=repeats, explain=n == 10)
        return set(zip(lists["user"], lists["item"], strict=True))

    assert model.exclude_seen and pairs(1000, "only") == had
    assert pairs(10, "only") < had and not pairs(10, "none") & had
    assert pairs(1000, "mixed") & had and pairs(1000, "mixed") - had


def test_what_is_due_comes_first():
    """Each user buys two items at equal intervals, and has just had one of them."""
    random, rows = np.random.default_rng(0), []
    for user in range(300):
        first, second = random.choice(40, 2, replace=False)
        days = np.arange(random.uniform(0, 30), 600, 30)
        rows += [(f"u{user}", f"i{(first, second)[turn % 2]}", day) for turn, day in enumerate(days)]
    user, item, day = zip(*rows, strict=True)
    log = EventLog.from_columns(user, item, (np.array(day) + 18_000) * DAY)
    model = model_class("dlda")(**SMALL["dlda"]).fit(log)
    first = model.recommend(log.users.ids, 1, repeats="only").set_index("user")["item"]
    assert (first != log.to_frame().groupby("user")["item"].last()).mean() > 0.9


def test_variety_lists_items_that_were_less_popular_lately(fresh):
    model = fresh()
    lists = [model.recommend(USERS[:-1], variety=variety) for variety in (0, 0.5, 1)]
    lately = np.bincount(LOG.item[-400:], minlength=len(LOG.items))
    popularity = [lately[LOG.items.lookup(rows["item"])].mean() for rows in lists]
    assert popularity[0] > popularity[1] > popularity[2]
    assert popularity[0] > 1.1 * popularity[2]
    assert lists[2].groupby("user")["score"].is_monotonic_decreasing.all()
    model.rules = {"variety": 1}
    assert_frame_equal(model.recommend(USERS[:-1], 200).query("rank <= 10").reset_index(drop=True), lists[2])
    assert_frame_equal(model.recommend(USERS[:-1], variety=0), lists[0])


def test_limits_match_a_plain_reference():
    random = np.random.default_rng(0)
    scores, passes = random.normal(size=(20, 900)).astype(np.float32), random.random(900) < 0.8
    caps = Cap(random.choice([-1, 0, 1, 2], 900, p=[0.003, 0.98, 0.01, 0.007]), 2), Cap(np.arange(900) % 4, 2)
    found = finish(scores.copy(), np.arange(900), 8, Rules(passes, caps)).item
    for row, listed in zip(scores, found, strict=True):
        taken, counts = [], Counter()
        for item in np.argsort(-row):
            groups = [(at, cap.group[item]) for at, cap in enumerate(caps) if cap.group[item] != UNKNOWN]
            if passes[item] and all(counts[group] < 2 for group in groups):
                taken.append(item)
                counts.update(groups)
        assert listed[listed != UNKNOWN].tolist() == taken[:8]


def test_the_backtest_and_its_floor_follow_the_rules():
    rules, (cut,) = RuleSettings(where="price < 3"), rolling_cuts(LOG, 1, 0.2)
    holdout = Holdout.of(*cut.split(LOG), Feedback(), None, rules)
    systems = [
        System(kind, kind, SMALL.get(kind, {}), FeedbackSettings()) for kind in ("dlda", "recent_popularity")
    ]
    (outcome,) = walk(systems, LOG, {cut: holdout}, lambda s, _, log: s.model().fitted(log, 0, 1, True), 0, 1)
    counts = holdout.counts
    assert counts["barred"] > counts["targets"] == len(holdout.targets) > 0
    for answers in (*outcome.answers.values(), holdout.guess()):
        for lists in (answers.lists, answers.next_lists):
            assert (ITEMS.loc[lists["item"], "price"] < 3).all()
            assert lists.groupby("user").size().min() >= 10


def test_limits_may_be_keys_or_text_and_the_later_counts():
    settings = Settings.parse({"rules": {"max_per": {"Brand": 3, "a.b": 1}}, "rules.deny": "007, POST"})
    rules = settings.changed({"rules.max_per": "brand=1,size=2"}).rules
    assert (rules.max_per, rules.deny) == ({"brand": 1, "a.b": 1, "size": 2}, ("007", "POST"))

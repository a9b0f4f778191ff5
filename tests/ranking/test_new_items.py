"""Items that have words and no events, and what words add for those that have both."""

import math
import re
from collections import Counter
from itertools import pairwise
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.sparse import csr_array

from pipeline import load_model, model_class, read_log
from pipeline.config.feedback import FeedbackSettings
from pipeline.config.rules import RuleSettings
from pipeline.data.catalogue import Catalogue
from pipeline.data.cuts import rolling_cuts
from pipeline.data.log import UNKNOWN
from pipeline.errors import InputError
from pipeline.evaluation.backtest import System, walk
from pipeline.evaluation.holdout import Holdout
from pipeline.models.top_n import Lists
from pipeline.ranking import new_items
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.rules import Rules
from pipeline.ranking.rules.finishing import with_new_items
from pipeline.ranking.statistics.words import WordIndex, pair_cosines

KINDS = ["garden", "kitchen", "toy", "paper"]
COLOURS = ["red", "blue", "green", "white", "pink"]
START = 1_700_000_000


def shop():
    """Each user keeps to one kind. Of each kind's 45 items, the last 5 have no events."""
    rng = np.random.default_rng(0)
    items = pd.DataFrame(
        {"item": f"{kind}-{n}", "title": f"{COLOURS[n % 5]} {kind} no{at}x{n}", "shelf": n % 3}
        for at, kind in enumerate(KINDS)
        for n in range(45)
    )
    events = pd.DataFrame(
        {"user": f"{kind}-fan-{user}", "item": f"{kind}-{n}", "timestamp": START + rng.integers(10**7)}
        for kind in KINDS
        for user in range(40)
        for n in rng.choice(40, 12, replace=False)
    )
    return events, items


EVENTS, ITEMS = shop()
LOG = read_log(EVENTS, items=ITEMS)
NEW = sorted(set(ITEMS["item"]) - set(EVENTS["item"]))
FANS = [f"{kind}-fan-{user}" for kind in KINDS for user in range(3)]
SMALL = {
    "dlda": {"topics": 4, "chains": 3, "sweeps": 60, "ranker": {"windows": 1}},
    "temporalmf": {"ranker": {"windows": 1}},
    "own_frequent": {},
}


def kind_of(ids):
    return ids.str.split("-").str[0]


@pytest.fixture(scope="module", params=SMALL)
def fresh(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    model_class(request.param)(**SMALL[request.param]).fit(LOG, exclude_seen=True).save(folder)
    return lambda: load_model(folder)


def test_new_items_go_to_those_who_like_their_words(fresh):
    lists = fresh().recommend(FANS, 5, allow=NEW, explain=True)
    assert len(lists) == 5 * len(FANS)
    assert (kind_of(lists["item"]) == kind_of(lists["user"])).all()
    assert (lists.groupby("user")["score"].diff().dropna() <= 0).all()
    named = lists["explanation"].str.extract(r"^new, and described like (\w+)-")[0]
    assert (named == kind_of(lists["item"])).all()


def test_they_get_no_place_unless_one_is_empty_or_kept_for_them(fresh):
    model = fresh()
    plain = model.recommend([*FANS, "newcomer"], 10)
    assert not plain["item"].isin(NEW).any()
    model.update_items([{"item": "Total", "shelf": 180}])
    assert model.recommend(FANS, allow=["Total"]).empty
    short = model.recommend(FANS[0], 10, allow=["toy-1", "toy-2", *NEW])
    assert short["item"].isin(NEW).tolist() == [False] * 2 + [True] * 8

    model.rules = {"new_items": 0.2}
    shared = model.recommend([*FANS, "newcomer"], 10)
    is_new = shared["item"].isin(NEW)
    assert (is_new == shared["rank"].isin([5, 10])).all()
    assert shared.loc[~is_new, "item"].tolist() == plain.loc[plain["rank"] <= 8, "item"].tolist()
    assert (shared.groupby("user")["score"].diff().dropna() <= 0).all()
    with pytest.raises(InputError, match="new_items"):
        model.rules = {"new_items": 0.9}


@pytest.mark.parametrize("most", [len(NEW), len(NEW) - 1])
def test_lists_that_bar_a_few_new_items_share_one_pool(fresh, most, monkeypatch):
    monkeypatch.setattr(new_items, "_MOST_ITEMS", most)
    monkeypatch.setattr(new_items, "Pool", made := Mock(wraps=new_items.Pool))
    model = fresh()
    model.rules = {"new_items": 0.5}
    for item in NEW[-5:]:
        listed = model.recommend("toy-fan-0", deny=[item])["item"]
        assert listed.isin(NEW).sum() == 5 and item not in set(listed)
    assert made.call_count == 1
    assert model.recommend("toy-fan-0", allow=NEW[:1])["item"].tolist() == NEW[:1]


def test_their_places_follow_the_other_rules(fresh):
    model = fresh()
    model.rules = {"new_items": 0.5, "max_per": {"shelf": 3}, "deny": ["garden-40"]}
    model.update_items([{"item": "garden-41", "available": False}])
    lists = model.recommend(FANS, 9).merge(ITEMS)
    assert (lists.groupby(["user", "shelf"]).size() == 3).all()
    new = lists["item"].isin(NEW).groupby(lists["user"]).sum()
    assert new.min() >= 2, "A full shelf may cost one of them its place."
    assert new.mean() >= 3
    assert not lists["item"].isin(["garden-40", "garden-41"]).any()
    assert not model.recommend(FANS, repeats="only")["item"].isin(NEW).any()


def test_a_posted_item_is_listed_by_its_words_until_it_has_its_own_users(fresh):
    model, toy_fan = fresh(), "toy-fan-0"
    model.rules = {"new_items": 0.5, "deny": NEW}
    model.update_items([{"item": "a", "title": "Big TOY"}, {"item": "b", "title": "Kitchen, small"}])
    assert model.recommend([toy_fan, "kitchen-fan-0"], 2)["item"].tolist()[1::2] == ["a", "b"]
    model.update_items([{"item": "a", "title": "kitchen"}, {"item": "b", "title": "toy"}])
    assert model.recommend(toy_fan, 2)["item"].tolist()[1] == "b"

    events = [{"user": f"toy-fan-{n}", "item": "b", "timestamp": START + 10**7 + n} for n in range(10)]
    model.update(events[:9])
    assert "b" not in model.recommend(toy_fan, 2)["item"].tolist(), "They have had it."
    assert "b" in model.recommend("toy-fan-20", 2)["item"].tolist()
    model.update(events)
    assert "a" in model.recommend("toy-fan-20", 2)["item"].tolist()
    if model.model.is_reranked:
        (reason,) = model.recommend("toy-fan-20", 1, allow=["b"], explain=True)["explanation"]
        assert not reason.startswith("new")


def test_a_new_item_has_similar_items_and_is_one(fresh):
    model = fresh()
    model.update_items([{"item": "a", "title": "pink toy"}, {"item": "b", "title": "unheard of"}])
    alike = model.similar_items(["a", "paper-44", "b"], 5).set_index("item")
    assert alike.loc["a", "similar"].isin([f"toy-{n}" for n in range(4, 40, 5)]).all()
    assert (kind_of(alike.loc["paper-44", "similar"]) == "paper").all()
    assert alike.groupby("item")["source"].first().to_dict() == {
        "a": "model",
        "b": "fallback",
        "paper-44": "model",
    }
    among_new = model.similar_items(["toy-0", "toy-41"], 4, allow=NEW)
    if model.model.is_reranked:  # To words alone, a colour says as much as a kind.
        assert (kind_of(among_new["similar"]) == "toy").all()
    assert among_new["similar"][0] == "toy-40", "Both are red."
    assert (among_new["similar"] != among_new["item"]).all()


def test_each_model_scores_a_new_item_as_its_stand_ins(fresh):
    model = fresh().model
    users, toys = model.fold_in(model.histories), model.log.items.lookup(["toy-1", "toy-2"])
    stand_ins = csr_array(([0.5, 0.5], ([0, 0], toys)), (2, len(model.log.items)), np.float32)
    scores = model.new_item_scoring(stand_ins)(users)
    assert np.isfinite(scores).all()
    assert np.corrcoef(scores[:, 0], model.score(users, toys).mean(axis=1))[0, 1] > 0.95


def test_the_backtest_keeps_their_places_and_knows_no_later_event():
    """Half of the new items get all their users at the very end, so they are new at every question."""
    late = [(f"late-{n}", item, START + 10**7) for n in range(10) for item in NEW[::2]]
    log = read_log(pd.concat([EVENTS, pd.DataFrame(late, columns=EVENTS.columns)]), items=ITEMS)
    (cut,), feedback = rolling_cuts(log, 1, 0.2), FeedbackSettings(exclude_seen=True)
    rules = RuleSettings(new_items=0.2, deny=NEW[1::2])
    holdout = Holdout.of(*cut.split(log), Feedback.given(log, feedback), None, rules)

    def fit(system, cut, interactions):
        return system.model().fitted(interactions)

    system = System("dlda", "dlda", SMALL["dlda"], feedback)
    (outcome,) = walk([system], log, {cut: holdout}, fit, 0, 1)
    answers = outcome.answers["dlda"]
    for lists in (answers.lists, answers.next_lists):
        kept = lists[lists["rank"].isin([5, 10])]
        assert len(kept) > 100
        assert kept["item"].isin(NEW[::2]).all()


def test_places_are_spread_and_empty_ones_filled():
    old = np.array([[1, 2, 3, 4], [1, 8, UNKNOWN, UNKNOWN], [UNKNOWN] * 4], np.int32)
    scores = np.where(old == UNKNOWN, -np.inf, [4, 3, 2, 1]).astype(np.float32)
    new = np.tile(np.float32([7, 9, 8]), (3, 1))
    lists = with_new_items(Lists(old, scores), new, np.int32([7, 8, 9]), Rules(new_items=0.5))
    assert lists.item.tolist() == [[1, 8, 2, 9], [1, 9, 8, 7], [8, 9, 7, UNKNOWN]]
    assert lists.score.tolist() == [[4, 4, 3, 3], [4, 4, 3, 3], [9, 8, 7, -np.inf]]


def plain_cosines(texts):
    def terms(text):
        words = re.findall(r"[^\W_]+", text.lower())
        return dict.fromkeys(words, 1) | dict.fromkeys(pairwise(words), 0.5)

    items = Counter(term for text in texts for term in terms(text))
    kept = [term for term, count in items.items() if count > 1 or isinstance(term, str)]
    rarity = np.array([math.log((len(texts) + 1) / items[term]) for term in kept])
    vectors = np.array([[terms(text).get(term, 0) for term in kept] for text in texts]) * rarity
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
    return vectors @ vectors.T


def cosines_of(texts):
    ids, every = np.array([f"i{n:03}" for n in range(len(texts))], object), np.arange(len(texts))
    words = WordIndex.of(Catalogue.of(ids, {"title": texts}), ids, np.zeros(len(texts)))
    return pair_cosines(words.vectors, every, every)


def test_word_vectors_are_tf_idf():
    texts = [*ITEMS["title"][::7], "", " - ", "RED garden, red_garden!", "Żółty garden", "żółty"]
    np.testing.assert_allclose(cosines_of(texts), plain_cosines(texts), atol=1e-6)


def test_text_without_spaces_has_words():
    cosines = cosines_of(["紅色茶杯", "藍色茶杯", "筆記本", "ＭＵＧ", "mug"])
    assert cosines[0, 1] > 0.3
    assert (cosines[0, 2], cosines[3, 4]) == (0, pytest.approx(1))


def test_posting_the_same_words_changes_no_list(fresh):
    model = fresh()
    model.rules = {"new_items": 0.3}
    before = model.recommend(FANS, explain=True)
    model.update_items(ITEMS[::2])
    assert_frame_equal(model.recommend(FANS, explain=True), before)

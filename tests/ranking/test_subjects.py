"""Similar items are on one subject, by their words or by the catalogue's vectors."""

import numpy as np
import pandas as pd
import pytest

from pipeline import DLDA, load_model, read_log
from pipeline.config.reading import DataSettings
from pipeline.data.lists import read_catalogue
from pipeline.ranking.related.alike import Lifetimes
from tests.news import ARTICLES, EVENTS, SMALL, VECTORS, same_subject

WITH_VECTORS = ARTICLES[["item"]].assign(embedding=list(VECTORS))


def fitted(items=None, events=EVENTS):
    return DLDA(**SMALL).fit(read_log(events, items=items), exclude_seen=True)


def similar(model, item, n=5):
    return model.similar_items([item], n)["similar"].tolist()


def test_titles_bring_the_subject_where_readers_bring_the_week():
    assert same_subject(fitted()) < 0.2  # By chance, 11 of 95.
    assert same_subject(fitted(ARTICLES)) == 1


def test_a_catalogue_that_describes_nothing_changes_no_list():
    plain, stocked = (
        fitted(items).similar_items(ARTICLES["item"]) for items in (None, ARTICLES[["item"]].assign(stock=1))
    )
    np.testing.assert_allclose(plain["score"], stocked["score"], atol=1e-6)
    assert (plain["similar"] == stocked["similar"]).mean() > 0.95  # Rounding may swap ties.


def test_the_model_leads_where_items_last():
    lasting = EVENTS.assign(timestamp=np.random.default_rng(0).permutation(EVENTS["timestamp"]))
    brief, spread = (fitted(ARTICLES, events) for events in (EVENTS, lasting))
    assert brief.restarted_context().get(Lifetimes).learned.share < 0.02
    assert spread.restarted_context().get(Lifetimes).learned.share == pytest.approx(1, abs=0.05)
    assert same_subject(spread) < 0.3


def test_a_posted_article_is_listed_at_once_and_still_once_it_has_readers():
    model = fitted(ARTICLES)
    model.update_items([{"item": "new", "title": "The story8 of kubernetes, continued"}])
    assert similar(model, "a008", 1) == ["new"] and similar(model, "new", 1) == ["a008"]
    model.update([{"user": f"u11-{n}", "item": "new", "timestamp": 1_709_000_000 + n} for n in range(20)])
    assert similar(model, "a008", 1) == ["new"]


def test_vectors_need_no_words_and_are_stored_and_followed(tmp_path):
    fitted(WITH_VECTORS).save(tmp_path)
    model = load_model(tmp_path)
    assert same_subject(model) == 1
    model.update_items([{"item": "new", "vector": VECTORS[2]}, {"item": "a001", "embedding": VECTORS[2]}])
    assert set(similar(model, "a002", 2)) == {"new", "a001"}
    model.update_items([{"item": "a001", "vector": None}])
    assert "a001" not in similar(model, "a002")

    shorter = ARTICLES[["item"]].assign(embedding=list(np.eye(3, 8)[np.arange(96) % 3]))
    model.replace_catalogue(read_catalogue(shorter, DataSettings()))
    assert {int(item[1:]) % 3 for item in similar(model, "a004")} == {1}


def test_vectors_that_come_after_the_fit_count():
    model = fitted()
    model.update_items(WITH_VECTORS)
    assert same_subject(model) == 1


def test_new_items_go_to_the_readers_of_alike_vectors():
    fan = pd.DataFrame({"user": "fan", "item": ["a003", "a011", "a019"], "timestamp": 1_705_000_000})
    model = fitted(WITH_VECTORS, pd.concat([EVENTS, fan]))
    model.update_items([{"item": f"new{n}", "vector": VECTORS[n]} for n in range(8)])
    lists = model.recommend("fan", 1, allow=[f"new{n}" for n in range(8)], explain=True)
    assert lists["item"].tolist() == ["new3"]

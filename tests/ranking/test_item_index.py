"""The index of similar items, against the comparison with every item."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from pipeline import DLDA, load_model, read_log
from pipeline.data.generator import generate
from pipeline.models.base import unit_rows
from pipeline.ranking import new_items
from pipeline.ranking.related import alike, graph, index
from pipeline.ranking.related.graph import Graph, Graphs

EVENTS = generate(users=600, items=1500, events=20_000, seed=5).log.to_frame().drop(columns="rating")
USED = np.unique(EVENTS["item"]).tolist()
ITEMS = [*USED, *(f"unused-{n}" for n in range(100))]
ASKED = EVENTS["item"][: len(EVENTS) // 2].unique()[::20].tolist()  # None of them is new.
_random = np.random.default_rng(0)
VECTORS = _random.normal(size=(len(ITEMS), 8))
CATALOGUE = pd.DataFrame(
    {
        "item": ITEMS,
        "title": [f"story{n} subject{n % 40} place{n % 23}" for n in range(len(ITEMS))],
        "shelf": _random.integers(0, 200, len(ITEMS)),
        "embedding": list(VECTORS),
    }
)


@pytest.fixture(autouse=True)
def small_catalogues_are_indexed(monkeypatch):
    for module in (graph, index):
        monkeypatch.setattr(module, "FEWEST_ITEMS", 500)
    monkeypatch.setattr(alike, "_ITEMS_PER_STEP", 1)


@cache
def fitted(has_catalogue):
    log = read_log(EVENTS, items=CATALOGUE if has_catalogue else None)
    return DLDA(topics=12, sweeps=10, chains=1, ranker={"windows": 0}).fit(log)


def scanned(model, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model.ranker.index, "_graphs", Graphs())
        return model.similar_items(*arguments, **options)


def forbid(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *arguments: pytest.fail(f"{name} was called."))


def recall(found, exact):
    """Return the share of the exact lists' places that hold an item which scores as high as their last."""
    least = exact.groupby("item")["score"].min()
    return (found["score"] >= found["item"].map(least) - 1e-6).sum() / len(exact)


def test_a_search_finds_the_nearest_vectors_among_a_few_and_passes_over_empty_ones():
    vectors = unit_rows(np.random.default_rng(0).normal(size=(4000, 8)).astype(np.float32))
    vectors[::7] = 0
    links, slots, hits = Graph.of(vectors, 1), np.full(len(vectors), -1, np.int32), []
    for item in range(1, 700, 7):
        found, cosines = links.near(item, vectors, 48, slots)
        exact = vectors @ vectors[item]
        np.testing.assert_allclose(cosines, exact[found], atol=1e-6)
        assert len(set(found) - {item}) == len(found) < len(vectors) / 5
        assert (found % 7).all()
        hits += np.isin(np.argsort(-exact)[1:11], found).tolist()
    assert np.mean(hits) > 0.98
    assert (slots == -1).all()
    np.testing.assert_array_equal(Graph.of(vectors, 2).neighbours, links.neighbours)


def test_a_search_leads_out_of_a_group_of_equal_vectors():
    distinct = unit_rows(np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32))
    vectors = distinct.repeat(20, axis=0)
    found, _ = Graph.of(vectors, 1).near(0, vectors, 48, np.full(len(vectors), -1, np.int32))
    assert set(found) > set(range(1, 20))


@pytest.mark.parametrize("has_catalogue", [False, True])
def test_lists_have_the_scores_of_a_scan_and_nearly_all_of_its_items(has_catalogue, monkeypatch):
    model = fitted(has_catalogue)
    everything = scanned(model, ASKED, len(ITEMS))
    forbid(monkeypatch, alike, "_scanned")
    found = model.similar_items(ASKED)
    exact_scores = found.merge(everything, "left", ["item", "similar"])["score_y"]
    np.testing.assert_allclose(found["score"], exact_scores, atol=1e-5)
    assert recall(found, everything[everything["rank"] <= 10]) > 0.97
    assert found["similar"].str.startswith("unused").any() == has_catalogue


@pytest.mark.parametrize(
    "rules", [{"where": "shelf < 100"}, {"where": "shelf = 3"}, {"allow": USED[:12]}, {"deny": USED[::2]}]
)
def test_a_filter_holds_and_shortens_no_list(rules):
    model = fitted(True)
    found, passing = model.similar_items(ASKED, **rules), scanned(model, ASKED, len(ITEMS), **rules)
    exact = passing[passing["rank"] <= 10]
    assert len(found.merge(passing, on=["item", "similar"])) == len(found) == len(exact)
    assert recall(found, exact) > 0.95


def test_matches_by_content_do_not_cut_short_the_models_search_under_a_filter(monkeypatch):
    model = fitted(False).without_users([])
    unused = [{"item": f"unused-{n}", "embedding": VECTORS[n]} for n in range(200)]
    model.update_items([*unused, *({"item": item, "embedding": VECTORS[-1]} for item in ASKED)])
    monkeypatch.setattr(alike, "_VECTORS_WEIGHT", 0)
    allow = [*USED[::60], *(row["item"] for row in unused)]
    assert recall(model.similar_items(ASKED, allow=allow), scanned(model, ASKED, allow=allow)) > 0.99


@pytest.mark.parametrize("column", ["title", "embedding"])
def test_items_that_no_list_can_hold_do_not_crowd_out_a_match_by_content(column, monkeypatch):
    monkeypatch.setattr(new_items, "_MOST_ITEMS", 5)
    monkeypatch.setattr(alike.Lifetimes, "model_weight", 0.02)
    item, match = ASKED[0], scanned(fitted(False), ASKED[:1], len(USED))["similar"].iloc[-1]
    # The pool has room for only five of the twins, which are all nearer to the item than the match is.
    twins = [f"twin-{n}" for n in range(2000)]
    catalogue = pd.DataFrame({"item": [item, match, *twins, *sorted(set(USED) - {item, match})]})
    if column == "title":
        others = [f"story{n}" for n in range(len(USED) - 2)]
        catalogue["title"] = ["red wool", "red", *["red wool"] * len(twins), *others]
    else:
        vectors = np.random.default_rng(0).normal(size=(len(catalogue), 8))
        vectors[1:2002] = 10 * vectors[0] + 0.1 * vectors[1:2002]
        vectors[1] += 2
        catalogue["embedding"] = list(vectors)
    log = read_log(EVENTS, items=catalogue)
    model = DLDA(topics=12, sweeps=10, chains=1, ranker={"windows": 0}).fit(log)
    assert match in set(scanned(model, [item])["similar"])
    forbid(monkeypatch, alike, "_scanned")
    assert match in set(model.similar_items([item])["similar"])


def test_a_limit_per_group_holds_and_shortens_no_list():
    found = fitted(True).similar_items(ASKED, 30, max_per={"shelf": 1})
    shelves = found["similar"].map(CATALOGUE.set_index("item")["shelf"])
    assert (shelves.groupby(found["item"]).nunique() == 30).all()


def test_an_unknown_item_and_one_without_events_get_the_lists_of_a_scan():
    model, items = fitted(True), ["unheard of", "unused-1"]
    pd.testing.assert_frame_equal(model.similar_items(items), scanned(model, items))


def test_a_saved_model_holds_its_index_and_finds_vectors_that_are_posted_later(tmp_path, monkeypatch):
    fitted(True).save(tmp_path)
    forbid(monkeypatch, Graph, "of")
    model, item = load_model(tmp_path), EVENTS["item"].mode()[0]
    pd.testing.assert_frame_equal(model.similar_items(ASKED), fitted(True).similar_items(ASKED))

    farthest, vector = scanned(model, [item], len(ITEMS))["similar"].iloc[-1], VECTORS[ITEMS.index(item)]
    model.update_items([{"item": "posted", "embedding": vector}, {"item": farthest, "embedding": vector}])
    assert {"posted", farthest} <= set(model.similar_items([item])["similar"])
    assert item in set(model.similar_items([farthest])["similar"])


def test_the_index_is_built_anew_without_a_user_whose_items_leave_with_them():
    users = EVENTS.drop_duplicates("item", keep=False)["user"]
    smaller = fitted(False).without_users(users)
    items = smaller.log.items.ids[::30]
    assert len(smaller.log.items) < len(USED)
    assert recall(smaller.similar_items(items), scanned(smaller, items)) > 0.97


def test_a_model_of_the_release_is_not_indexed():
    model = fitted(False)
    released = model.ranker.ranking._replace(relates_by_content=None)
    assert index.ItemIndex(model.ranker.scorer, released).graphs(model.restarted_context()) == Graphs()

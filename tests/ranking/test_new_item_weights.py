"""The weights of new items' features are learned from the log."""

import numpy as np
import pandas as pd
import pytest

from pipeline import DLDA, load_model, read_log
from pipeline.ranking.neighbours import Neighbours
from pipeline.ranking.new_items import PRIOR_WEIGHTS, Pool
from pipeline.ranking.queries import Queries
from pipeline.ranking.reranker.new_item_weights import learned_weights, new_item_examples

RANDOM = np.random.default_rng(0)
# Users keep to one range of 40 ids. The titles say nothing of that.
ITEMS = pd.DataFrame({"item": f"i{n:03}", "title": f"colour{RANDOM.integers(8)}"} for n in range(200))
NEW = ITEMS["item"][10::20].tolist()
EVENTS = pd.DataFrame(
    {
        "user": f"u{user:03}",
        "item": f"i{user % 5 * 40 + n:03}",
        "timestamp": 1_700_000_000 + RANDOM.integers(10**7),
    }
    for user in range(400)
    for n in RANDOM.choice(40, 15, replace=False)
).query("item not in @NEW")


def fitted(windows):
    model = DLDA(topics=5, sweeps=20, chains=1, ranker={"windows": windows, "hidden_units": 0})
    return model.fit(read_log(EVENTS, items=ITEMS), exclude_seen=True)


@pytest.fixture(scope="module")
def model():
    return fitted(1)


def share_in_range(model):
    lists = model.recommend(EVENTS["user"].unique(), 2, allow=NEW)
    return (lists["user"].str[1:].astype(int) % 5 == lists["item"].str[1:].astype(int) // 40).mean()


def test_a_log_teaches_that_its_ids_matter_and_a_saved_model_keeps_that(model, tmp_path):
    model.save(tmp_path)
    assert share_in_range(load_model(tmp_path)) == share_in_range(model) > 0.95
    assert share_in_range(fitted(0)) < 0.85


def test_an_item_that_stands_in_for_a_new_one_is_in_no_history_and_nobodys_neighbour(model):
    context = model.restarted_context()
    state, known = context.state, model.ranker.known_items(context)
    timelines = state.timelines(np.array([0], np.int32))
    own = np.unique(timelines.item)[:5]
    pool = Pool(known, own, hides_events=True)
    assert pool.cosines.nnz and not pool.cosines[:, own].nnz
    features = dict(pool.features(Queries.at_present(state, timelines)))
    without = dict(pool.features(Queries.at_present(state, timelines.only(~np.isin(timelines.item, own)))))
    assert features.keys() == PRIOR_WEIGHTS.keys() - {"vectors"}
    for name in ("words", "content.own", "content.model", "id.own", "id.embeddings"):
        # The other events' weights fade by their place in the history, which differs a little.
        np.testing.assert_allclose(features[name], without[name], atol=0.15)
    assert (
        dict(Pool(known, own).features(Queries.at_present(state, timelines)))["words"]
        > features["words"] + 0.15
    ).any()


@pytest.mark.parametrize("prefix", ["", "sku-"])
def test_ids_that_are_numbers_are_neighbours_by_their_size(prefix):
    def numbered(table):
        return table.assign(item=prefix + table["item"].str[1:].astype(int).astype(str))

    model = DLDA(topics=2, sweeps=2, chains=1, ranker={"windows": 0})
    model.fit(read_log(numbered(EVENTS), items=numbered(ITEMS)))
    context = model.restarted_context()
    items, new = context.state.items, context.state.items.lookup([f"{prefix}10"])
    weights = Neighbours(model.ranker.known_items(context), new, new[:0]).by_id()
    assert set(items.ids[weights.indices]) == {f"{prefix}{n}" for n in range(2, 19) if n != 10}


def test_items_that_are_really_new_teach_too(model):
    window = read_log(
        pd.DataFrame({"user": EVENTS["user"].unique()[:50], "item": NEW * 5, "timestamp": 1_720_000_000})
    )
    # Ten items are too few to be split into shares of stand-ins.
    assert len(new_item_examples(model.restarted_context(), model.ranker.scorer, window, 0)) == 50


def test_the_fit_finds_the_weights_behind_the_choices():
    true = np.array(list(PRIOR_WEIGHTS.values()))
    true[0] = -1
    examples = RANDOM.normal(size=(3000, 64, len(true))).astype(np.float32)
    examples[..., 1] = 7
    chosen, rows = (examples @ true + RANDOM.gumbel(size=(3000, 64))).argmax(axis=1), np.arange(3000)
    examples[rows, 0], examples[rows, chosen] = examples[rows, chosen], examples[rows, 0]
    np.testing.assert_allclose(learned_weights([examples]).weights, true, atol=0.1)
    assert learned_weights([examples[:0]]) is None

"""The feature groups and the candidate source of docs/features.md, in a notebook, and edits to them."""

import itertools
import json
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

from pipeline import DLDA, load_model, read_log
from pipeline.errors import InputError
from pipeline.ranking.candidates.base import MOST_QUOTA
from pipeline.ranking.feature_tables import feature_tables
from pipeline.ranking.queries import Queries
from tests.plugged import BLOCKS, EXAMPLES, priced_shop

ORDERS, PRODUCTS = priced_shop()
HELD_OUT = ORDERS.sort_values("timestamp").groupby("user").tail(2)
LOG = read_log(ORDERS.drop(HELD_OUT.index), items=PRODUCTS)
USERS = LOG.users.ids.tolist()
OFFERS = "return np.tile(best_first[:100], (len(queries), 1))"
_numbers = itertools.count()


def fit(log=LOG, **ranker):
    return DLDA(topics=4, sweeps=5, chains=1, ranker={"windows": 2, "hidden_units": 0} | ranker).fit(
        log, threads=1
    )


def lists(model, **options):
    return model.recommend(USERS[:40], **options)


@pytest.fixture(scope="module")
def plugged_in(tmp_path_factory):
    """Names classes of the examples in a project file, after some edits to their text."""

    @contextmanager
    def plug(edits=(), classes=("Price", "Discounted")):
        folder, module, text = tmp_path_factory.mktemp("project"), f"shop_ranking_{next(_numbers)}", EXAMPLES
        for old, new in dict(edits).items():
            assert old in text
            text = text.replace(old, new)
        (folder / f"{module}.py").write_text(text)
        (folder / "temporec.toml").write_text(f"plugins = {json.dumps([f'{module}:{c}' for c in classes])}")
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(folder)
            patch.chdir(folder)
            yield

    return plug


@pytest.fixture(scope="module")
def stored(plugged_in, tmp_path_factory):
    """The folder of a model that was trained with the examples, and its lists."""
    folder = tmp_path_factory.mktemp("model")
    with plugged_in():
        model = fit()
        found = lists(model)
        # Neither is stored, so neither may be taken for an edit later.
        model.update(HELD_OUT)
        model.update_items(PRODUCTS.assign(price=1)[["item", "price"]])
        model.save(folder)
    return folder, found


def test_a_preference_for_prices_is_learned_and_explained(plugged_in, stored):
    assert len(BLOCKS[0].splitlines()) <= 30
    with plugged_in():
        model, without = load_model(stored[0]), fit(without="price")
    found, found_without = (own.recommend(USERS).merge(PRODUCTS) for own in (model, without))
    usual = ORDERS.merge(PRODUCTS).groupby("user")["price"].median()
    gap, gap_without = (
        abs(np.log(own["price"] / own["user"].map(usual))).mean() for own in (found, found_without)
    )
    assert gap < 0.7 * gap_without
    assert len(found.merge(HELD_OUT)) > len(found_without.merge(HELD_OUT))
    assert lists(model, explain=True)["explanation"].str.contains("near this user's usual price").mean() > 0.9


def test_changed_prices_and_new_users_and_items_count_at_once(plugged_in, stored):
    with plugged_in():
        model = load_model(stored[0])
    first = model.recommend(USERS[:1])["item"][0]
    model.update_items([{"item": first, "price": 100_000}, {"item": "no price", "discount": 50}])
    assert first not in set(model.recommend(USERS[:1])["item"])

    cheap = PRODUCTS.nsmallest(3, "price")["item"].tolist()
    model.update(pd.DataFrame({"user": "new", "item": [*cheap, "unheard of"], "timestamp": "2025-06-01"}))
    found = model.recommend(["new", "nobody"]).merge(PRODUCTS).groupby("user")["price"].median()
    assert found["new"] < 6 < found["nobody"]


def test_a_model_from_before_the_plugins_gives_the_same_lists(plugged_in, tmp_path):
    model = fit()
    model.save(tmp_path)
    with plugged_in():
        pd.testing.assert_frame_equal(lists(load_model(tmp_path)), lists(model))


def test_a_log_without_a_catalogue_or_ratings_is_ranked_as_without_the_plugins(plugged_in):
    log = read_log(ORDERS)
    with plugged_in(classes=("Price", "Discounted", "Quality")):
        model = fit(log, windows=0)
    pd.testing.assert_frame_equal(lists(model), lists(fit(log, windows=0)))


def test_what_a_plugin_learned_is_stored_and_learned_again_without_a_forgotten_user(plugged_in, tmp_path):
    rated = ORDERS.assign(rating=np.where(ORDERS["user"] == "u0", 5, 3))
    with plugged_in(classes=["Quality"]):
        fit(read_log(rated), windows=0).save(tmp_path / "all")
        load_model(tmp_path / "all").without_users(["u0"]).save(tmp_path / "rest")
        before, after = (load_model(tmp_path / name).ranking_arrays() for name in ("all", "rest"))
    for name in ("features.quality.by_item", "fingerprints.quality.values"):
        assert before[name].any() and not after[name].any()


@pytest.mark.parametrize(
    "edits",
    [
        {"liked": "shows_interest", "# queries × candidates": "# the log of the ratio"},
        {"np.exp(-np.abs(gap))": "1 / np.exp(np.abs(gap).astype(np.float32))"},
        {
            '("gap", "closeness")': '("closeness", "gap")',
            "out[1] =": "out[-2] =",
            "out[0] = gap": "out[1] = gap",
        },
        {'"closeness")': '"closeness", "level")', "out[0] = gap": "out[0], out[2] = gap, gap + 1"},
    ],
    ids=["tidied", "rounded otherwise", "reordered", "added"],
)
def test_a_harmless_edit_leaves_a_stored_model_as_it_was(plugged_in, stored, edits):
    with plugged_in(edits):
        pd.testing.assert_frame_equal(lists(load_model(stored[0])), stored[1], atol=1e-4)


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        ({"out[0] = gap": "out[0] = -gap"}, "'price.gap' was edited"),
        ({".median()": ".mean()"}, "'price.gap' was edited"),
        ({'("gap", "closeness")': '("closeness", "gap")'}, "'price.gap' was edited"),
        ({'"gap"': '"ratio"'}, "'price.gap', which its group no longer has"),
        ({'name = "price"': 'name = "price"; version = 2'}, "version 1 of the feature group 'price'"),
        ({'name = "price"': 'name = "cost"'}, "FeatureGroup 'price', which is not here"),
        ({'"discounted"': '"on_sale"'}, "CandidateSource 'discounted', which is not here"),
    ],
)
def test_a_stored_model_is_refused_when_its_features_have_changed(plugged_in, stored, edits, words):
    with plugged_in(edits), pytest.raises(InputError, match=words):
        load_model(stored[0])


def test_a_model_is_refused_where_its_plugins_are_missing(stored):
    with pytest.raises(InputError, match="Install its package, or name its class"):
        load_model(stored[0])


@pytest.mark.parametrize(
    "codes",
    [
        "np.int64([-7, -1, 600, 2**31, 2**32 + 5, -(2**32) + 9])",
        "np.int32([-(2**31), -2, 600, 2**31 - 1])",
        "np.uint64([2**64 - 1, 2**32 + 5])",
        "[]",
    ],
)
def test_codes_of_no_item_are_passed_over(plugged_in, stored, codes):
    with plugged_in({"best_first[:100]": "best_first[:0]"}):
        expected = lists(load_model(stored[0]), n=600)
    with plugged_in({"best_first[:100]": codes}):
        pd.testing.assert_frame_equal(lists(load_model(stored[0]), n=600), expected)


def test_a_huge_quota_adds_a_bounded_number_of_candidates_and_none_that_is_barred(plugged_in):
    log = read_log(priced_shop(items=3000)[0])
    everything = "return np.broadcast_to(np.arange(10_000), (len(queries), 10_000))"
    with plugged_in({"quota = 20": "quota = 10**30", OFFERS: everything}):
        model = fit(log, windows=0)
    context, ranker = model.restarted_context(), model.ranker
    queries = Queries.at_present(context.state, context.state.timelines(np.arange(8, dtype=np.int32)))
    (table,) = feature_tables(context, queries, [(ranker.scorer, ranker.components)])
    assert MOST_QUOTA <= table.offered.min() <= table.offered.max() < MOST_QUOTA + 450 < len(log.items)
    assert not queries.barred.holds(table.candidates.item)[table.candidates.item >= 0].any()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('name = "price"', "", ":Price', which .*temporec.toml names. Its `name` must be"),
        ('name = "price"', 'name = "Price gap"', "small letters"),
        ('name = "price"', 'name = "words"', "taken by pipeline.ranking.features.words:WordSimilarity"),
        ("Price(FeatureGroup)", "Price", "no subclass of pipeline.Model, FeatureGroup or CandidateSource"),
        ('("gap", "closeness")', '("gap")', "must be a tuple of names"),
        ('("gap", "closeness")', '("gap", "gap")', "a name twice"),
        ("def compute", "def calculate", "no `compute`"),
        ("out[0] = gap", "return gap", "'price' must write into `out`"),
        ('name = "price"', 'name = "price"; version = "2b"', "`version` must be a whole number"),
        ('name = "price"', 'name = "price"; priors = {"gap": 1}', "`priors` must be by horizon"),
        ('name = "price"', 'name = "price"; priors = {"next": {"gaps": 1}}', "name 'gaps'"),
        ("learned_type = MeanRatings", "", "both `fit` and `learned_type`"),
        ("quota = 20", "", "`quota` must be a whole number"),
        ("quota = 20", "quota = -1", "`quota` must be a whole number above 0"),
        ("def retrieve", "def offer", "no `retrieve`"),
        (OFFERS, "return best_first[:100]", r"'discounted' must return .* shape \(100,\)"),
        ("best_first[:100]", "self.state.items.ids[best_first]", "must return integer item codes"),
    ],
)
def test_a_mistake_is_named(plugged_in, old, new, words):
    with plugged_in({old: new}, ("Price", "Discounted", "Quality")), pytest.raises(InputError, match=words):
        lists(fit(windows=0))


def test_a_name_in_without_must_be_known(plugged_in):
    with plugged_in(), pytest.raises(InputError, match=r"without names 'prise'.*price"):
        fit(without="prise")

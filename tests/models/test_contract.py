"""What every kind in the catalogue promises."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from pipeline.config.models import BUILT_IN
from pipeline.data.generator import generate
from pipeline.data.log import DAY, EventLog
from pipeline.errors import FitError, InputError
from pipeline.models.catalogue import model_type
from pipeline.recommender.classes import model_class
from pipeline.recommender.loading import load_model

LOG = generate(users=300, items=120, events=6000, seed=3).log
USERS, ITEMS = LOG.users.ids.tolist(), LOG.items.ids.tolist()
FRAME = LOG.to_frame()
PAIRS = FRAME[["user", "item"]].assign(item=FRAME["item"].to_numpy()[::-1]).iloc[::7].reset_index(drop=True)
QUICK = {"sweeps": 12, "epochs": 6, "topics": 8, "factors": 4, "ranker.windows": 2}
SIDE_TABLES = {
    "socialmf": {"trust": pd.DataFrame({"truster": USERS[:-1], "trusted": USERS[1:]})},
    "tagmf": {"tags": FRAME.head(200).assign(tag=list("abcd") * 50)},
}

every_kind = pytest.mark.parametrize("kind", BUILT_IN)
rankers = pytest.mark.parametrize("kind", [kind for kind in BUILT_IN if model_type(kind).ranks])
raters = pytest.mark.parametrize("kind", [kind for kind in BUILT_IN if model_type(kind).rates])


def unfitted(kind):
    known = dict(model_type(kind).settings_type.fields())
    quick = {key: value for key, value in QUICK.items() if key in known}
    return model_class(kind)(**quick, **SIDE_TABLES.get(kind, {}))


@cache
def fitted(kind):
    return unfitted(kind).fit(LOG, threads=1)


def answers(model, users=USERS, pairs=PAIRS, **options):
    lists = [model.recommend(users, **options)] if model.ranks else []
    return lists + ([model.predict(pairs, **options)] if model.rates else [])


def assert_same(first, second):
    for one, other in zip(first, second, strict=True):
        assert_frame_equal(one, other, check_exact=True)


def log_of(rows):
    user, item, rating, day = zip(*rows, strict=True)
    return EventLog.from_columns(list(user), list(item), np.array(day) * DAY, rating)


def newcomer(user=USERS[0]):
    return FRAME[FRAME["user"] == user].assign(user="newcomer", timestamp=FRAME["timestamp"].max())


@every_kind
def test_threads_row_order_and_a_stored_first_stage_change_nothing(kind, tmp_path):
    rows = np.random.default_rng(0).permutation(len(LOG))
    shuffled = EventLog.from_columns(
        FRAME["user"][rows], FRAME["item"][rows], LOG.time[rows], LOG.rating[rows]
    )
    np.savez(tmp_path / "stage.npz", allow_pickle=False, **unfitted(kind).prepare(shuffled, threads=2))
    with np.load(tmp_path / "stage.npz") as prepared:
        again = unfitted(kind).fit(shuffled, threads=3, prepared=prepared)
    assert_same(answers(again), answers(fitted(kind)))


@every_kind
def test_a_stored_model_answers_the_same(kind, tmp_path):
    model = fitted(kind)
    model.save(tmp_path)
    loaded = load_model(tmp_path)
    assert (loaded.settings, loaded.facts, loaded.curves) == (model.settings, model.facts, model.curves)
    assert_same(answers(loaded), answers(model))
    asked = {"users": ["newcomer"], "pairs": PAIRS.assign(user="newcomer"), "events": newcomer()}
    assert_same(answers(loaded, **asked), answers(model, **asked))


@every_kind
def test_fresh_events_are_used_and_leave_nothing_behind(kind):
    model = fitted(kind)
    before = answers(model)
    asked = {"users": ["newcomer"], "pairs": PAIRS.assign(user="newcomer")}
    first = answers(model, **asked, events=newcomer())
    assert_same(answers(model, **asked, events=newcomer().iloc[::-1]), first)
    assert all(set(table["source"]) == {"model"} for table in first)
    assert all(set(table["source"]) == {"fallback"} for table in answers(model, **asked))
    if model.ranks:
        assert not set(first[0]["item"]) & set(newcomer()["item"])
    assert_same(answers(model), before)


@every_kind
def test_events_that_were_trained_on_or_name_unknown_items_change_nothing(kind):
    events = pd.concat([FRAME.tail(500), FRAME.tail(3).assign(item="never seen")])
    assert_same(answers(fitted(kind), events=events), answers(fitted(kind)))


@every_kind
def test_threads_may_answer_at_once(kind, tmp_path):
    fitted(kind).save(tmp_path)
    model, expected = load_model(tmp_path), answers(fitted(kind))
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: answers(model), range(4)):
            assert_same(found, expected)


def answers_of(kind):
    return answers(fitted(kind))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_answers():
    expected = [answers_of(kind) for kind in BUILT_IN]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for found, wanted in zip(pool.map_async(answers_of, BUILT_IN).get(120), expected, strict=True):
            assert_same(found, wanted)


@every_kind
@pytest.mark.parametrize(
    "rows",
    [
        [("a", "x", 3, 1)],
        [(user, item, 4, 1) for user in "abc" for item in "xyz" if (user, item) != ("a", "z")],
        [("a", "x", 1, 1), ("a", "x", 5, 2), ("a", "y", 2, 2), ("b", "x", 3, 40), ("b", "z", 4, 41)],
    ],
    ids=["one event", "one time and rating", "repeats"],
)
def test_tiny_logs_get_finite_answers(kind, rows):
    model = unfitted(kind).fit(log_of(rows))
    for table in answers(
        model, ["a", "new"], pd.DataFrame({"user": ["a", "a", "new"], "item": ["x", "z", "x"]})
    ):
        assert len(table)
        assert np.isfinite(table.select_dtypes("number")).all(axis=None)


@every_kind
def test_misuse_is_named(kind):
    with pytest.raises(InputError, match="not fitted"):
        answers(unfitted(kind))
    with pytest.raises(InputError, match="no events"):
        unfitted(kind).fit(LOG.take(slice(0)))
    with pytest.raises(InputError, match="read_log"):
        unfitted(kind).fit(FRAME)
    with pytest.raises(InputError, match="Unknown setting"):
        model_class(kind)(no_such_thing=1)


@every_kind
def test_a_log_without_ratings_is_ranked_or_refused(kind):
    plays = EventLog.from_columns(FRAME["user"][:1500], FRAME["item"][:1500], LOG.time[:1500])
    if model_type(kind).needs_ratings:
        with pytest.raises(InputError, match="needs ratings"):
            unfitted(kind).fit(plays)
    else:
        model = unfitted(kind).fit(plays)
        assert len(model.recommend(plays.users.ids[:2], 3, explain=True)) == 6
        with pytest.raises(InputError, match="ratings"):
            model.predict(PAIRS)


def test_values_that_are_not_finite_are_an_error():
    class Broken(model_type("popularity")):
        def fit(self, training):
            return super().fit(training)._replace(scores=np.array([1.0, np.nan]))

    with pytest.raises(FitError, match="scores"):
        Broken().fitted(LOG)


@rankers
def test_lists_hold_every_unseen_item_once_in_order_and_no_other(kind):
    users = USERS[:-41:-1]
    lists = fitted(kind).recommend(users, n=10_000)
    assert list(lists.columns) == ["user", "item", "rank", "score", "source"]
    assert lists["user"].unique().tolist() == users
    for user, own in lists.groupby("user"):
        assert sorted(own["item"]) == sorted(set(ITEMS) - set(FRAME["item"][FRAME["user"] == user]))
        assert own["rank"].tolist() == list(range(1, len(own) + 1))
        assert own["score"].is_monotonic_decreasing
    assert_frame_equal(fitted(kind).recommend(users), lists[lists["rank"] <= 10].reset_index(drop=True))


@rankers
def test_a_user_scores_the_same_alone_as_among_others(kind):
    among = fitted(kind).recommend(["nobody", *USERS]).set_index("user")
    for user in USERS[::60]:
        np.testing.assert_allclose(fitted(kind).recommend(user)["score"], among["score"][user], 1e-4, 1e-5)


@rankers
def test_allow_and_deny_apply_before_the_best_are_taken(kind):
    users, allow, deny = [*USERS[:9], "nobody"], [*ITEMS[::2], "no such item"], ITEMS[::6]
    whole = fitted(kind).recommend(users, n=len(ITEMS))
    expected = whole[whole["item"].isin(allow) & ~whole["item"].isin(deny)].groupby("user").head(5)
    assert (
        fitted(kind).recommend(users, 5, allow=allow, deny=deny)["item"].tolist() == expected["item"].tolist()
    )
    assert fitted(kind).recommend(users, allow=[]).empty


@rankers
def test_explaining_changes_no_list(kind):
    users = [*USERS[:5], "nobody", "newcomer"]
    explained = fitted(kind).recommend(users, explain=True, events=newcomer())
    assert explained.pop("explanation").str.len().min() > 0
    assert_frame_equal(explained, fitted(kind).recommend(users, events=newcomer()))


@rankers
def test_seen_items_come_back_when_asked_for(kind):
    model = unfitted(kind).fit(LOG.take(slice(2000)), exclude_seen=False)
    assert sorted(model.recommend(model.log.users.ids[0], n=1000)["item"]) == model.log.items.ids.tolist()


@rankers
def test_similar_items_leave_out_the_item_and_mark_the_unknown(kind):
    similar = fitted(kind).similar_items([ITEMS[0], "no such item"], n=1000, deny=ITEMS[1:3])
    assert list(similar.columns) == ["item", "similar", "rank", "score", "source"]
    assert sorted(similar["similar"][similar["item"] == ITEMS[0]]) == ITEMS[3:]
    assert set(similar["source"][similar["item"] != ITEMS[0]]) == {"fallback"}


@rankers
def test_questions_are_checked(kind):
    assert fitted(kind).recommend([]).empty
    assert len(fitted(kind).recommend([USERS[0]] * 3, n=2)) == 2
    for n in (0, -1, 2.5):
        with pytest.raises(InputError, match="n must be"):
            fitted(kind).recommend(USERS[:1], n)


@raters
def test_predictions_keep_their_order_and_the_scale_and_mark_the_unknown(kind):
    strangers = pd.DataFrame({"user": ["nobody", USERS[0], 7], "item": [ITEMS[0], "nothing", "nothing"]})
    pairs = pd.concat([strangers, PAIRS, PAIRS.head(2)])
    given = pairs.copy()
    found = fitted(kind).predict(pairs)
    assert_frame_equal(pairs, given)
    assert list(found.columns) == ["user", "item", "prediction", "source"]
    assert found[["user", "item"]].to_numpy().tolist() == pairs.astype(str).to_numpy().tolist()
    assert found["source"].tolist() == ["fallback"] * 3 + ["model"] * (len(pairs) - 3)
    assert found["prediction"].between(*LOG.scale).all()
    np.testing.assert_allclose(
        fitted(kind).predict(pairs[::-1])["prediction"], found["prediction"][::-1], 1e-4
    )
    assert fitted(kind).predict(PAIRS.head(0)).empty
    with pytest.raises(InputError, match="columns user and item"):
        fitted(kind).predict(PAIRS[["user"]])


@raters
def test_predictions_follow_the_ratings(kind):
    error = fitted(kind).predict(FRAME)["prediction"] - LOG.rating
    assert np.sqrt((error**2).mean()) < 0.95 * LOG.rating.std()

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.sparse import csr_array

from pipeline import DLDA, RankerSettings, load_model
from pipeline.config.ranker import FEATURE_GROUPS
from pipeline.data.catalogue import Catalogue
from pipeline.data.cuts import rolling_cuts
from pipeline.data.generator import generate
from pipeline.data.log import DAY, EventLog
from pipeline.errors import InputError
from pipeline.evaluation.holdout import Holdout
from pipeline.evaluation.metrics import point_metrics, user_metrics
from pipeline.models.directions import item_directions
from pipeline.models.dlda.model import DLDAModel
from pipeline.ranking.components import Components
from pipeline.ranking.context import Context
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.reranker.learning import gradient
from pipeline.ranking.reranker.network import Network, Reranker, Weights
from pipeline.ranking.reranker.samples import Targets, sample_examples
from pipeline.recommender.classes import model_class

WHOLE = generate(users=900, items=400, events=24_000, seed=2).log
LOG, FUTURE = rolling_cuts(WHOLE, 1, 0.1)[0].split(WHOLE)
QUICK = {"topics": 8, "sweeps": 30, "chains": 1, "delta_days": 7, "ranker.windows": 3}


@cache
def fitted():
    return DLDA(**QUICK).fit(LOG)


def ndcg(model):
    holdout = Holdout.of(LOG, FUTURE)
    per_user = user_metrics(holdout, holdout.answers_of(model, rating=False))
    return point_metrics(per_user[per_user["group"] != "new"])["ndcg_at_10"]


def test_the_reranker_beats_recent_popularity_and_reports_its_candidates_recall():
    assert ndcg(fitted()) > 1.1 * ndcg(model_class("recent_popularity")().fit(LOG))
    assert 0.6 < fitted().facts["candidate_recall"] < 1
    assert 0.6 < fitted().facts["next_candidate_recall"] < 1


def test_a_fit_with_the_default_windows_fits_the_model_five_times(monkeypatch):
    sizes, fit = [], DLDAModel.fit
    monkeypatch.setattr(
        DLDAModel, "fit", lambda self, given: sizes.append(len(given.log)) or fit(self, given)
    )
    DLDA(topics=4, sweeps=2, chains=1).fit(LOG.take(slice(2000)))
    assert sorted(sizes) == pytest.approx([1200, 1400, 1600, 1800, 2000], abs=3)


def test_five_events_of_a_new_user_beat_the_fallback():
    frame = WHOLE.to_frame()
    strangers = frame[frame["user"].isin(WHOLE.users.ids[::4])]
    model = DLDA(**QUICK).fit(WHOLE.take(np.delete(np.arange(len(WHOLE)), strangers.index)))
    given = strangers.groupby("user").head(5)
    later = strangers.drop(given.index).groupby("user").head(5)
    personal = model.recommend(given["user"], events=given)
    common = model.recommend(given["user"], 15).merge(given, on=["user", "item"], how="left")
    common = common[common["rating"].isna()].groupby("user").head(10)
    hits = [len(lists.merge(later, on=["user", "item"])) for lists in (personal, common)]
    assert hits[0] > 1.1 * hits[1]


def walks(step):
    """Each user takes a few steps through the items, at a time of their own."""
    rng = np.random.default_rng(0)
    user, turn = np.divmod(np.arange(6000), 6)
    item = step(rng.integers(0, 300, 1000)[user], turn) % 300
    day = rng.uniform(0, 200, 1000)[user] + 10 * turn
    return EventLog.from_columns(user, item, (day * DAY).astype(np.int64))


def test_what_follows_is_learned_and_named():
    model = DLDA(**QUICK).fit(log := walks(lambda first, turn: first + turn))
    events = log.to_frame().tail(3).assign(user="new", item=["40", "41", "42"])
    best = model.recommend("new", 1, events=events, explain=True).iloc[0]
    assert best["item"] == "43"
    assert "often follows 42" in best["explanation"]


def test_a_repeat_is_not_explained_by_its_likeness_to_itself():
    log = walks(lambda first, turn: first + turn % 2)
    lists = DLDA(**QUICK).fit(log, exclude_seen=False).recommend(log.users.ids[:100], 2, explain=True)
    assert lists["explanation"].str.contains("chosen before").mean() > 0.5
    for item, text in zip(lists["item"], lists["explanation"], strict=True):
        assert f"who chose {item} " not in text and f"similar to {item} " not in text


def test_directions_span_the_leading_singular_vectors():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(90, 3)) @ rng.normal(size=(3, 40)) + 0.1 * rng.normal(size=(90, 40))
    found, exact = item_directions(csr_array(matrix), 3, rounds=3), np.linalg.svd(matrix)[2][:3]
    np.testing.assert_allclose(found @ found.T, exact.T @ exact, atol=1e-3)


@pytest.mark.parametrize("repeating", [True, False])
def test_whether_users_repeat_is_learned(repeating):
    log = walks(lambda first, turn: first + (turn % 2 if repeating else turn))
    lists = DLDA(**QUICK).fit(log, exclude_seen=False).recommend(log.users.ids[log.user[-200:]], 1)
    repeats = lists.merge(log.to_frame().drop_duplicates(["user", "item"]), on=["user", "item"])
    assert len(repeats) / len(lists) == pytest.approx(float(repeating), abs=0.1)


@pytest.mark.parametrize("group", FEATURE_GROUPS)
def test_a_group_that_is_off_has_no_weight(group):
    model = DLDA(**QUICK | {f"ranker.{group}": False, "ranker.windows": 1})
    titles = Catalogue.of_titles({item: f"kind {at % 7}" for at, item in enumerate(LOG.items.ids)})
    ranking = model.fit(replace(LOG.take(slice(4000)), catalogue=titles), exclude_seen=False).ranker.ranking
    for reranker in (ranking.rerankers.later, ranking.rerankers.next):
        assert set(FEATURE_GROUPS) - {name.partition(".")[0] for name in reranker.features} == {group}


def test_what_only_groups_that_are_off_need_is_never_fitted(monkeypatch):
    made, make = set(), Context._made
    monkeypatch.setattr(Context, "_made", lambda self, kind: made.add(kind.name) or make(self, kind))
    off = dict.fromkeys(["ranker.company", "ranker.agreement", "ranker.following", "ranker.words"], False)
    DLDA(**QUICK | off).fit(LOG.take(slice(3000))).recommend(LOG.users.ids[:5], horizon="next")
    assert "cooccurrence" in made
    assert not made & {"svd_embeddings", "user_embeddings", "agreement", "transitions", "pair_lift", "words"}


def test_a_model_that_leaves_out_seen_items_has_learned_what_repeats_are_worth():
    random = np.random.default_rng(0)
    user, turn = np.divmod(np.arange(9000), 9)
    item = random.integers(0, 300, 9000)
    item[turn % 3 == 2] = item[turn % 3 == 0]  # Every third event repeats the one before the last.
    log = EventLog.from_columns(user, item, (random.uniform(0, 200, 1000)[user] + turn) * DAY)
    events = log.to_frame().tail(2).assign(user="new", item=["7", "8"])
    events["timestamp"] = events["timestamp"].max() + np.array([1, 2], "timedelta64[D]")
    model = DLDA(**QUICK).fit(log, exclude_seen=True)
    assert model.recommend("new", 1, events=events, repeats="mixed")["item"].tolist() == ["7"]


def test_a_user_far_outside_the_training_data_gets_scores_like_everyones():
    frame = LOG.to_frame()
    few = frame["item"].value_counts().index[:5]
    times = frame["timestamp"].max() - np.arange(1, 1501) * np.timedelta64(2, "h")
    events = frame.tail(1500).assign(user="heavy", item=np.resize(few, 1500), timestamp=times)
    usual, heavy = (
        fitted().recommend(LOG.users.ids),
        fitted().recommend("heavy", events=events, horizon="later"),
    )
    assert heavy["score"].between(usual["score"].min(), usual["score"].max()).all()
    assert frame["item"].value_counts()[heavy["item"]].median() > frame["item"].value_counts().median()


def test_a_retired_feature_gets_no_weight():
    features = fitted().ranker.ranking.rerankers.next.features.tolist()
    assert "following.right_after" in features and "following.soon_after" not in features


def test_a_recipe_may_name_a_group_that_is_gone_but_a_user_may_not():
    assert Components.chosen(RankerSettings(without="gone"), Feedback()).groups
    with pytest.raises(InputError, match="names 'gone'"):
        DLDA(ranker={"without": "gone"}).fit(LOG)


def test_a_user_who_has_seen_every_item_gets_an_empty_list_with_variety_too():
    user, item = np.divmod(np.arange(400), 20)
    model = DLDA(**QUICK).fit(EventLog.from_columns(user, item, np.arange(400) * DAY), exclude_seen=True)
    assert model.recommend("3", variety=0.3).empty


def test_a_saved_model_needs_no_second_state_for_variety(tmp_path, monkeypatch):
    fitted().save(tmp_path)
    model = load_model(tmp_path)
    model.update(FUTURE)
    monkeypatch.delattr(Context, "restarted")
    assert len(model.recommend(LOG.users.ids[0], variety=0.5)) == 10


def plain_scores(weights, table):
    units = table @ weights.hidden + weights.bias
    return table @ weights.linear + np.where(units > 1, units, (units.clip(-1) + 1) ** 2 / 4) @ weights.output


@pytest.mark.parametrize("units", [0, 3, 9])
def test_the_network_reads_features_by_name_and_within_their_range(units):
    rng, names, scores = np.random.default_rng(0), list("abcd"), np.empty((1, 35), np.float32)
    weights, table = (
        Weights(*(rng.normal(size=shape) for shape in (4, (4, units), units, units))),
        rng.normal(size=(35, 4)),
    )
    network = Network(
        Reranker(np.array(names), weights, np.zeros(4), np.full(4, -1), np.full(4, 0.5)), names[::-1]
    )
    network.score(np.array(table.T[::-1, None], np.float32, order="C"), np.array([0]), np.array([35]), scores)
    np.testing.assert_allclose(scores[0], plain_scores(weights, table.clip(-1, 0.5)), atol=1e-5)


def test_the_gradient_is_the_slope_of_the_loss_of_the_scores():
    rng = np.random.default_rng(0)
    weights = Weights(*(rng.normal(0, 0.5, shape) for shape in (4, (4, 3), 3, 3)))
    table, offset, gain = rng.normal(size=(35, 4)), rng.normal(size=35), rng.random(35)

    def loss():
        scores = (plain_scores(weights, table) + offset).reshape(5, 7)
        return -gain @ (scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))).ravel() / 5

    found, slopes = gradient(weights, table, offset, gain, np.arange(0, 36, 7))
    assert found == pytest.approx(before := loss())
    for part, slope in zip(weights, slopes, strict=True):
        for at in np.ndindex(part.shape):
            part[at] += 1e-7
            assert (loss() - before) / 1e-7 == pytest.approx(slope[at], abs=1e-4)
            part[at] -= 1e-7


def test_a_sample_holds_the_targets_and_stands_for_all_other_candidates():
    rng, rows = np.random.default_rng(0), np.arange(400)
    table = np.float32(np.tile(rng.normal(size=(3, 200)) * [[1], [1e4], [0]], (len(rows), 1, 1)))
    values = np.ascontiguousarray(table.swapaxes(0, 1))
    item, prior = np.tile(np.arange(200, dtype=np.int32), (len(rows), 1)), np.float32([2, 0, 0])
    targets = np.where(rows[:, None] % 4, [5, 195], [190, 195]).astype(np.int32).ravel()
    wanted = Targets(np.arange(0, 801, 2), targets, np.full(400, 0.5), rng.integers(2**62, size=400))
    found = sample_examples(values, item, np.full(400, 180), rows, 0, wanted, prior)
    assert (len(found.lengths), found.targets.sum(), found.gain.sum()) == (300, 800, 150)
    assert 35 < found.lengths.mean() < 50
    values = found.table * found.unit.repeat(found.lengths, axis=0)
    np.testing.assert_allclose(values[found.gain > 0], table[:300, :, 5], rtol=2e-3)
    assert np.exp(found.offset).sum() / 300 == pytest.approx(np.exp(2 * table[0, 0, :180]).sum(), rel=0.01)


def test_a_filter_that_leaves_no_candidate_still_gets_full_lists():
    rare = LOG.items.ids[np.argsort(np.bincount(LOG.item))[:30]]
    lists = fitted().recommend(LOG.users.ids[:20], allow=rare, explain=True)
    assert (lists.groupby("user").size() == 10).all()
    assert lists["item"].isin(rare).all()
    assert lists.merge(LOG.to_frame(), on=["user", "item"]).empty


@pytest.mark.parametrize("years", [-50, 70])
def test_a_stray_timestamp_leaves_the_lists_much_the_same(years):
    time = LOG.time.copy()
    time[len(LOG) // 2] += years * 365 * DAY
    # With one short chain, the sampler's luck would hide what the stray does.
    logs = LOG, replace(LOG, time=time).ordered()
    lists, stray = (DLDA(topics=8, ranker={"windows": 2}).fit(log).recommend(LOG.users.ids) for log in logs)
    assert len(lists.merge(stray, on=["user", "item"])) > 0.85 * len(lists)

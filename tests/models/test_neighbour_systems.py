"""The peers for lists and the walk, each beside a plain reference or on data that needs its mechanism."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from pipeline.data.generator import generate
from pipeline.data.log import DAY, EventLog
from pipeline.models.dlda import walk
from pipeline.models.sparse import interaction_matrix
from pipeline.recommender.classes import DLDA, model_class
from pipeline.studies.comparison.nearest import Cosines, NeighbourSettings

EASE, ELDA, TItemKNN, TUserKNN = map(model_class, ["ease", "elda", "titemknn", "tuserknn"])
TIMELESS = {"list_half_life": 1e6, "rating_half_life": 1e6}
TOPICS = {"topics": 8, "sweeps": 30, "chains": 1}


def log_of(rows):
    """From (user, item, day, rating)."""
    user, item, day, rating = zip(*rows, strict=True)
    return EventLog.from_columns(user, item, np.array(day) * DAY, rating)


def top(model, user, **options):
    return model.recommend([user], n=1, **options)["item"].item()


def predicted(model, user, item):
    return model.predict(pd.DataFrame({"user": [user], "item": [item]}))["prediction"].item()


@pytest.fixture(scope="module")
def planted():
    return generate(150, 120, 3000, seed=2, topics=4)


def test_neighbours_are_the_largest_shrunk_cosines():
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(40, 30)) * (rng.random((40, 30)) < 0.3)
    lengths = np.linalg.norm(dense, axis=1)
    plain = dense @ dense.T / (np.outer(lengths, lengths) + 2)
    np.fill_diagonal(plain, 0)
    plain *= (plain >= np.sort(plain, axis=1)[:, [-5]]) & (plain > 0)
    cosines = Cosines(csr_array(dense), NeighbourSettings(neighbours=5, shrinkage=2))
    np.testing.assert_allclose(cosines.nearest(csr_array(dense), np.arange(40)).toarray(), plain, atol=1e-6)


def test_titemknn_lists_follow_the_users_latest_items():
    rows = [(f"a{n}", item, 50, 3) for n in range(9) for item in ("old1", "old2", "like-old")]
    rows += [(f"b{n}", item, 50, 3) for n in range(9) for item in ("new", "like-new")]
    log = log_of([*rows, ("me", "old1", 0, 3), ("me", "old2", 0, 3), ("me", "new", 50, 3)])
    assert top(TItemKNN().fit(log), "me") == "like-new"
    assert top(TItemKNN(**TIMELESS).fit(log), "me") == "like-old"


def test_titemknn_ratings_follow_the_users_latest_opinion():
    rows = [(f"u{n}", item, 50, 1 + n % 2 * 4) for n in range(20) for item in ("first", "second", "target")]
    rows += [(f"u{n}", f"other{k}", 50, 5 - n % 2 * 4) for n in range(20) for k in range(3)]
    log = log_of([*rows, ("me", "first", 0, 1), ("me", "second", 50, 5)])
    assert predicted(TItemKNN(rating_half_life=0.1).fit(log), "me", "target") > 4
    assert predicted(TItemKNN(**TIMELESS).fit(log), "me", "target") == pytest.approx(3, abs=0.1)


def test_tuserknn_heeds_the_neighbours_who_had_the_item_lately():
    rows = [(user, item, 0, stars) for user in ["me", *"abcdefghij"] for item, stars in (("x", 5), ("y", 1))]
    rows += [(f"stranger{n}", item, 0, stars) for n in range(11) for item, stars in (("x", 1), ("y", 5))]
    rows += [(user, item, 0, 1) for user in "abcdef" for item in ("past", "target")]
    log = log_of(rows + [(user, item, 100, 5) for user in "ghij" for item in ("present", "target")])
    timed, timeless = TUserKNN(rating_half_life=0.1).fit(log), TUserKNN(**TIMELESS).fit(log)
    assert top(timed, "me", deny=["target"]) == "present"
    assert top(timeless, "me", deny=["target"]) == "past"
    assert predicted(timeless, "me", "target") < 3 < 3.5 < predicted(timed, "me", "target")


def test_ease_solves_each_items_ridge_regression(planted):
    model = EASE(regularisation=5).fit(planted.log)
    matrix = interaction_matrix(model.model.histories, len(planted.log.items)).toarray().astype(float)
    for item in (0, 17):
        others = np.delete(matrix, item, axis=1)
        ridge = np.linalg.solve(others.T @ others + 5 * np.eye(others.shape[1]), others.T @ matrix[:, item])
        np.testing.assert_allclose(model.model.learned.weights[:, item], np.insert(ridge, item, 0), atol=1e-5)


def test_ease_models_the_most_popular_items_and_lists_the_rest_last(planted):
    log = planted.log
    model = EASE(items=20).fit(log, exclude_seen=False)
    counts = np.bincount(log.item)[log.items.lookup(model.recommend(log.users.ids[:1], n=60)["item"])]
    assert model.model.learned.weights.shape == (20, 20)
    assert counts[:20].min() >= counts[20] and (np.diff(counts[20:]) <= 0).all()


def test_elda_fills_empty_windows_with_what_the_users_group_likes():
    rng = np.random.default_rng(0)
    rows = [
        (f"{group}{n}", f"{group}-{item}", day, stars)
        for group, stars in (("a", 5), ("b", 1))
        for n in range(30)
        for item, day in zip(rng.choice(15, 8, replace=False), [15] * 4 + [45] * 4, strict=True)
    ]
    log = log_of([*rows, ("early", "a-0", 5, 5)])
    model = ELDA(**TOPICS, delta_days=10, fill=2, groups=2).fit(log)
    filled = model.model.filled(model.model.histories, model.model.learned.mixture)
    group = np.array([user[0] for user in log.users.ids])[filled.row]
    made_up = np.isin(filled.time // (10 * DAY), [2, 3]) & (group != "e")

    # Two windows between each user's own, four after `early`'s, and none before anyone's first.
    assert model.facts["made_up_events"] == pytest.approx(2 * (60 * 2 + 4), abs=15)
    assert len(np.unique(filled.row[made_up] * 10 + filled.time[made_up] // (10 * DAY))) == 60 * 2
    assert (filled.time[group != "e"] >= 15 * DAY).all()
    assert [item[0] for item in log.items.ids[filled.item[made_up]]] == list(group[made_up])
    assert (filled.rating[made_up] == np.where(group[made_up] == "a", 5, 1)).all()
    assert len(model.recommend(["a0"], n=30)) == 30 - 8  # What was made up does not count as had.


def test_elda_without_filling_is_dlda_on_fixed_windows(planted):
    shared = TOPICS | {"delta_days": 30, "ranking": "likelihood", "sessions": "fixed"}
    fixed = DLDA(**shared).fit(planted.log).model.learned.profiles
    np.testing.assert_array_equal(ELDA(**shared, fill=0).fit(planted.log).model.learned.profiles, fixed)
    assert not np.allclose(ELDA(**shared).fit(planted.log).model.learned.profiles, fixed)


@pytest.fixture(scope="module")
def walker(planted):
    return DLDA(**TOPICS, ranking="walk").fit(planted.log, exclude_seen=False)


def test_the_walk_is_a_plain_walk_with_restarts(walker):
    graph, items = walker.model._walk, len(walker.log.items)
    moves = graph._moves.toarray()
    np.testing.assert_allclose(moves.sum(axis=1), 1, atol=1e-5)
    assert (np.count_nonzero(moves, axis=1) <= 2 * walk.EDGES).all() and not moves.diagonal().any()
    visits = sum(
        walk.RESTART * (1 - walk.RESTART) ** step * np.linalg.matrix_power(moves, step + 1)[items + 7, :items]
        for step in range(walk.STEPS)
    )
    listed = walker.recommend(walker.log.users.ids[[7]], n=20)
    np.testing.assert_allclose(listed["score"], np.sort(visits)[::-1][:20], rtol=1e-4)


def test_the_walk_prefers_recent_edges():
    rows = [(f"u{n}", "hub", 0, 3) for n in range(10)] + [(f"u{n}", "past", 0, 3) for n in range(6)]
    log = log_of([*rows, *((f"u{n}", "present", 90 + n, 3) for n in range(6, 10)), ("me", "hub", 99, 3)])
    assert top(DLDA(**TOPICS, ranking="walk").fit(log), "me") == "present"


def test_the_walk_folds_in_events_and_names_where_it_came_from(planted, walker):
    log = planted.log
    for topic in range(2):
        theirs = log.items.ids[planted.item_topic == topic][:6]
        events = pd.DataFrame({"user": "new", "item": theirs, "timestamp": "2020-12-30T00:00:00Z"})
        listed = walker.recommend(["new"], n=8, events=events, deny=theirs, explain=True)
        assert (planted.item_topic[log.items.lookup(listed["item"])] == topic).mean() >= 0.75
        assert listed["explanation"].str.contains("|".join([*theirs, "similar profile"])).all()


def all_scores(kind, log, **settings):
    model = model_class(kind).model_type(**settings).fitted(log)
    return model, model.score(model.fold_in(model.histories), slice(None))


@pytest.fixture(scope="module")
def shop():
    """A log with repeats, and each user's baskets as rows of 0 and 1, the newest first."""
    user, item, day = np.random.default_rng(0).integers([20, 30, 12], size=(400, 3)).T
    log = EventLog.from_columns(user.astype(str), item.astype(str), day * DAY)
    held = np.zeros((20, 12, 30))
    held[log.user, log.time // DAY, log.item] = 1
    return log, [own[own.any(axis=1)][::-1] for own in held]


def test_tifu_mixes_decayed_frequencies_with_the_nearest_users(shop):
    def decayed_mean(rows, decay):
        return np.mean([decay**back * row for back, row in enumerate(rows)], axis=0)

    def frequencies(baskets):
        group = np.arange(len(baskets)) * 3 // len(baskets)
        return decayed_mean([decayed_mean(baskets[group == each], 0.9) for each in range(3)], 0.7)

    own = np.array([frequencies(baskets) for baskets in shop[1]])
    own /= np.linalg.norm(own, axis=1, keepdims=True)
    nearest = np.linalg.norm(own[:, None] - own, axis=2).argsort(axis=1)[:, 1:5]
    _, scores = all_scores("tifuknn", shop[0], neighbours=4, groups=3)
    np.testing.assert_allclose(scores.clip(0), 0.7 * own + 0.3 * own[nearest].mean(axis=1), atol=1e-6)


def test_tifu_with_a_half_life_prefers_the_recent_to_the_frequent():
    log = log_of([("a", "old", day, 3) for day in range(4)] + [("a", "new", day, 3) for day in (99, 100)])
    for half_life, expected in ((None, "old"), (0.1, "new")):
        model = model_class("tifuknn")(group_decay=1, half_life=half_life).fit(log, exclude_seen=False)
        assert top(model, "a") == expected


def test_sequential_rules_count_what_follows_by_its_distance(shop):
    rules = np.zeros((30, 30))
    for baskets in shop[1]:
        for distance, weight in enumerate([0.25, 1, 1 / 2]):
            rules += weight * baskets[distance:].T @ baskets[: len(baskets) - distance]
    np.fill_diagonal(rules, 0)
    rules /= rules.sum(axis=1, keepdims=True) + 1
    votes = np.array([0.7 ** np.arange(len(baskets)) @ baskets for baskets in shop[1]])
    _, scores = all_scores("sequential_rules", shop[0], steps=2, same_basket=0.25)
    np.testing.assert_allclose(scores.clip(0), votes @ rules, atol=1e-5)


def test_als_ends_where_the_weighted_loss_is_flat(shop):
    model, scores = all_scores("als", shop[0], factors=3, regularisation=2, confidence=4, sweeps=200)
    wanted = np.array([baskets.max(axis=0) for baskets in shop[1]])
    errors, users, items = (
        (1 + 4 * wanted) * (wanted - scores),
        model.fold_in(model.histories),
        model.learned.items,
    )
    assert abs(items).max() > 0.1
    np.testing.assert_allclose(errors @ items, 2 * users, atol=0.01)
    np.testing.assert_allclose(errors.T @ users, 2 * items, atol=0.01)

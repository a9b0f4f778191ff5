"""TemporalMF recovers what was planted, and each thing that it adds to the paper earns its place."""

import numpy as np
import pandas as pd
import pytest

from pipeline.config.temporalmf import ADDITIONS, TemporalMFSettings
from pipeline.data.generator import generate
from pipeline.data.log import DAY, UNKNOWN, EventLog
from pipeline.models.learned import to_arrays
from pipeline.models.temporalmf.model import TemporalMFModel
from pipeline.recommender.classes import TemporalMF
from tests.models.rated import Biases, log_of, random_pairs, rmse, split, user_network

PAPER = TemporalMFSettings.presets["paper"]
QUICK = {"factors": 6, "sweeps": 30}


class RatingsOnly(TemporalMFModel):
    ranks = False


class Rater(TemporalMF):
    model_type = RatingsOnly


@pytest.fixture(scope="module")
def planted():
    return generate(500, 300, 16_000, seed=1)


@pytest.fixture(scope="module")
def model(planted):
    return TemporalMF(**QUICK).fit(planted.log)


def test_the_strongest_influencer_is_the_planted_leader_unless_times_are_shuffled(planted):
    def found(**changes):
        network = user_network(Rater(window_days=7, **changes), planted.log)
        return np.mean((network.argmax(axis=1) == planted.leader)[planted.leader != UNKNOWN])

    assert found() > 0.6 > 0.15 > found(shuffle_times=True)


@pytest.mark.parametrize(
    ("changes", "built"),
    [
        ({"networks": "users"}, [1, 0]),
        ({"networks": "items"}, [0, 1]),
        ({"networks": "none"}, [0, 0]),
        ({"neighbours": 0}, [0, 0]),
    ],
)
def test_each_network_can_be_left_out(planted, changes, built):
    facts = Rater(sweeps=1, **changes).fit(planted.log).facts
    assert [facts["user_edges"] > 0, facts["item_edges"] > 0] == built


@pytest.mark.parametrize("recipe", [QUICK, {"solver": "map", "regularisation": 4}, PAPER])
def test_both_solvers_recover_the_planted_tastes(planted, recipe):
    train, test = split(planted.log)
    model = Rater(**recipe).fit(train)
    assert rmse(model, test) < 0.9 * rmse(Biases().fit(train), test)
    assert model.curves["train_rmse"][-1] < model.curves["train_rmse"][0]


@pytest.mark.parametrize("recipe", [{"factors": 6, "sweeps": 60}, PAPER])
def test_planted_influence_helps_and_its_order_matters(recipe):
    train, test = split(generate(1500, 400, 22_000, seed=3, influence=0.6).log)
    recipe = recipe | {"window_days": 7, "neighbours": 2}
    both, *others = (
        rmse(Rater(**recipe | changes).fit(train), test)
        for changes in ({}, {"networks": "none"}, {"network_weight": 0}, {"shuffle_times": True})
    )
    assert both < min(others) - 0.003
    assert others[0] == pytest.approx(others[1])


def test_descent_never_goes_uphill_whatever_the_step(planted):
    curve = Rater(**PAPER | {"step": 100, "sweeps": 60}).fit(planted.log).curves["objective"]
    assert (np.diff(curve) <= 0).all()
    assert curve[-1] < 0.7 * curve[0]


@pytest.mark.parametrize("recipe", [QUICK, PAPER])
def test_the_rating_scale_changes_nothing_else(planted, recipe):
    log, pairs = planted.log, planted.log.to_frame().head(300)
    stretched = EventLog(log.users, log.items, log.user, log.item, log.time, rating=25 * log.rating - 75)
    plain, wide = (Rater(**recipe).fit(each).predict(pairs)["prediction"] for each in (log, stretched))
    np.testing.assert_allclose(25 * plain - 75, wide, atol=0.05)


@pytest.mark.parametrize("solver", ["gibbs", "map"])
def test_threads_change_nothing_on_a_log_large_enough_to_be_shared_out(solver):
    log = generate(2000, 1500, 150_000).log
    # The top rating is crowded.
    log = EventLog(log.users, log.items, log.user, log.item, log.time, rating=log.rating.clip(1, 4))
    one, three = (
        to_arrays(
            TemporalMFModel(solver=solver, sweeps=5, loss="implicit").fitted(log, threads=threads).learned
        )
        for threads in (1, 3)
    )
    assert all(np.array_equal(one[name], three[name]) for name in one)


def log_that_needs(addition):
    rng = np.random.default_rng(0)
    user, item, day = random_pairs(rng, 400, 150, 9000)
    signal, noise = 0, np.full(len(user), 0.4)
    if addition == "biases":
        signal = rng.normal(size=400)[user] + rng.normal(size=150)[item]
        user, item, day, signal, noise = (column[:2000] for column in (user, item, day, signal, noise))
    elif addition == "implicit":  # Users lean to one stored, and the stored tells how generous they are.
        user = rng.integers(0, 2000, len(user))
        item = np.where(rng.random(len(user)) < 0.7, item // 2 * 2 + user % 2, item)
        signal, noise = 1.0 * (user % 2), 3 * noise
    elif addition == "activity":
        item = (3000 * rng.random(len(user)) ** 2).astype(int)
        signal, noise = 0.6 * np.log(np.bincount(item)[item]), 2 * noise
    elif addition == "drift":
        sitting = rng.integers(0, 4, len(user))
        day, signal = rng.uniform(0, 365, (400, 4))[user, sitting], rng.normal(size=(400, 4))[user, sitting]
    elif addition == "trends":
        signal = 1.0 * (day > 200)
    elif addition == "own_noise":
        item = rng.integers(0, 1200, len(user))
        signal, noise = rng.normal(size=1200)[item], np.where(user % 4, 0.1, 2.0)
    elif addition == "own_scale":
        item = rng.integers(0, 3000, len(user))
        signal = rng.normal(size=3000)[item] * rng.uniform(0, 2, 400)[user]
    elif addition == "ceiling":
        signal = 1 + rng.normal(size=400)[user] + rng.normal(size=150)[item]
    elif addition == "local":  # Many small families of items: more tastes than there are factors.
        user, item, day = random_pairs(rng, 300, 200, 24_000)
        signal, noise = rng.normal(size=(300, 20))[user, item % 20], np.full(len(user), 0.4)
    rating = signal + noise * rng.normal(size=len(user))
    return log_of(user, item, day, rating.clip(max=1) if addition == "ceiling" else rating)


@pytest.mark.parametrize("addition", ADDITIONS)
def test_each_addition_wins_where_its_effect_is_planted(addition):
    train, test = split(log_that_needs(addition))
    alone = dict.fromkeys(ADDITIONS, False) | {"biases": True, "factors": 8, "sweeps": 45, "networks": "none"}
    with_it, without = (rmse(Rater(**alone | {addition: on}).fit(train), test) for on in (True, False))
    assert with_it < 0.99 * without


@pytest.mark.parametrize("addition", ADDITIONS)
def test_each_addition_can_be_switched_off_alone(planted, addition):
    train, test = split(planted.log)
    model, newcomers = Rater(**QUICK, **{addition: False}).fit(train), test.assign(user="new " + test["user"])
    assert rmse(model, test) < 0.72
    assert rmse(model, newcomers[:20], events=newcomers[:20]) < rmse(model, newcomers[:20])


@pytest.mark.parametrize("recipe", [QUICK, PAPER])
def test_newcomers_are_predicted_as_well_as_by_biases_where_first_ratings_are_kinder(recipe):
    rng = np.random.default_rng(0)
    user, item, _ = random_pairs(rng, 1200, 100, 48_000)
    minutes = rng.uniform(0, 20, len(user))
    rating = rng.normal(size=100)[item] + 2.0 * (minutes < 2) + 0.4 * rng.normal(size=len(user))
    log = log_of(user, item, user + minutes / 1440, rating)
    train, test = log.until(1000 * DAY - 1), log.between(1000 * DAY - 1, 2000 * DAY).to_frame()
    assert rmse(Rater(**recipe).fit(train), test) < 1.02 * rmse(Biases().fit(train), test)


def test_a_mood_counts_in_its_sitting_and_not_a_year_later():
    log = log_that_needs("drift")
    model, frame = Rater(**QUICK).fit(log), log.to_frame()
    later = frame.assign(timestamp=frame["timestamp"] + pd.Timedelta(days=2000))
    within_user = [
        model.predict(pairs).groupby("user")["prediction"].std().mean() for pairs in (frame, later)
    ]
    assert within_user[0] > 0.6 > 0.15 > within_user[1]


@pytest.mark.parametrize("recipe", [QUICK, PAPER])
def test_five_fresh_ratings_beat_the_fallback_and_more_do_better(planted, recipe):
    log = planted.log
    held = (log.user % 3 == 0) & (np.bincount(log.user)[log.user] > 24)
    model = Rater(**recipe).fit(log.take(np.flatnonzero(~held)))
    theirs = log.take(np.flatnonzero(held)).to_frame().sample(frac=1, random_state=0)
    place = theirs.groupby("user").cumcount()
    five, twenty = (rmse(model, theirs[place >= 20], events=theirs[place < count]) for count in (5, 20))
    assert twenty < 0.95 * five < 0.95 * 0.97 * rmse(model, theirs[place >= 20])


def test_fresh_ratings_move_a_known_user_their_way_and_nobody_else(planted, model):
    frame = planted.log.to_frame()
    user, other = frame["user"].value_counts().index[[200, 201]]
    unseen = sorted(set(frame["item"]) - set(frame["item"][frame["user"] == user]))
    pairs = pd.DataFrame({"user": [user] * 50 + [other], "item": unseen[:51]})
    fresh = pd.DataFrame({"user": user, "item": unseen[60:70], "timestamp": frame["timestamp"].max()})
    before, low, high = (
        model.predict(pairs, events=events)["prediction"].to_numpy()
        for events in (None, fresh.assign(rating=1), fresh.assign(rating=5))
    )
    assert low[:-1].mean() + 0.2 < before[:-1].mean() < high[:-1].mean() - 0.2
    assert low[-1] == before[-1] == high[-1]


def test_the_shares_in_an_explanation_add_up_to_the_taste(planted):
    model = Rater(**PAPER | {"sweeps": 3000, "network_weight": 0, "regularisation": 4}).fit(planted.log)
    model = model.model
    history, items = model.histories.take(np.array([5])), np.arange(20)
    _, shares = model._predictor.contributions(history, items)
    np.testing.assert_allclose(shares.sum(axis=0), model.score(model.fold_in(history), items)[0], atol=0.01)


@pytest.mark.parametrize("loss", ["auto", "implicit"])
def test_explanations_name_the_users_own_events_and_their_influencers_only_as_a_group(planted, loss):
    log, group = planted.log, "liked by those who tend to have this user's items first"
    model, named = TemporalMFModel(**PAPER | {"neighbours": 1, "loss": loss}).fitted(log), 0
    for user in range(20):
        own = [(log.items.ids[log.item[at]], log.rating[at]) for at in np.flatnonzero(log.user == user)]
        true = {f"rated {item} ({rating:g})" if loss == "auto" else f"chose {item}" for item, rating in own}
        for reason in model.explain(model.histories.take(np.array([user])), np.arange(10), log.items.ids):
            assert set(reason.split(", ")) <= {*true, group} or reason.startswith("none of")
            named += group in reason
    assert named > 20


def test_similar_items_are_alike_in_the_planted_factors(planted, model):
    ids, unit = (
        planted.log.items,
        planted.item_factors / np.linalg.norm(planted.item_factors, axis=1)[:, None],
    )
    similar = model.similar_items(ids.ids, n=3)
    assert (unit[ids.lookup(similar["item"])] * unit[ids.lookup(similar["similar"])]).sum(axis=1).mean() > 0.6


@pytest.mark.parametrize("solver", ["gibbs", "map"])
@pytest.mark.parametrize(
    "ratings", [[4], [4] * 40, [0, 1] * 20, [5] * 39 + [1], [1e-9, 2e-9] * 20, [1, 1e12] * 20]
)
def test_odd_little_logs_give_finite_answers(ratings, solver):
    count = np.arange(len(ratings))
    log = log_of(count % 7, count % 9, count // 30, ratings)
    pairs = pd.DataFrame({"user": ["0", "0", "new"], "item": ["0", "new", "0"]})
    predictions = Rater(solver=solver).fit(log).predict(pairs)["prediction"]
    assert predictions.between(min(ratings), max(ratings)).all()


def test_a_stray_timestamp_barely_moves_predictions(planted):
    train, test = split(planted.log)
    time = train.time.copy()
    time[-1] += 5000 * DAY
    strayed = EventLog(train.users, train.items, train.user, train.item, time, train.fields)
    pairs = test.drop(columns="timestamp")
    plain, moved = (Rater(**QUICK).fit(log).predict(pairs)["prediction"] for log in (train, strayed))
    assert (plain - moved).abs().mean() < 0.03


def test_every_value_that_tuning_may_try_is_allowed():
    for key, values in TemporalMFSettings.search_space.items():
        for value in values:
            assert TemporalMFSettings.parse({key: value}).flat()[key] == value

"""PMF, SocialMF, TagMF, BPTF and TimeSVD++, each on data that only its own mechanism can get right."""

import numpy as np
import pandas as pd
import pytest

from pipeline.data.generator import generate
from pipeline.errors import InputError
from pipeline.recommender.classes import model_class
from pipeline.studies.comparison.bptf import _draw_rows
from tests.models.rated import Biases, log_of, random_pairs, rmse, split, user_network

PMF, SocialMF, TagMF, BPTF, TimeSVDpp = map(model_class, ["pmf", "socialmf", "tagmf", "bptf", "timesvdpp"])
LIGHT = {"factors": 6, "regularisation": 1, "network_weight": 10}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def clans(rng, user_clans, item_clans):
    """Too few ratings to learn anyone's taste, but a clan's members share theirs."""
    user, item, day = random_pairs(rng, 600, 600, 4000)
    taste = (
        rng.normal(size=(user_clans, 2))[user % user_clans]
        * rng.normal(size=(item_clans, 2))[item % item_clans]
    )
    return split(log_of(user, item, day, taste.sum(axis=1) + rng.normal(0, 0.3, len(user))))


@pytest.mark.parametrize(
    "system", [PMF(regularisation=5), BPTF(factors=8, sweeps=45), TimeSVDpp()], ids=lambda s: s.kind
)
def test_planted_tastes_are_found_and_fresh_ratings_reveal_a_newcomers(system):
    train, test = split(generate(400, 200, 16_000).log)
    system.fit(train)
    assert rmse(system, test) < 0.92 * rmse(Biases().fit(train), test)
    fresh, asked = (frame.assign(user="new " + frame["user"]) for frame in (train.to_frame(), test))
    assert rmse(system, asked, events=fresh) < 1.1 * rmse(system, test)


def test_socialmf_learns_from_friends_and_not_from_strangers(rng):
    train, test = clans(rng, 10, 600)
    truster = np.repeat(np.arange(600), 5)
    friends = pd.DataFrame({"truster": truster, "trusted": (truster + 10 * rng.integers(1, 60, 3000)) % 600})
    strangers = friends.assign(trusted=rng.integers(0, 600, 3000))
    others = [SocialMF(trust=strangers, **LIGHT), PMF(regularisation=1), PMF()]
    assert rmse(SocialMF(trust=friends, **LIGHT).fit(train), test) < 0.8 * min(
        rmse(m.fit(train), test) for m in others
    )


def test_trust_is_mutual_and_leaves_out_distrust_strangers_and_oneself():
    log = log_of(list("abcd"), list("xxxx"), range(4), range(4))
    trust = pd.DataFrame({"truster": list("aaaaz"), "trusted": list("bcdaa"), "weight": [3, 1, -1, 1, 1]})
    network = user_network(SocialMF(trust=trust), log)
    assert network.toarray().tolist() == [[0, 0.75, 0.25, 0], [1, 0, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0]]


def test_tagmf_learns_from_shared_tags_and_not_from_random_ones(rng):
    train, test = clans(rng, 10, 10)
    ids = np.arange(600)
    tags = pd.concat(
        [pd.DataFrame({"user": ids, "item": ids, "tag": tag}) for tag in (ids % 10, 10 + ids % 150)]
    )
    others = [
        TagMF(tags=tags.assign(tag=rng.permutation(tags["tag"])), **LIGHT),
        PMF(regularisation=1),
        PMF(),
    ]
    assert rmse(TagMF(tags=tags, **LIGHT).fit(train), test) < 0.6 * min(
        rmse(m.fit(train), test) for m in others
    )


def test_tag_networks_are_cosines_of_tf_idf_whatever_the_case():
    log = log_of(list("abcd"), list("wxyz"), range(4), range(4))
    tags = pd.DataFrame(
        {"user": list("aaabbc"), "item": "w", "tag": ["Noir", "noir ", "old", "noir", "old", "old"]}
    )
    vectors = np.array([[2, 1], [1, 1], [0, 1]]) * np.log(4 / np.array([2, 3]))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = vectors @ vectors.T - np.eye(3)
    network = user_network(TagMF(tags=tags), log).toarray()
    np.testing.assert_allclose(
        network, np.pad(cosines / cosines.sum(axis=1, keepdims=True), (0, 1)), atol=1e-6
    )


@pytest.mark.parametrize(
    ("system", "message"),
    [
        (SocialMF(), "truster, trusted"),
        (TagMF(tags=pd.DataFrame({"user": []})), "user, item, tag"),
        (
            SocialMF(trust=pd.DataFrame({"truster": ["a"], "trusted": ["b"], "weight": ["much"]})),
            "not a number",
        ),
    ],
)
def test_missing_or_bad_side_data_is_named(system, message):
    with pytest.raises(InputError, match=message):
        system.fit(log_of(["a"], ["x"], [0], [1]))


def test_side_data_about_nobody_in_the_log_gives_pmf():
    train, test = split(generate(40, 30, 400).log)
    side = pd.DataFrame({column: ["nobody"] for column in ("truster", "trusted", "user", "item", "tag")})
    errors = {rmse(model.fit(train), test) for model in (PMF(), SocialMF(trust=side), TagMF(tags=side))}
    assert len(errors) == 1


def test_bptf_follows_tastes_that_come_and_go_for_everyone_at_once(rng):
    user, item, day = random_pairs(rng, 150, 150, 12_000)
    season = np.cos(day[:, None] / 365 * 2 * np.pi) * [1, -1]
    rating = (rng.normal(size=(150, 2))[user] * rng.normal(size=(150, 2))[item] * (1 + season)).sum(axis=1)
    train, test = split(log_of(user, item, day, rating + rng.normal(0, 0.2, len(day))))
    others = [BPTF(factors=4, periods=1), PMF(), TimeSVDpp()]
    assert rmse(BPTF(factors=4, pace=0.3).fit(train), test) < 0.6 * min(
        rmse(m.fit(train), test) for m in others
    )


def test_bptf_draws_a_row_from_its_exact_conditional(rng):
    count, size = 300, 3
    one, two = rng.normal(size=(2, count, size)).astype(np.float32)
    value, place, noise = (
        rng.normal(size=count).astype(np.float32),
        np.arange(count, dtype=np.int32),
        rng.normal(size=size),
    )
    prior, pull, vectors = np.eye(size) + 0.5, rng.normal(size=size), noise[None].copy()
    _draw_rows(
        0,
        1,
        (np.array([0, count]), place.astype(np.uint32), value, one, two, place, place),
        2.0,
        prior,
        pull,
        vectors,
    )
    precision = prior + 2 * (one * two).T @ (one * two)
    mean = np.linalg.solve(precision, pull + 2 * (one * two).T @ value)
    np.testing.assert_allclose(
        vectors[0], mean + np.linalg.solve(np.linalg.cholesky(precision).T, noise), atol=1e-5
    )


@pytest.mark.parametrize("effect", ["user drift", "taste drift", "item bins", "days"])
def test_timesvd_follows_each_change_over_time(rng, effect):
    user, item, day = random_pairs(rng, 200, 120, 14_000)
    away, sitting = (day - 182) / 100, rng.integers(0, 4, len(day))
    if effect == "days":
        day = rng.integers(0, 365, (200, 4))[user, sitting]
    of_user, of_item = rng.normal(size=200)[user], rng.normal(size=120)[item]
    rating = {
        "user drift": of_user * away,
        "taste drift": of_user * of_item * (1 + away),
        "item bins": of_item * (1 + 2 * (day > 182)),
        "days": rng.normal(size=(200, 4))[user, sitting],
    }[effect]
    train, test = split(log_of(user, item, day, rating + rng.normal(0, 0.2, len(day))))
    assert rmse(TimeSVDpp(bins=4, drift=1).fit(train), test) < 0.8 * rmse(PMF().fit(train), test)


def test_timesvd_lists_by_predicted_rating_unless_popularity_is_given_weight():
    log = generate(100, 80, 2500).log
    user = log.users.ids[:1]
    plain, popular = (TimeSVDpp(popularity=weight).fit(log) for weight in (0, 3))
    assert (np.diff(plain.predict(plain.recommend(user))["prediction"]) <= 1e-5).all()
    trend = pd.Series(popular.model.learned.popularity, log.items.ids)
    assert trend[popular.recommend(user)["item"]].mean() > trend[plain.recommend(user)["item"]].mean() + 0.3


@pytest.mark.parametrize("system", [PMF, SocialMF, TagMF, BPTF, TimeSVDpp])
def test_every_value_that_tuning_may_try_is_allowed(system):
    for key, values in system.model_type.settings_type.search_space.items():
        for value in values:
            assert getattr(system.model_type.settings_type.parse({key: value}), key) == value

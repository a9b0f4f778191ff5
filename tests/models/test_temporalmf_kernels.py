"""Each of TemporalMF's fast parts against a plain reference."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from pipeline.config.temporalmf import TemporalMFSettings
from pipeline.data.generator import generate
from pipeline.data.log import DAY, SECOND
from pipeline.kernels.products import inner_products
from pipeline.kernels.randomness import normals
from pipeline.kernels.simd import aligned_zeros, padded
from pipeline.models.temporalmf import drift
from pipeline.models.temporalmf.ceiling import expected_rating
from pipeline.models.temporalmf.descent import Objective
from pipeline.models.temporalmf.features import Embedding, embedded
from pipeline.models.temporalmf.fold_in import mood_covariances, update_vectors
from pipeline.models.temporalmf.local import corrections
from pipeline.models.temporalmf.networks import QUICK, THOROUGH, influence
from pipeline.models.temporalmf.ratings import Ratings
from pipeline.models.temporalmf.rows import Rows
from pipeline.models.temporalmf.trends import Curves
from pipeline.models.temporalmf.vectors import draw_scales, draw_vectors


def network_of(when, window, neighbours, seed=0, effort=THOROUGH):
    """`when` is nodes × vias: the time of each event, or NaN."""
    node, via = np.nonzero(~np.isnan(when))
    order = np.argsort(when[node, via], kind="stable")
    node, via = node[order].astype(np.int32), via[order].astype(np.int32)
    return influence(
        node, via, when[node, via].astype(np.int64), len(when), window, neighbours, seed, 2, effort
    ).toarray()


def plain_influence(when, window):
    delay, had = when[:, None] - when[None], ~np.isnan(when)
    return ((delay > 0) & (delay <= window)).sum(axis=2) / (had[:, None] | had[None]).sum(axis=2)


@pytest.mark.parametrize("neighbours", [3, 50])
def test_networks_hold_the_strongest_influencers(neighbours):
    rng = np.random.default_rng(0)
    when = np.where(
        rng.random((20, 300)) < rng.uniform(0.01, 0.3, (20, 1)), rng.integers(0, 9, (20, 300)), np.nan
    )
    when[0] = rng.integers(0, 9, 300)  # a bot, whose row is bisected
    plain, found = plain_influence(when, 3), network_of(when, 3, neighbours)
    strongest = np.sort(plain, axis=1)[:, ::-1][:, :neighbours]
    np.testing.assert_allclose(found, plain * (found > 0) / strongest.sum(axis=1, keepdims=True), rtol=1e-5)
    np.testing.assert_allclose(found.sum(axis=1), 1, rtol=1e-5)


def test_equal_times_and_long_delays_make_no_edge():
    assert network_of(np.array([[5.0], [5], [15], [26]]), 10, 5).tolist() == [
        [0, 0, 0, 0],
        [0, 0, 0, 0],
        [0.5, 0.5, 0, 0],
        [0, 0, 0, 0],
    ]


def test_of_many_tied_predecessors_none_is_favoured_for_its_id():
    chosen = network_of(np.repeat([0.0, 1.0], [2000, 500])[:, None], 10, 20)[2000:, :2000] > 0
    assert (chosen.sum(axis=1) == 20).all()
    np.testing.assert_allclose(chosen.sum(axis=0).reshape(4, -1).sum(axis=1), 2500, rtol=0.08)


@pytest.mark.parametrize("effort", [THOROUGH, QUICK])
def test_a_leader_is_found_among_more_predecessors_than_are_looked_at(effort):
    rng, count = np.random.default_rng(0), 12 * effort.looks_per_event
    when = np.where(rng.random((count, 120)) < 0.2, rng.integers(0, 100, (count, 120)), np.nan)
    when[:2] = np.nan
    when[0, :100], when[1, :100] = 90, 100
    assert network_of(when, 100, 20, effort=effort)[1].argmax() == 0


@pytest.mark.parametrize("biases", [True, False])
def test_the_objective_is_the_papers_and_its_gradient_is_right(biases):
    rng, ratings = np.random.default_rng(0), Ratings.of(generate(12, 10, 50).log)
    users, items = len(ratings.by_user), len(ratings.by_item)
    networks = [rng.random((count, count)) * (rng.random((count, count)) < 0.15) for count in (users, items)]
    settings = TemporalMFSettings(factors=3, regularisation=0.7, network_weight=2, biases=biases)
    objective = Objective(ratings, tuple(map(csr_array, networks)), settings, 1)
    point = rng.normal(size=(users + items, 4))

    user, item = point[:users][ratings.user], point[users:][ratings.item]
    errors = ratings.value - user[:, 0] - item[:, 0] - (user[:, 1:] * item[:, 1:]).sum(axis=1)
    plain = (errors**2).sum() + 3 * (point[:, 0] ** 2).sum() + 0.7 * (point[:, 1:] ** 2).sum()
    for network, vectors in zip(networks, np.split(point[:, 1:], [users]), strict=True):
        plain += 1.4 * ((vectors - network @ vectors)[network.any(axis=1)] ** 2).sum()
    value, _, gradient = objective(point)
    assert value == pytest.approx(plain / 2)

    nudges = 1e-6 * np.eye(point.size).reshape(-1, *point.shape)
    numeric = (
        np.reshape([objective(point + by)[0] - objective(point - by)[0] for by in nudges], point.shape) / 2e-6
    )
    numeric[:, 0] *= biases
    np.testing.assert_allclose(gradient, numeric, atol=1e-5)


@pytest.mark.parametrize(("count", "size", "relaxation"), [(3, 5, 0.0), (37, 18, 0.75)])
def test_vector_draws_follow_the_exact_posterior(count, size, relaxation):
    """Many rows with the same ratings are as many independent chains."""
    rng, rows = np.random.default_rng(0), 4000
    design, value = 0.3 * rng.normal(size=(count, size)), rng.normal(size=count)
    root = rng.uniform(0.5, 1.5, count).astype(np.float32)
    table = aligned_zeros(count + 1, padded(size + 1))
    table[:-1, :size], table[:-1, size] = design * root[:, None], root
    start, other = np.arange(rows + 1) * count, np.tile(np.arange(count, dtype=np.uint32), rows)
    residual, vectors = np.tile(value, rows).astype(np.float32), np.zeros((rows, size), dtype=np.float32)
    scratch, trust = aligned_zeros(table.shape[1] + 1, padded(count)), np.full(rows, 2, dtype=np.float32)
    for seed in rng.integers(2**62, size=40).tolist():
        draw_vectors(0, start, other, residual, vectors, trust, table, relaxation, normals(), seed, scratch)

    weighted = design.T * 2 * root**2
    covariance = np.linalg.inv(np.eye(size) + weighted @ design)
    np.testing.assert_allclose(vectors.mean(axis=0), covariance @ weighted @ value, atol=0.05)
    np.testing.assert_allclose(np.cov(vectors.T), covariance, atol=0.08 * covariance.max())
    np.testing.assert_allclose(residual.reshape(rows, -1), value - vectors @ design.T, atol=1e-4)


def test_drift_is_a_gaussian_process_with_the_stated_covariance():
    rng, rows = np.random.default_rng(0), 6000
    time = np.array([0, 0, 50, 400, 90_000, 3_000_000, 3_000_030]) * SECOND
    value = rng.normal(size=len(time))
    other_trust, loading = rng.uniform(0.5, 2, (2, len(time))).astype(np.float32)
    entries = Rows.of(np.repeat(np.arange(rows), len(time)), np.tile(np.arange(len(time)), rows), rows)
    state = drift.Drift("user", entries, np.tile(time, rows), lasting=True, wandering=True)
    state.variance = np.array([0.3, 0.1, 0.2, 0.15, 0.25])
    residual, level = np.tile(value, rows).astype(np.float32), np.zeros((2, rows), dtype=np.float32)
    for seed in (1234567, 7654321):
        found = state.draw(
            0, rows, entries.other, residual, np.full(rows, 2, "f4"), other_trust, loading, level, seed
        )
    state.keep()

    def parts(at):
        lapse = np.abs(at[:, None] - time)[..., None] / np.r_[np.inf, drift.TIME_SCALES["user"]]
        return np.exp(-lapse) * state.variance

    prior = parts(time).sum(axis=2)
    inverse = np.linalg.inv(prior + np.diag(1 / (2 * other_trust * loading**2)))
    dual = inverse @ (value / loading)
    drawn = (value - residual.reshape(rows, -1)) / loading
    np.testing.assert_allclose(drawn.mean(axis=0), prior @ dual, atol=0.03)
    np.testing.assert_allclose(np.cov(drawn.T), prior - prior @ inverse @ prior, atol=0.02)
    np.testing.assert_allclose(level[1], 0.3 * dual.sum(), atol=1e-4)
    assert level[0].var() == pytest.approx(0.3 - 0.09 * inverse.sum(), rel=0.1)
    excited = found[:, : drift.STATES] / rows * state.variance
    np.testing.assert_allclose(excited[0], np.einsum("i,ijs,j->s", dual, parts(time), dual), rtol=1e-2)
    np.testing.assert_allclose(excited[1], np.einsum("ij,ijs->s", inverse, parts(time)), rtol=0.1)

    asked = np.array([-100 * SECOND, 0, 200 * SECOND, 20 * DAY, 40 * DAY, 9000 * DAY])
    between = drift.drift_at(state.paths(), "user", np.full(len(asked), 7), asked)
    np.testing.assert_allclose(between, parts(asked)[..., 1:].sum(axis=2) @ dual, atol=1e-4)


def test_a_scale_is_a_ridge_regression_on_the_items_levels():
    rng = np.random.default_rng(0)
    level, value, item_trust = rng.uniform(0.5, 2, (3, 9)).astype(np.float32)
    item, residual, scale = np.arange(9, dtype=np.uint32), value - level, np.ones(1, dtype=np.float32)
    prior = np.array([0.8]), 0.1, np.zeros(1)
    draw_scales(
        0,
        1,
        np.array([0, 9]),
        item,
        item,
        residual,
        level,
        2 * scale,
        item_trust,
        *prior,
        scale,
        np.zeros((2, 1)),
    )
    plain = (2 * item_trust * level @ value + 8) / (2 * item_trust * level @ level + 10)
    assert scale[0] == pytest.approx(plain, rel=1e-5)
    np.testing.assert_allclose(residual, value - plain * level, atol=1e-5)


def test_the_local_correction_is_a_shrunk_weighted_mean():
    rng = np.random.default_rng(0)
    likeness, residual = (
        rng.normal(0, 0.5, (12, 3)).astype(np.float32),
        rng.normal(size=10).astype(np.float32),
    )
    pairs = np.array([0, 0, -1]), np.array([11, -1, 11])
    found = corrections(np.array([0, 10]), np.arange(10, dtype=np.uint32), residual, likeness, *pairs)
    weight = (likeness[:10] @ likeness[11]).clip(0) ** 6
    np.testing.assert_allclose(
        found, [1.15 * 10 / 40 * weight @ residual / (1 + weight.sum()), 0, 0], rtol=1e-5
    )


def test_the_rating_expected_under_a_ceiling_matches_a_simulation():
    opinion = np.random.default_rng(0).normal(0.3, 0.8, 400_000)
    expected = expected_rating(np.array([0.5, 1.0, 1.4]), np.array([0.3]), np.array([0.64]))
    assert expected[0] == pytest.approx(np.where(opinion > 0.5, 1, opinion).mean(), abs=0.005)


def test_the_embedding_finds_the_leading_directions_and_extends_to_any_user():
    ratings = Ratings.of(generate(300, 200, 8000).log)
    embedding = Embedding.of(ratings)
    had = np.zeros((len(ratings.by_user), len(ratings.by_item)))
    had[ratings.user, ratings.item] = 1
    values = np.linalg.svd(had / np.outer(had.sum(axis=1), had.sum(axis=0)) ** 0.3, compute_uv=False)
    np.testing.assert_allclose(np.linalg.norm(embedding.users, axis=0)[:5], values[:5], rtol=0.03)
    np.testing.assert_allclose(
        embedded(embedding.projection, ratings.by_user.start, ratings.by_user.other),
        embedding.users,
        atol=1e-4,
    )


def test_fresh_ratings_make_one_gaussian_update_of_a_vector_and_a_mood():
    rng, size = np.random.default_rng(0), 5
    start, item, time = np.array([0, 0, 9]), rng.integers(0, 20, 9), np.sort(rng.integers(0, 50, 9))
    fresh, (value, item_drift), trust = np.arange(9) > 5, rng.normal(size=(2, 9)), rng.uniform(0.5, 2, 9)
    items, before, root = rng.normal(size=(20, size)), rng.normal(size=(2, size)), rng.normal(size=(size, 4))
    moods, vectors = (np.array([3.0, 40]), np.array([0.2, 0.1])), before.copy()
    events = start, item, time, fresh, value, trust
    mood, residual = update_vectors(*events, items, item_drift, root @ root.T, *moods, vectors)

    shared = (np.exp(-abs(time[:, None] - time[fresh])[..., None] / moods[0]) @ moods[1]).mean(axis=1)
    prior, design = np.pad(root @ root.T, (0, 1)), np.column_stack([items[item], fresh])
    prior[-1, -1] = shared[fresh].mean()
    design[:, 1] += item_drift
    error, weighted = value - design[:, :-1] @ before[1], prior @ design.T * trust
    change = np.linalg.solve(np.eye(size + 1) + weighted @ design, weighted @ (error * fresh))
    np.testing.assert_allclose(vectors, [before[0], before[1] + change[:-1]])
    np.testing.assert_allclose(mood, [0, change[-1] / prior[-1, -1]])
    np.testing.assert_allclose(residual, error - design @ change, rtol=1e-5)
    np.testing.assert_allclose(mood_covariances(start, time, fresh, *moods, np.ones(9, int), time), shared)


def test_trends_are_binned_by_doublings_of_age_and_by_date():
    rng = np.random.default_rng(0)
    time, item = (SECOND * np.exp(rng.uniform(0, 21, 300))).astype(np.int64), rng.integers(0, 2, 300)
    curves = Curves(rng.normal(size=(3, 24)), np.sort(time[:23]), None, np.array([0, 500 * SECOND]))
    ages = time - 9 * SECOND, time - curves.item_first[item]
    bins = [np.frexp(age.clip(0) / (30 * SECOND))[1].clip(0, 23) for age in ages]
    bins.append(np.searchsorted(curves.dates, time))
    plain = sum(curve[at] for curve, at in zip(curves.curves, bins, strict=True))
    np.testing.assert_allclose(curves.at(np.full(300, 9 * SECOND), item, time), plain)


@pytest.mark.parametrize("count", [1, 9])
def test_inner_products_are_those_of_the_chosen_rows(count):
    rng = np.random.default_rng(0)
    vectors, table = (rng.standard_normal((rows, 21), dtype=np.float32) for rows in (count, 50))
    for rows in (slice(None), np.array([7, 7, 49, -1], dtype=np.int32)):
        np.testing.assert_allclose(inner_products(vectors, table, rows), vectors @ table[rows].T, atol=1e-5)
    with pytest.raises(IndexError):
        inner_products(vectors, table, np.array([50]))

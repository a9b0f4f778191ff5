"""TemporalMF on logs without ratings."""

from dataclasses import replace

import numpy as np
import pytest

from pipeline.data.generator import generate
from pipeline.data.log import DAY, UNKNOWN
from pipeline.models.histories import Histories
from pipeline.models.learned import from_arrays
from pipeline.models.temporalmf import als
from pipeline.models.temporalmf.model import TemporalMFModel
from pipeline.models.temporalmf.networks import Networks

PLANTED = generate(users=400, items=160, events=12_000, seed=1, topics=4)
LOG = replace(PLANTED.log, rating=None)


@pytest.fixture(scope="module")
def model():
    return TemporalMFModel(als={"factors": 8}).fitted(LOG)


def newcomer(items, days, weights=1.0):
    count = len(items)
    columns = np.array(items, np.int32), np.array(days) * DAY, np.full(count, np.nan)
    weight = np.ones(count, np.float32) * np.array(weights, np.float32)
    return Histories(np.array([UNKNOWN]), np.array([0, count]), *columns, weight, np.ones(count, bool))


def scores(model, histories):
    return model.score(model.fold_in(histories), slice(None))


def test_it_is_plain_alternating_least_squares_under_the_networks_prior(monkeypatch):
    monkeypatch.setattr(als, "_STEPS", 12)
    log = generate(60, 40, 700).log
    log = replace(log, rating=None, weight=np.random.default_rng(0).uniform(0.5, 3, len(log)).astype("f4"))
    changes = {"factors": 5, "sweeps": 3, "confidence": 4, "regularisation": 6, "half_life_events": 1e6}
    model = TemporalMFModel(als=changes).fitted(log)
    networks = from_arrays(Networks, model.prepare(log, 0, 1))
    confidence = np.zeros((len(log.users), len(log.items)))
    np.add.at(confidence, (log.user, log.item), 4 * log.weight)

    def solved(confidence, others, means):
        matrices = np.einsum("ri,ik,il->rkl", 1 + confidence, others, others) + 6 * np.eye(5)
        return np.linalg.solve(matrices, (confidence @ others + 6 * 0.5 * means)[..., None])[..., 0]

    users = np.zeros((len(log.users), 5))
    items = 0.1 * np.random.default_rng(0).standard_normal((len(log.items), 5), dtype=np.float32)
    for _ in range(3):
        users = solved(confidence, items, networks.user @ users)
        items = solved(confidence.T, users, networks.item @ items)
    folded = solved((als._OLD + als._RECENT) * confidence, items, networks.user @ users)
    assert networks.user.nnz and networks.item.nnz
    np.testing.assert_allclose(scores(model, model.histories), folded @ items.T, atol=5e-3)


def test_it_finds_the_planted_topics(model):
    likeness = model.likeness(np.arange(len(LOG.items)))
    np.fill_diagonal(likeness, -1)
    assert (PLANTED.item_topic[likeness.argmax(axis=1)] == PLANTED.item_topic).mean() > 0.9
    assert model.curves["event_error"][-1] < model.curves["event_error"][0]


def test_later_and_weightier_events_count_more_and_tied_ones_alike(model):
    one, other = (np.flatnonzero(PLANTED.item_topic == topic)[:4] for topic in (0, 1))

    def lean(days, weights=1.0, items=(*one, *other)):
        found = scores(model, newcomer(items, days, weights))[0]
        return found[PLANTED.item_topic == 1].mean() - found[PLANTED.item_topic == 0].mean()

    even = lean([0] * 8)
    assert even == pytest.approx(lean([0] * 8, items=[*other, *one]), abs=1e-5)
    assert lean(range(8), items=[*other, *one]) + 0.02 < even < lean(range(8)) - 0.02
    assert lean([0] * 8, [1] * 4 + [5] * 4) > even + 0.02


def test_the_shares_in_an_explanation_add_up_to_the_score(model):
    history, items = model.histories.take(np.array([5])), np.arange(20)
    shares = model.learned.events.contributions(history, model.settings.als, items)
    np.testing.assert_allclose(shares.sum(axis=0), scores(model, history)[0, items], atol=1e-3)

"""The features from counted and live links, against plain references."""

from functools import cache

import numpy as np
import pytest

from pipeline.ranking.features import links
from pipeline.ranking.statistics.bounds import Bounds, Sources
from pipeline.ranking.statistics.networks import Cooccurrence, Transitions
from tests.ranking.features.checks import assert_matches, for_each_feature
from tests.ranking.features.plain import followed_links, interactions_with_earlier_items, live_links
from tests.ranking.features.shop import shop


@cache
def log_lifts(shop):
    """Return sources × targets: the log of a pair's decayed count over what chance would give."""
    pairs = np.zeros((shop.items, shop.items))
    for item, age, earlier, later in interactions_with_earlier_items(16):
        np.add.at(pairs[:, item], earlier, 2 ** (-age / 8000) / np.sqrt(1 + later))
    return np.log((pairs + 1) / (np.outer(pairs.sum(axis=1), pairs.sum(axis=0)) / pairs.sum() + 1))


def reference(user, is_next):
    together, following = followed_links(Cooccurrence, user, 96), followed_links(Transitions, user, 32)
    near, soon_after, right_after = np.array(live_links(user)) * is_next
    sums = {
        "together.lasting": user.lasting @ together,
        "together.last": user.last @ together,
        "together.liked": user.liked @ together,
        "together.live": near,
        "following.recent": user.recent @ following,
        "following.last": user.last @ following,
        "following.soon_after": soon_after,
        "following.right_after": right_after,
    }
    logs, shared = {name: np.log1p(100 * own) for name, own in sums.items()}, user.shared_candidates(is_next)

    later = user.weighted_times.rank(method="min", ascending=False) - 1
    lifts, later = log_lifts(user.shop)[later.index[later < 16]] * is_next, later[later < 16].to_numpy()
    return {
        **logs,
        **{f"{name}_share": own / (own[shared].max() + 0.01) for name, own in logs.items()},
        "following.lift_last": lifts[later == 0].mean(axis=0),
        "following.lift": np.average(lifts, axis=0, weights=1 / np.sqrt(1 + later)),
    }


@for_each_feature(links)
def test_the_value_is_the_plain_one(feature):
    assert_matches(reference, feature)


def dense(matches):
    """Return queries × items × kinds of score."""
    sums = np.zeros((len(matches.start) - 1, shop().items, matches.scores.shape[1]))
    row = np.arange(len(sums)).repeat(np.diff(matches.start))
    sums[row, matches.item[: len(row)]] = matches.scores[: len(row)]
    return sums


@pytest.mark.parametrize(
    ("network", "weighting", "most"), [(Cooccurrence, "lasting", 5), (Transitions, "recent", 2)]
)
def test_each_network_keeps_to_its_stored_bound(network, weighting, most, monkeypatch):
    monkeypatch.setattr(shop().context.get(Bounds), "learned", Sources(cooccurrence=5, transitions=2))
    sums = dense(shop().context.get(network).matches(shop().queries()))
    for user in shop().users:
        plain = getattr(user, weighting) @ followed_links(network, user, most)
        np.testing.assert_allclose(sums[user.code, :, 0], plain, rtol=1e-4, atol=1e-7)


def test_the_best_matches_are_those_of_the_highest_levels_that_fit_each_quota():
    queries, quotas = shop().queries(exclude_seen=True), np.array([7, 3, 4])
    matches = shop().context.get(Cooccurrence).matches(queries)
    scores, offers = dense(matches), matches.best(queries, quotas)
    scores[queries.barred.row, queries.barred.item] = 0
    fraction, exponent = np.frexp(scores)
    levels = np.where(scores > 2**-16, 16 * exponent + np.floor(32 * fraction), -np.inf)
    for own, offered in zip(levels, offers, strict=True):
        as_high = (own[None] >= own[:, None]).sum(axis=1)
        assert set(offered[offered >= 0]) == set(np.flatnonzero((as_high <= quotas).any(axis=1)))
    assert (offers >= 0).any()

"""The features from counted and live links, against plain references."""

from functools import cache

import numpy as np

from pipeline.ranking.features import links
from pipeline.ranking.statistics.networks import Cooccurrence, Transitions
from tests.ranking.features.checks import assert_matches, for_each_feature
from tests.ranking.features.plain import counted_links, interactions_with_earlier_items, live_links


@cache
def log_lifts(shop):
    """Return sources × targets: the log of a pair's decayed count over what chance would give."""
    pairs = np.zeros((shop.items, shop.items))
    for item, age, earlier, later in interactions_with_earlier_items(16):
        np.add.at(pairs[:, item], earlier, 2 ** (-age / 8000) / np.sqrt(1 + later))
    return np.log((pairs + 1) / (np.outer(pairs.sum(axis=1), pairs.sum(axis=0)) / pairs.sum() + 1))


def reference(user, is_next):
    together, following = counted_links(Cooccurrence), counted_links(Transitions)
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

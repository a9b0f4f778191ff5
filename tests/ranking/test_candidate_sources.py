"""Each built-in candidate source, against a plain reference."""

import numpy as np
import pytest

from pipeline.config.ranker import RankerSettings
from pipeline.data.log import UNKNOWN
from pipeline.ranking.components import Components
from pipeline.ranking.statistics.networks import Cooccurrence, Transitions
from tests.ranking.features.plain import decayed_count, followed_links, half_lives, live_links, word_vectors
from tests.ranking.features.shop import FEEDBACK, shop

# A reference returns pairs of each item's score and a quota. The source offers the best by each score.


def own(user, is_next):
    visits = user.liked_rows.drop_duplicates(["item", "session"])
    return [(shop().by_item((0.85 ** visits["session"]).groupby(visits["item"]).sum()), 96)]


def saved(user, is_next):
    rows = user.rows[user.rows["event"].isin(["cart", "favourite"])]
    recency = 1 / rows["time"].rank(method="min", ascending=False)
    return [(shop().by_item(recency.groupby(rows["item"]).max()), 48)]


def cooccurring(user, is_next):
    links = followed_links(Cooccurrence, user, 96)
    return [(user.lasting @ links, 48), (user.last @ links, 24), (user.liked @ links, 24)]


def following(user, is_next):
    return [(weights @ followed_links(Transitions, user, 32), 32) for weights in (user.recent, user.last)]


def live_linked(user, is_next):
    return [(scores * is_next, 24) for scores in live_links(user)]


def described_alike(user, is_next):
    vectors, fitted = word_vectors(), shop().state.fitted.table[5]  # Holders are chosen at the fit.
    by_popularity = np.argsort(-fitted, kind="stable")[: np.isfinite(fitted).sum()]
    holders = np.zeros_like(vectors)
    holders[by_popularity] = vectors[by_popularity] * ((vectors[by_popularity] > 0).cumsum(axis=0) <= 32)
    return [(holders @ (np.where(user.last >= 0.04, user.last, 0) @ vectors), 20)]


def trending(user, is_next):
    return list(zip(map(decayed_count, half_lives()), [16, 32, 40, 40, 48, 64, 48, 16], strict=True))


def popular(user, is_next):
    return [(decayed_count(half_lives()[-1]), 160)]


def model(user, is_next):
    scorer, scores = shop().scorer, np.zeros(shop().items)
    users = scorer.fold_in(shop().state.timelines(np.int32([user.code]))).users
    found = scorer.model.retrieve(users, slice(None))[0].astype(float)
    scores[shop().state.items.lookup(scorer.model.log.items.ids)] = found - found.min() + 1
    return [(scores, 48)]


# With how far a score may be from the quota's last, and its item still be in or out. Matches are not sorted,
# but put into steps of up to a sixteenth.
REFERENCES = {
    **{f.__name__: (f, 1.07) for f in (own, saved, cooccurring, following, live_linked, described_alike)},
    **{f.__name__: (f, 1.00001) for f in (trending, popular, model)},
}


@pytest.mark.parametrize("exclude_seen", [False, True])
@pytest.mark.parametrize(
    "source", Components.chosen(RankerSettings(), FEEDBACK).sources, ids=lambda s: s.name
)
def test_a_source_offers_the_best_by_its_plain_scores(source, exclude_seen):
    (reference, slack), required = REFERENCES[source.name], 0
    offers = shop().context.get(source).retrieve(shop().queries(exclude_seen))
    for (user, is_next), offered in zip(shop().cases, offers, strict=True):
        seen = user.rows["item"][user.rows["event"].isin(["purchase", "refund"]) & exclude_seen]
        must, may = set(), set()
        for scores, quota in reference(user, is_next):
            scores = np.where(np.isin(np.arange(shop().items), seen), 0, scores)
            last_in, first_out = np.sort(scores)[::-1][quota - 1 : quota + 1]
            must |= set(np.flatnonzero(scores > max(first_out, 2**-16) * slack))
            may |= set(np.flatnonzero(scores > last_in / slack))
        assert must <= set(offered[offered != UNKNOWN]) <= may
        required += len(must)
    assert required > 100

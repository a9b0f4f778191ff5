"""The statistics that components share, each against plain sums or a planted structure."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from pipeline.data.generator import generate
from pipeline.data.log import DAY, EventLog
from pipeline.ranking.context import Context
from pipeline.ranking.features.rating_factors import RatingFactors
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.queries import Queries
from pipeline.ranking.state.admission import Admission
from pipeline.ranking.statistics.embeddings import SvdEmbeddings
from pipeline.ranking.statistics.live_links import LiveLinks
from pipeline.ranking.statistics.pair_lift import PairLift
from pipeline.ranking.statistics.user_embeddings import UserEmbeddings

HALF_LIFE = 140  # so short that an era ends


def admit_all(patch):
    patch.setattr(Admission, "weights", lambda self, user, events, precedents: events.weight)


def with_half_life(context, kind, half_life):
    sums = context.get(kind)
    sums.decay = sums.decay._replace(half_life=half_life)
    return sums


def live_links_of(context, user):
    """Return the three kinds of score × items."""
    state = context.state
    queries = Queries.at_present(state, state.timelines(state.users.lookup([user])), True)
    out, items = np.zeros((3, 1, len(state.items)), np.float32), np.arange(len(state.items), dtype=np.int32)
    context.get(LiveLinks).matches(queries).look_up(queries, items[None], out)
    return out[:, 0]


def test_live_links_are_the_plain_sums():
    events = [("a", "s", 1), ("a", "x", 2), ("a", "y", 3), ("b", "y", 4), ("b", "s", 5), ("b", "x", 6)]
    user, item, day = zip(*events, ("b", "z", 6), ("me", "s", 7), strict=True)
    context = Context.of(EventLog.from_columns(user, item, np.array(day) * DAY), Feedback())
    near, soon_after, right_after = live_links_of(context, "me")[:, context.state.items.lookup(list("xyz"))]
    b, a = np.array([8 / 9, 8 / 10]) / (2 + 1 + 8 / 9 + 8 / 10)
    np.testing.assert_allclose(soon_after, [a + b / 4, a / 4, b / 4], rtol=1e-6)
    np.testing.assert_allclose(near, [a / 2 + b / 3, a / 3 + b / 2, b / 3], rtol=1e-6)
    b, a = np.array([32 / 33, 32 / 34]) / (2 + 32 / 33 + 32 / 34)
    np.testing.assert_allclose(right_after, [a + b / 2, 0, b / 2], rtol=1e-6)


def test_the_last_users_of_an_item_are_found_before_and_after_the_fit(monkeypatch):
    admit_all(monkeypatch)
    user, item = np.divmod(np.random.default_rng(0).permutation(900), 30)
    log = EventLog.from_columns(user, item, np.arange(900) * DAY)
    context = Context.of(log.take(slice(600)), Feedback())
    context.add(*context.state.encode(log.take(slice(600, None))))

    frame = log.to_frame().assign(after=lambda rows: rows.groupby("user")["item"].shift(-1))
    last_item = frame["item"][frame["user"] == "0"].iloc[-1]
    looks = frame[frame["item"] == last_item][::-1].assign(weight=32 / np.arange(32, 62))
    sums = looks[looks["user"] != "0"].groupby("after")["weight"].sum()
    found = live_links_of(context, "0")[2, context.state.items.lookup(sums.index)]
    np.testing.assert_allclose(found, sums / (2 + sums.sum()), rtol=1e-5)


@cache
def posted():
    """Return a context that took half of its events late and in batches, and every interaction's past."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, [32, 150, 60], (3500, 3)), columns=["user", "item", "time"])
    frame = frame.drop_duplicates(["user", "item"]).astype({"user": str})
    fitted, later = frame.query("time < 30 and item < 140"), frame.query("time >= 30")
    logs = [EventLog.from_columns(*fitted.to_numpy().T)]
    context = Context.of(logs[0], Feedback())
    for kind in (UserEmbeddings, PairLift):
        with_half_life(context, kind, HALF_LIFE)
    with pytest.MonkeyPatch.context() as patch:
        admit_all(patch)
        for rows in np.array_split(later.index, 9):
            batch = EventLog.from_columns(*later.loc[rows].to_numpy().T)
            logs.append(batch.take(rng.permutation(len(batch))))
            context.add(*context.state.encode(logs[-1]))
    user, time = (
        np.concatenate([log.users.ids[log.user] for log in logs]),
        np.concatenate([log.time for log in logs]),
    )
    item = context.state.items.lookup(np.concatenate([log.items.ids[log.item] for log in logs]))
    interactions, tied = [], 0
    for at in range(len(user)):
        earlier = np.flatnonzero((user[:at] == user[at]) & (time[:at] < time[at]))
        tied = tied if time[at] == time[tied] else at
        after_each = (time[earlier] > time[earlier, None]).sum(axis=1)
        interactions.append((item[at], 2 ** ((tied - len(user)) / HALF_LIFE), item[earlier], after_each))
    return context, interactions


def scores_after(sums, items):
    """Return both scores of every item, for a stranger who had these `items` in turn."""
    state = sums.state
    own = EventLog.from_columns(["me"] * len(items), state.items.ids[items], np.arange(len(items)))
    queries, out = (
        Queries.at_present(state, state.timelines_of(own), True),
        np.zeros((2, 1, len(state.items)), "f4"),
    )
    sums.score(queries, np.arange(len(state.items), dtype=np.int32)[None], out)
    return out[:, 0]


def test_an_items_users_are_the_plain_sum_of_their_embeddings():
    context, interactions = posted()
    fitted = context.get(SvdEmbeddings).learned.vectors
    (vectors, sums), users = np.zeros((2, 150, fitted.shape[1])), np.zeros(150)
    vectors[:140] = fitted
    for item, weight, earlier, later in interactions:
        if (embedding := (later < 32) / (later + 3) @ vectors[earlier]).any():
            sums[item] += weight * embedding / np.linalg.norm(embedding)
            users[item] += weight
    centred = sums - np.outer(users, sums.sum(axis=0) / users.sum())
    for item, vector in ((0, vectors[0]), (149, centred[149])):
        expected = centred @ vector / np.linalg.norm(vector) / (users + 5)
        np.testing.assert_allclose(scores_after(context.get(UserEmbeddings), [item])[0], expected, atol=1e-5)


def test_users_embeddings_fade_to_nothing_when_only_strangers_come(monkeypatch):
    admit_all(monkeypatch)
    log = generate(users=60, items=50, events=900).log
    context = Context.of(log, Feedback())
    sums = with_half_life(context, UserEmbeddings, 1)
    assert scores_after(sums, [5]).any()
    for batch in range(12):
        users = [f"stranger {batch} {at}" for at in range(16)]
        events = EventLog.from_columns(users, [log.items.ids[1]] * 16, [log.time[-1] + batch] * 16)
        context.add(*context.state.encode(events))
        found = scores_after(sums, [5])
        assert np.isfinite(found).all()
    assert not found.any()


def test_a_pairs_lift_is_its_plain_count_over_what_chance_gives():
    (context, interactions), sums = posted(), np.zeros((150, 150))
    for item, weight, earlier, later in interactions:
        sums[earlier, item] += weight * (later < 16) / np.sqrt(1 + later)
    lift = np.log((sums + 1) / (np.outer(sums.sum(axis=1), sums.sum(axis=0)) / sums.sum() + 1))
    expected = [lift[149], np.average(lift[[149, 5]], axis=0, weights=[1, 0.5**0.5])]
    np.testing.assert_allclose(scores_after(context.get(PairLift), [5, 149]), expected, atol=1e-5)


def test_svd_embeddings_and_rating_factors_each_find_their_own_families_of_items():
    rng = np.random.default_rng(0)
    chance = np.where(np.arange(2000)[:, None] % 2 == np.arange(16) % 2, 0.9, 0.1)
    user, item = np.nonzero(rng.random((2000, 16)) < chance)
    rating = rng.normal(size=2000)[user] * np.where(item < 8, 1, -1)
    context = Context.of(
        EventLog.from_columns(user, [f"{each:02}" for each in item], user, rating), Feedback()
    )
    embeddings, factors = (
        context.get(SvdEmbeddings).learned.vectors,
        context.get(RatingFactors).learned.directions,
    )
    by_users, by_ratings = embeddings @ embeddings[0], factors @ factors[0]
    assert by_users[::2].min() > 0.9 > 0.1 > by_users[1::2].max()
    assert by_ratings[2:8:2].min() > 0.9 > -0.9 > by_ratings[8::2].max()

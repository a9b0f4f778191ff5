from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.sparse import csr_array

from pipeline import DLDA
from pipeline.config.ranker import SIGNAL_GROUPS, RankerSettings
from pipeline.data.generator import generate
from pipeline.data.log import DAY, EventLog
from pipeline.models.baselines.popularity import RecentPopularity
from pipeline.models.directions import item_directions
from pipeline.models.histories import Histories
from pipeline.models.logarithm import log_in_place
from pipeline.models.ranker.crowds import crowd_vectors
from pipeline.models.ranker.learning import Lessons, gradient
from pipeline.models.ranker.links import find_links
from pipeline.models.ranker.scorer import Weights
from pipeline.models.ranker.signals import SIGNALS
from pipeline.models.windows import window

WHOLE = generate(users=900, items=400, events=24_000, seed=2).log
HELD_OUT = window(WHOLE, 0.9, 1, exclude_seen=True, most_users=999, newcomers=False)
LOG = HELD_OUT.past
QUICK = {"topics": 8, "sweeps": 30, "chains": 1, "ranker.windows": 3}


@cache
def fitted():
    return DLDA(**QUICK).fit(LOG)


def ndcg(model, held_out):
    lists = model.recommend(held_out.past.users.ids[held_out.histories.user])
    return held_out.ndcg(held_out.past.items.lookup(lists["item"]).reshape(-1, 10)).mean()


def test_the_ranker_beats_recent_popularity():
    assert ndcg(fitted(), HELD_OUT) > 1.1 * ndcg(RecentPopularity().fit(LOG), HELD_OUT)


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


def test_company_and_agreement_each_find_their_own_families_of_items():
    rng = np.random.default_rng(0)
    user, item = np.nonzero(
        rng.random((2000, 16)) < np.where(np.arange(2000)[:, None] % 2 == np.arange(16) % 2, 0.9, 0.1)
    )
    rating = rng.normal(size=2000)[user] * np.where(item < 8, 1, -1)
    log = EventLog.from_columns(user, [f"{each:02}" for each in item], user, rating)
    vectors = crowd_vectors(Histories.of(log), 16, RankerSettings(), threads=2)
    company, agreement = (vectors[name] @ vectors[name][0] for name in ("company", "agreement"))
    assert company[::2].min() > 0.9 > 0.1 > company[1::2].max()
    assert agreement[2:8:2].min() > 0.9 > -0.9 > agreement[8::2].max()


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


@pytest.mark.parametrize("group", SIGNAL_GROUPS)
def test_a_group_that_is_off_has_no_weight(group):
    model = DLDA(**QUICK | {f"ranker.{group}": False, "ranker.windows": 1})
    model.fit(LOG.take(slice(4000)), exclude_seen=False)
    weight = abs(model.arrays["ranker.linear"]) + abs(model.arrays["ranker.hidden"]).sum(axis=1)
    assert {SIGNALS[name] for name, size in zip(SIGNALS, weight, strict=True) if not size} == {group}


@pytest.mark.parametrize("changes", [{}, {"ranker.hidden_units": 0}, {"ranker.windows": 0}])
def test_the_kernel_scores_as_the_plain_formula(changes):
    log = generate(users=100, items=2500, events=5000).log
    model = DLDA(**QUICK | changes).fit(log, exclude_seen=False)
    histories = model.histories.take(np.arange(5))
    row, item = np.indices((5, len(log.items))).reshape(2, -1)
    expected = model._scorer.weights.apply(model._evidence(histories).table(row, item))
    np.testing.assert_allclose(model._scores(histories).ravel(), expected, atol=1e-4)


def test_the_logarithm_is_numpys_wherever_a_value_stands():
    rng = np.random.default_rng(0)
    values = np.r_[1, np.exp(rng.uniform(-80, 80, 1000)), rng.uniform(0.5, 2, 1000)].astype(np.float32)
    found = log_in_place(values.reshape(3, -1).copy()).ravel()
    np.testing.assert_allclose(found, np.log(values.astype(np.float64)), rtol=5e-7)
    assert found.tolist() == [log_in_place(np.array([value]))[0] for value in values]


def test_the_gradient_is_the_slope_of_the_loss():
    rng = np.random.default_rng(0)
    weights = Weights(*(rng.normal(0, 0.5, shape) for shape in (4, (4, 3), 3, 3)))
    batch = Lessons(rng.normal(size=(5, 7, 4)), rng.normal(size=(5, 7)), rng.random((5, 7)))
    loss, slopes = gradient(weights, batch)
    for part, slope in zip(weights, slopes, strict=True):
        for at in np.ndindex(part.shape):
            part[at] += 1e-7
            assert (gradient(weights, batch)[0] - loss) / 1e-7 == pytest.approx(slope[at], abs=1e-4)
            part[at] -= 1e-7


@pytest.mark.parametrize("directed", [False, True])
def test_links_are_the_plain_sums_whatever_ties(directed):
    rng = np.random.default_rng(0)
    log = EventLog.from_columns(*rng.integers(0, [[8], [30], [12]], (3, 300)))
    events, items = Histories.of(log), len(log.items)
    weight, closeness = rng.random(len(log)), 1 / np.arange(1, 11)
    sums = np.zeros((items, items))
    for one, other in zip(*np.nonzero(events.row[:, None] == events.row), strict=True):
        times, ends = events.time[events.events(events.row[one])], events.time[[one, other]]
        span = ((ends.min() <= times) & (times <= ends.max())).sum()
        if (
            span < len(closeness)
            and events.item[one] != events.item[other]
            and (ends[0] < ends[1] or not directed)
        ):
            sums[events.item[one], events.item[other]] += closeness[span] * weight[other]
    totals = np.bincount(events.item, weight)
    totals += np.median(totals)
    links, found = find_links(events, items, weight, closeness, directed, threads=2), np.zeros_like(sums)
    found[np.repeat(np.arange(items), np.diff(links.start)), links.target] = links.weight
    np.testing.assert_allclose(found, sums / totals[:, None] ** 0.6 / totals**0.4, rtol=1e-4)


def test_ids_do_not_order_events_that_tie():
    coarse = LOG.time // (30 * DAY) * 30 * DAY
    scores = []
    for flip in (1, -1):
        items = LOG.items.ids[::flip]
        log = EventLog.from_columns(LOG.users.ids[LOG.user], items[LOG.item], coarse, LOG.rating)
        model = DLDA(**QUICK | {"ranker": {"windows": 0, "taste": False, "kinship": False}}).fit(log)
        evidence = model._evidence(model.histories)
        scores.append([model._scores(model.histories)[:, ::flip], evidence.items[::flip], evidence.users])
    for one, other in zip(*scores, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-3)


@pytest.mark.parametrize("years", [-50, 70])
def test_a_stray_timestamp_leaves_the_lists_much_the_same(years):
    time = LOG.time.copy()
    time[len(LOG) // 2] += years * 365 * DAY
    lists = fitted().recommend(LOG.users.ids)
    stray = DLDA(**QUICK).fit(replace(LOG, time=time).ordered()).recommend(LOG.users.ids)
    assert len(lists.merge(stray, on=["user", "item"])) > 0.85 * len(lists)

"""The state and its replay: what a query's features may depend on, and the counts against plain
references.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pipeline.data.generator import generate
from pipeline.data.log import DAY, SECOND, UNKNOWN, EventLog
from pipeline.kernels.logarithm import log_in_place
from pipeline.models.histories import Histories
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.queries import Queries
from pipeline.ranking.replay import replay
from pipeline.ranking.state import counts
from pipeline.ranking.state.admission import Admission
from pipeline.ranking.state.state import State
from pipeline.ranking.statistics.links import find_links
from tests.ranking.tables import context_and_scorer, features_of

LOG = generate(users=200, items=140, events=5000, seed=4).log
# To the week, so that many events tie.
FRAME = LOG.to_frame().assign(timestamp=LOG.time // (7 * DAY) * 7 * DAY)
CUT, MOMENTS = FRAME["timestamp"].iloc[3500], FRAME["timestamp"].iloc[[3800, 4200, 4600]].tolist()
ASKED = sorted(set(FRAME["user"][:3500]))[::4]


def log_of(frame):
    return EventLog.from_columns(frame["user"], frame["item"], frame["timestamp"], frame.get("rating"))


def fitted(frame):
    return context_and_scorer(log_of(frame[frame["timestamp"] <= CUT]), Feedback(exclude_seen=False))


def training_features(frame, asked=ASKED):
    context, scorer = fitted(frame)
    users, now = np.tile(np.array(asked, object), len(MOMENTS)), np.repeat(MOMENTS, len(asked))
    blocks = replay(context.state, log_of(frame[frame["timestamp"] > CUT]), users, now, now > 0, now < 0)
    return pd.concat([features_of(context, scorer, queries) for _, queries in blocks]).sort_index()


def test_changing_later_events_changes_no_earlier_feature():
    later, rng = FRAME["timestamp"] >= MOMENTS[1], np.random.default_rng(0)
    changed = FRAME[later].assign(
        item=rng.choice([*LOG.items.ids[:9], "unheard of"], later.sum()), rating=1.0
    )
    changed = pd.concat([FRAME[~later], changed[::2], changed.assign(user="stranger")])
    one, other = training_features(FRAME), training_features(changed)
    pd.testing.assert_frame_equal(one.loc[: MOMENTS[1]], other.loc[: MOMENTS[1]], check_exact=True)
    assert not one.loc[MOMENTS[2]].equals(other.loc[MOMENTS[2]])


def test_row_order_and_the_order_of_ties_change_nothing(monkeypatch):
    # Which live events fit a source's quota goes by their order, so here all do.
    monkeypatch.setattr(Admission, "weights", lambda self, user, events, precedents: events.weight)
    monkeypatch.setattr("pipeline.ranking.statistics.running_sums._BEFORE_THE_FIT", 2000)
    one = training_features(FRAME)
    pd.testing.assert_frame_equal(
        one, training_features(FRAME.sample(frac=1, random_state=0)), check_exact=True
    )
    # Ties are stored in order of id, so reversing the ids reverses every tie.
    users, items = (dict(zip(ids.ids, ids.ids[::-1], strict=True)) for ids in (LOG.users, LOG.items))
    renamed = FRAME.assign(user=FRAME["user"].map(users), item=FRAME["item"].map(items))
    other = training_features(renamed, [users[user] for user in ASKED])
    other = other.rename(index=users, level=1).rename(index=items, level=2).sort_index()
    # The model and the singular directions start from random numbers, which go by id.
    counted = [name for name in one if not name.startswith(("company", "agreement", "taste", "kinship"))]
    pd.testing.assert_frame_equal(one[counted], other[counted], atol=1e-4, rtol=1e-4)


def test_a_live_state_gives_the_features_that_training_had():
    context, scorer = fitted(FRAME)
    state, since = (
        context.state,
        log_of(FRAME[FRAME["timestamp"].between(CUT, MOMENTS[1], inclusive="neither")]),
    )
    for rows in np.array_split(np.arange(len(since)), 7):
        context.add(*state.encode(since.take(rows)))
    queries = Queries.at_present(state, state.timelines(state.users.lookup(ASKED)), True, MOMENTS[1])
    live = features_of(context, scorer, queries).sort_index()
    pd.testing.assert_frame_equal(live, training_features(FRAME).loc[MOMENTS[1] : MOMENTS[1]], atol=1e-5)


def test_candidates_are_a_few_hundred_however_large_the_catalogue():
    log = generate(users=400, items=6000, events=20_000).log
    context, scorer = context_and_scorer(log, Feedback())
    queries = Queries.at_present(context.state, context.state.timelines(np.arange(50, dtype=np.int32)), True)
    assert len(log.items) > 2000
    assert features_of(context, scorer, queries).groupby("user").size().between(160, 450).all()


def test_a_count_is_its_users_each_decayed_since_they_last_came_back():
    rng = np.random.default_rng(0)
    user, item, day = rng.integers(0, [[40], [90], [60]], (3, 3000))
    log = EventLog.from_columns(user, item, day * 2 * DAY)
    found = State(log, Feedback()).counts
    last = log.latest()
    age = len(log) - np.searchsorted(log.time, last.time)
    for trend in range(counts.TRENDS):
        half_life = found.half_life[trend]
        values = np.exp2(found.table[trend, :90] - len(log) / half_life)
        np.testing.assert_allclose(values, np.bincount(last.item, np.exp2(-age / half_life)), rtol=1e-5)
        leaders = found.leaders[trend][found.leaders[trend] != UNKNOWN]
        np.testing.assert_allclose(values[leaders], np.sort(values)[::-1][: len(leaders)])
    assert found.table[counts.USERS, :90].tolist() == np.bincount(last.item).tolist()


def test_timelines_are_in_order_however_events_arrive():
    state, rows = State(LOG.take(slice(100)), Feedback()), np.random.default_rng(0).permutation(len(LOG))
    for part in np.array_split(rows, 30):
        state.add(*state.encode(LOG.take(part)))
    found, expected = state.timelines(state.users.lookup(LOG.users.ids)), Histories.of(LOG)
    assert (found.start.tolist(), found.time.tolist()) == (expected.start.tolist(), expected.time.tolist())
    assert sorted(zip(found.row, state.items.ids[found.item], found.rating, strict=True)) == sorted(
        zip(expected.row, LOG.items.ids[expected.item], expected.rating, strict=True)
    )
    assert found.fresh.sum() == len(LOG) - 100


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("catalogue", [30, 150])
def test_links_are_the_plain_sums_whatever_ties(directed, catalogue):
    rng = np.random.default_rng(0)
    log = EventLog.from_columns(*rng.integers(0, [[8], [catalogue], [12]], (3, 300)))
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


def test_an_event_from_long_ago_counts_and_ages_nothing():
    each, minute = np.arange(4000), 60 * SECOND
    log = EventLog.from_columns(each % 500, each // 500 * 10 + each % 7, (each + 9000) * minute)
    state, late = State(log, Feedback()), np.array([9600, 12_950, 12_990]) * minute
    state.add(*state.encode(EventLog.from_columns(["1", "2", "3"], ["0"] * 3, late)))
    assert (state.counts.event_index[0], state.interactions.size[0]) == (len(log) + 1, len(log) + 2)
    assert state.counts.table[counts.USERS, 0] == np.count_nonzero(log.item == 0) + 3


def test_a_stray_time_does_not_move_now():
    state = State(LOG, Feedback())
    for days in (0.5, 3000):
        state.add(*state.encode(replace(LOG.take(slice(1)), time=LOG.time[-1:] + int(days * DAY))))
        assert state.now == LOG.time[-1] + DAY // 2


def test_the_logarithm_is_numpys_wherever_a_value_stands():
    rng = np.random.default_rng(0)
    values = np.r_[1, np.exp(rng.uniform(-80, 80, 1000)), rng.uniform(0.5, 2, 1000)].astype(np.float32)
    found = log_in_place(values.reshape(3, -1).copy()).ravel()
    np.testing.assert_allclose(found, np.log(values.astype(np.float64)), rtol=5e-7)
    assert found.tolist() == [log_in_place(np.array([value]))[0] for value in values]

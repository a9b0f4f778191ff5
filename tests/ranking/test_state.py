"""The one pass: what a question's features may depend on, and the kernels against plain references."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from pipeline import DLDA
from pipeline.data.generator import generate
from pipeline.data.log import DAY, UNKNOWN, EventLog
from pipeline.kernels.logarithm import log_in_place
from pipeline.models.histories import Histories
from pipeline.ranking import counts, history
from pipeline.ranking.arrivals import Asked
from pipeline.ranking.features import COLUMN, FEATURES, MODEL_AT
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.links import find_links
from pipeline.ranking.live_company import LiveCompany
from pipeline.ranking.live_links import follow_last, follow_users
from pipeline.ranking.live_pairs import LivePairs
from pipeline.ranking.networks import Networks
from pipeline.ranking.opinions import Opinions, liking
from pipeline.ranking.replay import Replay
from pipeline.ranking.scoring import Scorer
from pipeline.ranking.stage import FirstStage
from pipeline.ranking.state import State
from pipeline.ranking.timelines import FOREVER

LOG = generate(users=200, items=140, events=5000, seed=4).log
# To the week, so that many events tie.
FRAME = LOG.to_frame().assign(timestamp=LOG.time // (7 * DAY) * 7 * DAY)
CUT, MOMENTS = FRAME["timestamp"].iloc[3500], FRAME["timestamp"].iloc[[3800, 4200, 4600]].tolist()
ASKED = LOG.users.ids[::5].tolist()
HALF_LIFE = 140  # so short that an era ends


def log_of(frame):
    return EventLog.from_columns(frame["user"], frame["item"], frame["timestamp"], frame.get("rating"))


def first_stage(frame):
    past = log_of(frame[frame["timestamp"] <= CUT])
    model = DLDA(topics=4, sweeps=6, chains=1).model.fitted(past)
    return FirstStage.of(past, Feedback(exclude_seen=False), 1), Scorer(model, past)


def table_of(stage, found, users, moment):
    row, place = np.nonzero(found.is_own)
    index = pd.MultiIndex.from_arrays(
        [moment[row], users[row], stage.state.items.ids[found.item[row, place]]]
    )
    return pd.DataFrame(found.table[row, :, place], index, list(FEATURES))


def training_features(frame, asked=ASKED):
    """By moment, user and item."""
    stage, scorer = first_stage(frame)
    replay = Replay(stage.state, log_of(frame[frame["timestamp"] > CUT]))
    users, moment, tables = np.tile(asked, len(MOMENTS)), np.repeat(MOMENTS, len(asked)), []
    for rows, timelines, pace in replay.blocks(stage.state.users.lookup(users), moment):
        (found,) = stage.candidates(
            [scorer], timelines, moment[rows] > 0, moment[rows], moment[rows], pace=pace
        )
        tables.append(table_of(stage, found, users[rows], moment[rows]))
    return pd.concat(tables).sort_index()


def test_changing_later_events_changes_no_earlier_feature():
    later, rng = FRAME["timestamp"] >= MOMENTS[1], np.random.default_rng(0)
    changed = FRAME[later].assign(
        item=rng.choice([*LOG.items.ids[:9], "unheard of"], later.sum()), rating=1.0
    )
    changed = pd.concat([FRAME[~later], changed[::2], changed.assign(user="stranger")])
    one, other = training_features(FRAME), training_features(changed)
    pd.testing.assert_frame_equal(one.loc[: MOMENTS[1]], other.loc[: MOMENTS[1]], check_exact=True)
    assert not one.loc[MOMENTS[2]].equals(other.loc[MOMENTS[2]])
    assert (one.drop(columns=["words_last", "words"]).nunique() > 1).mean() > 0.9


def test_row_order_and_the_order_of_ties_change_nothing(monkeypatch):
    monkeypatch.setattr("pipeline.ranking.arrivals._BEFORE_THE_FIT", 2000)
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
    counted = [name for name, group in FEATURES.items() if group not in ("company", "agreement")]
    counted = [name for name in counted if COLUMN[name] < MODEL_AT]
    pd.testing.assert_frame_equal(one[counted], other[counted], atol=1e-4, rtol=1e-4)


def test_a_live_state_gives_the_features_that_training_had():
    (stage, scorer), moment = first_stage(FRAME), np.full(len(ASKED), MOMENTS[1])
    since = log_of(FRAME[FRAME["timestamp"].between(CUT, MOMENTS[1], inclusive="neither")])
    for rows in np.array_split(np.arange(len(since)), 7):
        stage.state.add(stage.state.encode(since.take(rows)))
    timelines = stage.state.timelines(stage.state.users.lookup(ASKED))
    (found,) = stage.candidates([scorer], timelines, moment > 0, moment, np.full(len(ASKED), FOREVER))
    live = table_of(stage, found, np.array(ASKED), moment).sort_index()
    pd.testing.assert_frame_equal(live, training_features(FRAME).loc[MOMENTS[1] : MOMENTS[1]], atol=1e-5)


def test_candidates_are_a_few_hundred_however_large_the_catalogue():
    log = generate(users=400, items=6000, events=20_000).log
    scorer = Scorer(DLDA(topics=4, sweeps=3, chains=1).model.fitted(log), log)
    stage, user = FirstStage.of(log, Feedback(), 1), np.arange(50, dtype=np.int32)
    (found,) = stage.candidates([scorer], stage.state.timelines(user), user >= 0, *[np.full(50, FOREVER)] * 2)
    assert len(log.items) > 2000
    assert 160 <= found.is_own.sum(axis=1).min() <= found.table.shape[2] < 450


def test_a_count_is_its_users_each_decayed_since_they_last_came_back():
    rng = np.random.default_rng(0)
    user, item, day = rng.integers(0, [[40], [90], [60]], (3, 3000))
    log = EventLog.from_columns(user, item, day * 2 * DAY)
    found = State(log, Feedback()).counts
    last = log.latest()
    age = len(log) - np.searchsorted(log.time, last.time)
    for trend in range(counts.TRENDS):
        half_life = found.half_life[trend]
        values = np.exp2(found.log_count[trend, :90] - len(log) / half_life)
        np.testing.assert_allclose(values, np.bincount(last.item, np.exp2(-age / half_life)), rtol=1e-5)
        leaders = found.leaders[trend][found.leaders[trend] != UNKNOWN]
        np.testing.assert_allclose(values[leaders], np.sort(values)[::-1][: len(leaders)])
    assert found.totals[counts.USERS, :90].tolist() == np.bincount(last.item).tolist()


def test_timelines_are_in_order_however_events_arrive():
    state, rows = State(LOG.take(slice(100)), Feedback()), np.random.default_rng(0).permutation(len(LOG))
    for part in np.array_split(rows, 30):
        state.add(state.encode(LOG.take(part)))
    found, expected = state.timelines(state.users.lookup(LOG.users.ids)), Histories.of(LOG)
    assert (found.start.tolist(), found.time.tolist()) == (expected.start.tolist(), expected.time.tolist())
    assert sorted(zip(found.row, state.items.ids[found.item], found.rating, strict=True)) == sorted(
        zip(expected.row, LOG.items.ids[expected.item], expected.rating, strict=True)
    )
    assert found.fresh.sum() == len(LOG) - 100


def test_live_links_are_the_plain_sums():
    events = [("a", "s", 1), ("a", "x", 2), ("a", "y", 3), ("b", "y", 4), ("b", "s", 5), ("b", "x", 6)]
    user, item, day = zip(*events, ("b", "z", 6), ("me", "s", 7), strict=True)
    state = State(EventLog.from_columns(user, item, np.array(day) * DAY), Feedback())
    me = state.timelines(state.users.lookup(["me"]))
    own, scratch = history.Timeline(me.item, me.time, me.rating, me.weight, me.seen), history.Scratch.of(4)
    shares = np.ones((1, history.SHARES), np.float32)
    for follow in (follow_users, follow_last):
        follow(scratch, state.counts, state.store.arrays, me.user[0], own, shares, FOREVER)
    sums = scratch.sums[scratch.slot[state.items.lookup(["x", "y", "z"])]]
    b, a = np.array([8 / 9, 8 / 10]) / (2 + 1 + 8 / 9 + 8 / 10)
    np.testing.assert_allclose(sums[:, history.NEXT_LIVE], [a + b / 4, a / 4, b / 4], rtol=1e-6)
    np.testing.assert_allclose(sums[:, history.NEAR_LIVE], [a / 2 + b / 3, a / 3 + b / 2, b / 3], rtol=1e-6)
    b, a = np.array([32 / 33, 32 / 34]) / (2 + 32 / 33 + 32 / 34)
    np.testing.assert_allclose(sums[:, history.RIGHT_AFTER], [a + b / 2, 0, b / 2], rtol=1e-6)


@cache
def posted():
    """A state that took half of its events late, in batches, and what each one's user had before."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, [32, 150, 60], (3500, 3)), columns=["user", "item", "timestamp"])
    frame = frame.drop_duplicates(["user", "item"])
    fitted, later = frame.query("timestamp < 30 and item < 140"), frame.query("timestamp >= 30")
    stage = FirstStage.of(log_of(fitted.astype({"user": str, "item": str})), Feedback(), 1)
    state, frames = stage.state, [stage.state.log.to_frame()]
    sums = LiveCompany(state, stage.networks.company), LivePairs(state)
    for each in sums:
        each._clock = each._clock._replace(half_life=HALF_LIFE)
    for rows in np.array_split(later.index, 9):
        batch = log_of(later.loc[rows].astype({"user": str, "item": str}))
        batch = batch.take(rng.permutation(len(batch)))
        state.add(state.encode(batch))
        frames.append(batch.to_frame())
        for each in sums:
            each.catch_up()
    frame = pd.concat(frames, ignore_index=True)
    user, item, time = (
        frame["user"].to_numpy(),
        state.items.lookup(frame["item"]),
        frame["timestamp"].to_numpy("M8[us]"),
    )
    arrivals, tied = [], 0
    for at in range(len(frame)):
        had = np.flatnonzero((user[:at] == user[at]) & (time[:at] < time[at]))
        tied = tied if time[at] == time[tied] else at
        weight = 2 ** ((tied - len(frame)) / HALF_LIFE)
        arrivals.append((item[at], weight, item[had], (time[had] > time[had, None]).sum(axis=1)))
    return stage, sums, arrivals


def features_after(sums, state, had):
    """Of every item, for a user who had these in turn. The last one alone is in their latest taste."""
    shares, items = np.ones((len(had), history.SHARES), np.float32), len(state.items)
    shares[:-1, history.LAST] = 1e-12
    table, events = np.zeros((1, 2, items), np.float32), (np.int32(had), np.arange(len(had)), shares)
    moment, candidates = (np.ones(1, bool), state.counts.arrivals), np.arange(items, dtype=np.int32)[None]
    sums.describe(Asked(np.array([0, len(had)]), *events, *moment, candidates, table), 0)
    return table[0]


def test_an_items_company_is_the_plain_sum_of_its_users_tastes():
    stage, (company, _), arrivals = posted()
    vectors, tastes = np.zeros((2, len(stage.state.items), stage.networks.company.shape[1]))
    vectors[:140], users = stage.networks.company, np.zeros(len(vectors))
    for item, weight, had, later in arrivals:
        if (taste := (later < 32) / (later + 3) @ vectors[had]).any():
            tastes[item] += weight * taste / np.linalg.norm(taste)
            users[item] += weight
    centred = tastes - np.outer(users, tastes.sum(axis=0) / users.sum())
    for item, vector in ((0, vectors[0]), (149, centred[149])):
        expected = centred @ vector / np.linalg.norm(vector) / (users + 5)
        np.testing.assert_allclose(features_after(company, stage.state, [5, item])[0], expected, atol=1e-5)


def test_a_company_that_only_strangers_follow_fades_to_nothing():
    stage = FirstStage.of(LOG, Feedback(), 1)
    state, company = stage.state, LiveCompany(stage.state, stage.networks.company)
    company._clock = company._clock._replace(half_life=1)
    for batch in range(12):
        users = [f"stranger {batch} {at}" for at in range(16)]
        state.add(state.encode(EventLog.from_columns(users, ["i001"] * 16, [LOG.time[-1] + batch] * 16)))
        found = features_after(company, state, [5])
        assert np.isfinite(found).all()
    assert not found.any()


def test_a_pairs_lift_is_its_plain_count_over_what_chance_gives():
    stage, (_, pairs), arrivals = posted()
    sums = np.zeros((150, 150))
    for item, weight, had, later in arrivals:
        sums[had, item] += weight * (later < 16) / np.sqrt(1 + later)
    lift = np.log((sums + 1) / (np.outer(sums.sum(axis=1), sums.sum(axis=0)) / sums.sum() + 1))
    expected = [lift[149], np.average(lift[[149, 5]], axis=0, weights=[1, 0.5**0.5])]
    np.testing.assert_allclose(features_after(pairs, stage.state, [5, 149]), expected, atol=1e-5)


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


def test_the_last_users_of_an_item_are_found_before_and_after_the_fit():
    rng = np.random.default_rng(0)
    user, item = np.divmod(rng.permutation(900), 30)
    log = EventLog.from_columns(user, item, np.arange(900) * DAY)
    state = State(log.take(slice(600)), Feedback())
    state.add(state.encode(log.take(slice(600, None))))
    me = state.timelines(state.users.lookup(["0"]))
    own, scratch = history.Timeline(me.item, me.time, me.rating, me.weight, me.seen), history.Scratch.of(30)
    shares = np.ones((30, history.SHARES), np.float32)
    follow_last(scratch, state.counts, state.store.arrays, me.user[0], own, shares, FOREVER)

    frame = log.to_frame().assign(after=lambda rows: rows.groupby("user")["item"].shift(-1))
    looks = frame[frame["item"] == state.items.ids[me.item[-1]]][::-1].assign(weight=32 / np.arange(32, 62))
    sums = looks[looks["user"] != "0"].groupby("after")["weight"].sum()
    found = scratch.sums[scratch.slot[state.items.lookup(sums.index)], history.RIGHT_AFTER]
    np.testing.assert_allclose(found, sums / (2 + sums.sum()), rtol=1e-5)


def test_a_models_features_are_its_plain_scores_and_cosines():
    stage, scorer = first_stage(FRAME)
    timelines, always = stage.state.timelines(np.arange(20, dtype=np.int32)), np.full(20, FOREVER)
    (found,) = stage.candidates([scorer], timelines, always > 0, always, always)
    row, place = np.nonzero(found.is_own)
    scores = scorer.model.score(scorer.fold_in(timelines).users, slice(None))
    blends = np.add.reduceat(
        found.shares[:, [history.LIKED]] * scorer.vectors[timelines.item], timelines.start[:-1]
    )
    for name, plain in (("taste", scores), ("like_liked", blends @ scorer.vectors.T)):
        np.testing.assert_allclose(
            found.table[row, COLUMN[name], place], plain[row, found.item[row, place]], atol=1e-5
        )


def test_company_and_agreement_each_find_their_own_families_of_items():
    rng = np.random.default_rng(0)
    user, item = np.nonzero(
        rng.random((2000, 16)) < np.where(np.arange(2000)[:, None] % 2 == np.arange(16) % 2, 0.9, 0.1)
    )
    rating = rng.normal(size=2000)[user] * np.where(item < 8, 1, -1)
    log = EventLog.from_columns(user, [f"{each:02}" for each in item], user, rating)
    found = Networks.of(log, np.ones(len(log)), threads=2)
    company, agreement = (vectors @ vectors[0] for vectors in (found.company, found.opinions.directions))
    assert company[::2].min() > 0.9 > 0.1 > company[1::2].max()
    assert agreement[2:8:2].min() > 0.9 > -0.9 > agreement[8::2].max()


def test_liking_is_the_plain_product_with_a_users_surprises():
    rng = np.random.default_rng(0)
    level, factors = np.float32(rng.uniform(2, 4, 9)), np.float32(rng.normal(size=(9, 16)))
    item, rating = np.int32([0, 3, 4, 5, 9, 6]), np.array([5, 1, 4, np.nan, 5, 2])
    own = history.Timeline(item, np.arange(6), rating, np.float32([1, 1, 1, 1, 1, -1]), np.ones(6, bool))
    found = np.ones(10, np.float32)
    liking(Opinions(level, factors, factors), own, 2.0, np.arange(10, dtype=np.int32), found)
    surprise = (rating[:3] - level[item[:3]]) / 2
    taste = (surprise - surprise.sum() / (3 + 4)) @ factors[item[:3]]
    np.testing.assert_allclose(found, [*factors @ taste / (np.linalg.norm(taste) + 3), 0], atol=1e-6)


def test_an_event_from_long_ago_counts_and_ages_nothing():
    many = EventLog.from_columns(np.arange(40_000), np.arange(40_000) % 7, np.arange(40_000) + DAY)
    state = State(many, Feedback())
    state.add(state.encode(EventLog.from_columns(["late", "later"], ["0", "0"], [0, DAY + 39_900])))
    assert state.counts.ticks[0] == len(many) + 1
    assert state.counts.totals[counts.USERS, 0] == np.count_nonzero(many.item == 0) + 2


def test_a_stray_time_does_not_move_now():
    state = State(LOG, Feedback())
    for days in (0.5, 3000):
        state.add(state.encode(replace(LOG.take(slice(1)), time=LOG.time[-1:] + int(days * DAY))))
        assert state.now == LOG.time[-1] + DAY // 2


def test_the_logarithm_is_numpys_wherever_a_value_stands():
    rng = np.random.default_rng(0)
    values = np.r_[1, np.exp(rng.uniform(-80, 80, 1000)), rng.uniform(0.5, 2, 1000)].astype(np.float32)
    found = log_in_place(values.reshape(3, -1).copy()).ravel()
    np.testing.assert_allclose(found, np.log(values.astype(np.float64)), rtol=5e-7)
    assert found.tolist() == [log_in_place(np.array([value]))[0] for value in values]

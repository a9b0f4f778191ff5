import itertools
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import gammaln

from pipeline import DLDA
from pipeline.config.dlda import DLDASettings
from pipeline.data.generator import generate
from pipeline.data.log import DAY, EventLog
from pipeline.migrations.models import _format_1_widths
from pipeline.models.dlda.corpus import Corpus, word_counts
from pipeline.models.dlda.gibbs import Sampler
from pipeline.models.dlda.model import DLDAModel
from pipeline.models.dlda.profiles import Blender
from pipeline.models.dlda.sessions import segment
from pipeline.models.dlda.widths import chain_widths
from pipeline.models.histories import Histories
from pipeline.recommender.classes import model_class

PAPER = DLDASettings.presets["paper"]
PLANTED = generate(users=400, items=160, events=12_000, seed=1, topics=4)
LOG = PLANTED.log
PLAIN = {"topics": 4, "chains": 1, "delta_days": 2, "alpha_sum": 1, "ranking": "likelihood"}


@cache
def fitted(**changes):
    return DLDA(**PLAIN | changes).fit(LOG)


def one_user(days, fresh=0):
    time = (np.array(days) * DAY).astype(np.int64)
    order = np.argsort(time, kind="stable")
    log = EventLog.from_columns(["u"] * len(days), range(len(days)), time)
    return replace(Histories.of(log), fresh=order >= len(days) - fresh)


def plain_sessions(time, delta):
    density = (abs(time[:, None] - time) < delta).sum(axis=1)
    centres = []
    for event in np.argsort(-density, kind="stable"):
        if all(abs(time[event] - centre) >= delta for centre in centres):
            centres.append(time[event])
    before = None
    while True:
        session = np.unique(abs(time[:, None] - np.sort(centres)).argmin(axis=1), return_inverse=True)[1]
        groups = [time[session == number] for number in range(session.max() + 1)]
        while len(groups) > 1 and (gaps := np.diff([group.mean() for group in groups])).min() < delta:
            groups[gaps.argmin() : gaps.argmin() + 2] = [np.concatenate(groups[gaps.argmin() :][:2])]
        if session.tolist() == before and len(groups) == session.max() + 1:
            return before
        before, centres = session.tolist(), [group.mean() for group in groups]


@given(st.integers(1, 120), st.floats(0.5, 12), st.integers(0, 999))
def test_sessions_are_those_of_the_papers_algorithm(events, delta, seed):
    rng = np.random.default_rng(seed)
    history = one_user(rng.choice(rng.uniform(0, 100, events), events))
    assert segment(history, delta).tolist() == plain_sessions(history.time.astype(float), delta * DAY)


def test_planted_sessions_are_found():
    found = segment(Histories.of(LOG), 2)
    assert found.tolist() == PLANTED.session[np.argsort(LOG.user, kind="stable")].tolist()


def test_fixed_windows_cut_a_burst_that_clustering_keeps_whole():
    history = one_user([9, 9.5, 10.5, 11, 35])
    assert segment(history, 10).tolist() == [0, 0, 0, 0, 1]
    assert segment(history, 10, "fixed").tolist() == [0, 0, 1, 1, 2]
    assert segment(history, 10, "single").tolist() == [0] * 5


def test_a_fresh_event_joins_the_nearest_session_or_opens_one():
    history = one_user([10, 12, 50, 0, 14, 30, 31, 54], fresh=5)
    assert (history.time // DAY).tolist() == [0, 10, 12, 14, 30, 31, 50, 54]
    assert segment(history, 5).tolist() == [0, 1, 1, 1, 2, 2, 3, 3]


def test_ratings_become_one_to_ten_words():
    history = replace(one_user([1, 2, 3, 4]), rating=np.array([1, 2, 3, 5.0]))
    assert word_counts(history, (1, 5)).tolist() == [1, 3, 6, 10]


def test_an_event_is_as_many_words_as_it_outweighs_the_usual_one():
    log = replace(LOG, weight=np.resize(np.float32([0.2, 0.2, 0.2, 0.1, 0.6, 50]), len(LOG)))
    counts = DLDAModel(**PLAIN, sweeps=3).fitted(log).learned.counts
    words = np.resize([1, 1, 1, 1, 3, 10], len(LOG))
    np.testing.assert_allclose(counts.sum(axis=1), np.bincount(log.item, words))


def visits(unit_days, bot=False):
    """Five visits a user, each of six events about one unit apart, with about 1,000 units between visits."""
    rng = np.random.default_rng(0)
    gaps = rng.lognormal(0, 0.4, (60, 30)) * np.resize([1000, 1, 1, 1, 1, 1], 30)
    user, time = np.repeat(np.arange(60), 30), gaps.cumsum(axis=1).ravel()
    if bot:
        user, time = np.r_[user, [60] * 9000], np.r_[time, 1000 + np.arange(9000) / 1000]
    return EventLog.from_columns(user, rng.integers(0, 40, len(user)), time * unit_days * DAY)


@pytest.mark.parametrize("unit_days", [1 / 1440, 1])
def test_delta_is_found_between_the_gaps_within_visits_and_those_between(unit_days):
    log = visits(unit_days)
    model = DLDAModel(topics=4, sweeps=2).fitted(log)
    assert model.facts["sessions_per_user"] == 5
    assert 10 < model.facts["delta_days"] / unit_days < 100
    assert model.learned.widths[-1] == pytest.approx(np.ptp(log.time) / DAY, rel=0.25)
    with_bot = chain_widths(DLDASettings(), Histories.of(visits(unit_days, bot=True)))
    assert with_bot[0] == pytest.approx(model.facts["delta_days"], rel=0.2)


def test_a_given_delta_or_growth_is_kept_also_by_a_model_stored_without_widths():
    everyone = Histories.of(LOG)
    assert chain_widths(DLDASettings(delta_days=7), everyone).tolist() == [7, 56, 448]
    assert len(set(chain_widths(DLDASettings(delta_growth=1), everyone))) == 1
    model = DLDAModel(topics=4, sweeps=2, delta_days=7, delta_growth=8).fitted(LOG)
    np.testing.assert_array_equal(_format_1_widths(model.settings.model_dump()), model.learned.widths)


@given(st.integers(0, 40), st.integers(1, 40), st.floats(0.5, 12), st.integers(0, 999))
def test_fresh_events_anywhere_in_time_follow_the_online_rule(trained, fresh, delta, seed):
    history = one_user(np.random.default_rng(seed).uniform(0, 100, trained + fresh), fresh)
    day, session = history.time / DAY, np.full(trained + fresh, -1)
    session[~history.fresh] = plain_sessions(day[~history.fresh], delta) if trained else []

    def centres():
        return np.array([day[session == number].mean() for number in range(session.max() + 1)])

    for event in np.flatnonzero(history.fresh):
        session[event] = np.append(abs(centres() - day[event]), delta).argmin()
    assert segment(history, delta).tolist() == centres().argsort().argsort()[session].tolist()


def log_joint(session, item, topic, topics, items, alpha, beta):
    by_session, by_item = np.zeros((session.max() + 1, topics)), np.zeros((item.max() + 1, topics))
    np.add.at(by_session, (session, topic), 1)
    np.add.at(by_item, (item, topic), 1)
    total = 0
    for counts, prior, size in ((by_session, alpha, topics), (by_item.T, beta, items)):
        total += (gammaln(counts + prior) - gammaln(prior)).sum()
        total -= (gammaln(counts.sum(axis=1) + size * prior) - gammaln(size * prior)).sum()
    return total


@pytest.mark.parametrize(("topics", "counts"), [(3, [3, 1, 2]), (18, [2, 0, 1])])
def test_the_sampler_draws_from_the_exact_posterior(topics, counts):
    """Many unused items make the topics' totals, which a round holds fixed, immaterial."""
    items, alpha, beta, counts = 600, 0.3, 0.6, np.array(counts)
    entries = counts > 0
    session, item = np.array([0, 0, 1])[entries], np.array([0, 1, 0])[entries]
    corpus = Corpus(np.array([0, entries.sum() - 1, entries.sum()]), item, counts[entries], items)
    session, item = np.repeat(session, corpus.count), np.repeat(item, corpus.count)

    def pattern(topic):
        return tuple(list(topic).index(k) for k in topic)

    exact = Counter()
    for topic in itertools.product(range(topics), repeat=len(item)):
        exact[pattern(topic)] += np.exp(log_joint(session, item, np.array(topic), topics, items, alpha, beta))
    sampler, drawn = Sampler(corpus, topics, alpha, beta, np.random.default_rng(0)), []
    for _ in range(12_000):
        sampler.sweep(1)
        drawn.append(sampler._state.topic.copy())
    seen = Counter(map(pattern, drawn))
    assert max(abs(seen[key] / len(drawn) - value / exact.total()) for key, value in exact.items()) < 0.012
    np.testing.assert_allclose(np.bincount(np.ravel(drawn)) / np.size(drawn), 1 / topics, rtol=0.12)
    expected = log_joint(session, item, drawn[-1], topics, items, alpha, beta) / len(item)
    assert sampler.log_likelihood() == pytest.approx(expected, rel=1e-5)


def test_jobs_keep_the_counts_and_give_one_result_on_any_threads():
    log = generate(users=3000, items=500, events=70_000).log
    histories = Histories.of(log)
    corpus = Corpus.of(histories, segment(histories, 2), len(log.items), word_counts(histories, log.scale))
    found = []
    for threads in (1, 3):
        sampler = Sampler(corpus, 70, 0.1, 0.01, np.random.default_rng(0))
        for _ in range(3):
            sampler.sweep(threads)
        found.append(sampler.item_counts())
    assert sampler._groups > 2
    np.testing.assert_array_equal(*found)
    np.testing.assert_array_equal(found[0].sum(axis=1), np.bincount(corpus.item, corpus.count))
    np.testing.assert_array_equal(found[0].sum(axis=0), np.bincount(sampler._state.topic))


@pytest.mark.parametrize(
    "changes", [{}, {"counts": "rating", "sweeps": 300}, {"engine": "gensim", "sweeps": 50}]
)
def test_planted_topics_are_found(changes):
    model = fitted(**changes)
    planted = [PLANTED.item_topic[LOG.items.lookup(items)] for items in model.top_items(10)]
    assert np.mean([np.bincount(topic).max() for topic in planted]) >= 9
    assert len({np.bincount(topic).argmax() for topic in planted}) == 4


def test_topics_that_start_on_a_sample_hold_every_word_and_are_as_likely(monkeypatch):
    whole = fitted().model
    monkeypatch.setattr("pipeline.models.dlda.topics._SAMPLE", len(LOG) // 3)
    monkeypatch.setattr("pipeline.models.dlda.topics._SAMPLE_PER_ITEM", 1)
    sampled = whole.fitted(whole.log)
    counts = [model.learned.counts for model in (whole, sampled)]
    assert not np.array_equal(*counts)
    np.testing.assert_allclose(counts[0].sum(axis=1), counts[1].sum(axis=1), rtol=1e-5)
    assert sampled.curves["log_likelihood"][-1] > whole.curves["log_likelihood"][-1] - 0.03


def test_training_raises_likelihood_and_coherence():
    curve = fitted().curves["log_likelihood"]
    assert curve[-1] > curve[0] + 0.1
    assert fitted().coherence() > fitted(sweeps=1).coherence()


def test_similar_items_share_a_planted_topic():
    similar = fitted().similar_items(LOG.items.ids, 5)
    one, other = (PLANTED.item_topic[LOG.items.lookup(similar[column])] for column in ("item", "similar"))
    assert (one == other).mean() > 0.9


def test_a_profile_is_the_decayed_sum_of_its_sessions_mixes():
    rng = np.random.default_rng(0)
    emission = rng.dirichlet(np.ones(9), 5).T.astype(np.float32, order="C")
    corpus = Corpus(np.array([0, 3, 4, 8, 10]), rng.integers(0, 9, 10), rng.integers(1, 4, 10), 9)
    mixes = []
    for first, last in itertools.pairwise(corpus.start):
        mix = np.ones(5)
        for _ in range(6 if corpus.count[first:last].sum() > 1 else 1):
            shares = mix * emission[corpus.item[first:last]]
            mix = corpus.count[first:last] @ (shares / shares.sum(axis=1, keepdims=True)) + 0.2
        mixes.append(mix / mix.sum())
    order = np.r_[rng.permutation(8), 8, 9]  # Fresh events can leave sessions interleaved.
    session, count = np.repeat(np.arange(4), np.diff(corpus.start))[order], corpus.count[order]
    users = replace(
        one_user(range(10)), user=np.arange(2), start=np.array([0, 8, 10]), item=corpus.item[order]
    )
    for decay, weights in ((True, np.exp([-2 / 3, -1 / 3, 0])), (False, np.ones(3))):
        found = Blender(emission, 0.2, decay).profiles(users, session, count)
        np.testing.assert_allclose(found, [weights @ mixes[:3] / weights.sum(), mixes[3]], rtol=1e-4)


def test_a_known_history_folded_in_under_a_new_name_gets_the_same_list():
    frame = LOG.to_frame()
    user = frame["user"].mode()[0]
    twin = fitted().recommend("twin", events=frame[frame["user"] == user].assign(user="twin"))
    np.testing.assert_allclose(twin["score"], fitted().recommend(user)["score"], rtol=1e-4)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize("ranking", ["likelihood", "cosine"])
def test_the_plain_rankings_are_their_formulas(ranking):
    model = fitted(ranking=ranking)
    counts, profile = model.model.learned.counts + model.settings.beta, model.model.learned.profiles[:1]
    scores = (
        profile @ (counts / counts.sum(axis=0)).T
        if ranking == "likelihood"
        else unit(profile) @ unit(counts).T
    )
    found = model.recommend(LOG.users.ids[0])
    np.testing.assert_allclose(found["score"], scores[0, LOG.items.lookup(found["item"])], rtol=1e-4)


@pytest.mark.parametrize("side", ["users", "items"])
def test_ratings_are_equation_8(side):
    model = fitted(predict_from=side, baseline="mean", neighbours=20, topics=12)
    ratings = np.full((len(LOG.users), len(LOG.items)), np.nan)
    ratings[LOG.user, LOG.item] = LOG.rating
    user, item = np.random.default_rng(0).integers(0, ratings.shape, (60, 2)).T
    vectors, pairs = unit(model.model.learned.profiles), zip(user, item, strict=True)
    if side == "items":
        vectors, pairs = unit(model.model.learned.counts + model.settings.beta), zip(item, user, strict=True)
        ratings = ratings.T
    means, expected = np.nanmean(ratings, axis=1), []
    for one, other in pairs:
        similarity = vectors @ vectors[one]
        near = [k for k in np.argsort(-similarity) if k != one][:20]
        near = [k for k in near if not np.isnan(ratings[k, other])]
        offset = np.average(ratings[near, other] - means[near], weights=similarity[near]) if near else 0
        expected.append(means[one] + offset)
    found = model.predict(pd.DataFrame({"user": LOG.users.ids[user], "item": LOG.items.ids[item]}))
    np.testing.assert_allclose(found["prediction"], np.clip(expected, 1, 5), atol=1e-4)


def test_neighbours_that_tell_nothing_leave_the_biases_as_they_are():
    noise = replace(LOG, rating=np.random.default_rng(0).integers(1, 6, len(LOG)).astype(float))
    pairs = pd.DataFrame({"user": LOG.users.ids[LOG.user[:500]], "item": LOG.items.ids[LOG.item[-500:]]})
    biases = model_class("biases")().fit(noise).predict(pairs)["prediction"]
    gaps = [
        (
            DLDA(topics=4, sweeps=5, ranking="cosine", calibrate=on).fit(noise).predict(pairs)["prediction"]
            - biases
        ).std()
        for on in (True, False)
    ]
    assert gaps[0] < 0.02 < 0.05 < gaps[1]


def test_the_papers_recipe_runs_and_the_search_space_is_valid():
    model = DLDA(**PAPER | {"sweeps": 3}).fit(LOG)
    assert (model.settings.session_prior, len(model.top_items())) == (50 / 400, 400)
    assert model.recommend(LOG.users.ids[:3], explain=True)["explanation"].str.contains("topic").all()
    for key, values in DLDASettings.search_space.items():
        for value in values:
            DLDASettings().changed({key: value})

"""Fitting topics with either engine, and reading users' profiles off them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pipeline.config.dlda import DLDASettings
from pipeline.data.log import Array
from pipeline.models.dlda.corpus import Corpus
from pipeline.models.dlda.gibbs import Sampler
from pipeline.models.threads import blocks, kernel, run_jobs

_CURVE_POINTS = 10
_SWEEPS_PER_PASS = 10
_FOLD_IN_ROUNDS = 6
_ROWS_PER_JOB = 512


class Topics(NamedTuple):
    counts: Array  # items × topics: the tokens that each topic is expected to hold
    curve: list[float]  # log-likelihood per token as fitting went on


def _by_gibbs(corpus: Corpus, settings: DLDASettings, rng: np.random.Generator, threads: int) -> Topics:
    """The counts are averaged over the last third of the sweeps."""
    sampler = Sampler(corpus, settings.topics, settings.session_prior, settings.beta, rng)
    counts, curve = np.zeros((corpus.items, settings.topics), dtype=np.float32), []
    averaged = range(0, -(-settings.sweeps // 3), 2)
    for left in reversed(range(settings.sweeps)):
        sampler.sweep(threads)
        if left in averaged:
            counts += sampler.item_counts()
        if left % -(-settings.sweeps // _CURVE_POINTS) == 0:
            curve.append(sampler.log_likelihood())
    return Topics(counts / len(averaged), curve)


def _by_gensim(corpus: Corpus, settings: DLDASettings, rng: np.random.Generator, threads: int) -> Topics:
    """On one thread: LdaMulticore's result depends on which of its workers is first."""
    from gensim.models import LdaModel

    bags = corpus.bags()
    model = LdaModel(
        bags,
        num_topics=settings.topics,
        id2word={item: str(item) for item in range(corpus.items)},
        alpha=settings.session_prior,
        eta=settings.beta,
        passes=-(-settings.sweeps // _SWEEPS_PER_PASS),
        eval_every=None,
        random_state=int(rng.integers(2**32)),
    )
    bound = model.log_perplexity(bags[:: -(-len(bags) // 2000)], total_docs=len(bags))
    return Topics(np.ascontiguousarray(model.state.sstats.T, dtype=np.float32), [float(bound)])


ENGINES: dict[str, Callable[[Corpus, DLDASettings, np.random.Generator, int], Topics]] = {
    "gibbs": _by_gibbs,
    "gensim": _by_gensim,
}


def item_given_topic(counts: Array, beta: float) -> Array:
    """Items × topics (Eq. 2)."""
    return np.asarray((counts + beta) / (counts + beta).sum(axis=0, dtype=np.float64), dtype=np.float32)


def session_weights(first_session: Array, decay: bool) -> Array:
    """Session n of a user's T weighs exp(-(T - n) / T) (Eq. 4). Each user's weights sum to 1."""
    sessions = np.diff(first_session)
    row = np.repeat(np.arange(len(sessions)), sessions)
    later = first_session[row + 1] - 1 - np.arange(len(row))
    weight = np.exp(-later / sessions[row]) if decay else np.ones(len(row))
    return np.asarray(weight / np.bincount(row, weight)[row])


def blend_mixes(
    corpus: Corpus, first_session: Array, weight: Array, emission: Array, alpha: float, threads: int = 1
) -> Array:
    """Rows × topics: the weighted sum of each row's sessions' topic mixes (Eq. 3 and 5).

    A mix depends only on its own session and on `emission`, P(item | topic), and involves no draw. So
    fresh events change the mixes of the sessions that they join, and no others.
    """
    profiles = np.zeros((len(first_session) - 1, emission.shape[1]), dtype=np.float32)

    def work(rows: slice) -> None:
        sessions = first_session[rows.start : rows.stop + 1]
        _blend(sessions, weight, corpus.start, corpus.item, corpus.count, emission, alpha, profiles[rows])

    run_jobs(work, blocks(len(profiles), _ROWS_PER_JOB), threads)
    return profiles


@kernel
def _blend(
    first_session: Array,
    weight: Array,
    start: Array,
    item: Array,
    count: Array,
    emission: Array,
    alpha: float,
    profiles: Array,
) -> None:
    topics = emission.shape[1]
    mix, shares = np.empty(topics, np.float32), np.empty(topics, np.float32)
    for row in range(len(profiles)):
        for session in range(first_session[row], first_session[row + 1]):
            tokens = 0
            for entry in range(start[session], start[session + 1]):
                tokens += count[entry]
            for k in range(topics):
                mix[k] = 1
            for _ in range(_FOLD_IN_ROUNDS if tokens > 1 else 1):  # One round is exact for a lone word.
                for k in range(topics):
                    shares[k] = 0
                for entry in range(start[session], start[session + 1]):
                    word, total = np.uint64(item[entry]), np.float32(0)
                    for k in range(topics):
                        total += mix[k] * emission[word, k]
                    scale = np.float32(count[entry]) / total
                    for k in range(topics):
                        shares[k] += scale * emission[word, k]
                for k in range(topics):
                    mix[k] = mix[k] * shares[k] + np.float32(alpha)
            scale = np.float32(weight[session] / (tokens + topics * alpha))
            for k in range(topics):
                profiles[row, k] += scale * mix[k]

"""Fitting topics with either engine."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pipeline.config.dlda import DLDASettings
from pipeline.data.log import Array
from pipeline.models.dlda.corpus import Corpus
from pipeline.models.dlda.gibbs import Sampler

_CURVE_POINTS = 10
_SWEEPS_PER_PASS = 10
# In a corpus of at least twice so many entries, the topics first take shape on a sample of the sessions.
_SAMPLE, _SAMPLE_PER_ITEM = 300_000, 10
_LEAD = 8  # how many times its counts outweigh the whole corpus's random start
_SETTLING_SWEEPS = 2  # on all sessions, before averaging begins


class Topics(NamedTuple):
    counts: Array  # items × topics: the tokens that each topic is expected to hold
    curve: list[float]  # log-likelihood per token as fitting went on


def _by_gibbs(corpus: Corpus, settings: DLDASettings, rng: np.random.Generator, threads: int) -> Topics:
    """Fit topics by Gibbs sampling. The counts are averaged over the last third of the sweeps."""
    priors = settings.topics, settings.session_prior, settings.beta
    counts, curve = np.zeros((corpus.items, settings.topics), dtype=np.float32), []
    averaged = range(0, -(-settings.sweeps // 3), 2)
    step = len(corpus.item) // max(_SAMPLE, _SAMPLE_PER_ITEM * corpus.items)
    on_all = averaged.stop + _SETTLING_SWEEPS if step > 1 else settings.sweeps
    sampler = Sampler(corpus.every(step) if on_all < settings.sweeps else corpus, *priors, rng)
    for left in reversed(range(settings.sweeps)):
        if left + 1 == on_all < settings.sweeps:
            found, sampler = sampler.item_counts(), Sampler(corpus, *priors, rng)
            sampler.follow(found * np.float32(_LEAD * step), threads)
        else:
            sampler.sweep(threads)
        if left in averaged:
            counts += sampler.item_counts()
        if left % -(-settings.sweeps // _CURVE_POINTS) == 0:
            curve.append(sampler.log_likelihood())
    return Topics(counts / len(averaged), curve)


def _by_gensim(corpus: Corpus, settings: DLDASettings, rng: np.random.Generator, threads: int) -> Topics:
    """Fit topics with gensim, on one thread, since LdaMulticore's result depends on its workers' timing."""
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
    """Return P(item | topic) as items × topics (Eq. 2)."""
    return np.asarray((counts + beta) / (counts + beta).sum(axis=0, dtype=np.float64), dtype=np.float32)

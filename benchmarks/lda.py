"""The Gibbs sampler beside tomotopy and gensim, on one corpus: a session per user, ratings as counts."""

import time
from statistics import median

import numpy as np

from pipeline.kernels.order import offsets
from pipeline.kernels.threads import thread_count
from pipeline.models.dlda.corpus import Corpus, word_counts
from pipeline.models.dlda.gibbs import Sampler
from pipeline.models.dlda.profiles import Blender
from pipeline.models.dlda.topics import item_given_topic
from pipeline.models.histories import Histories

BETA = 0.01
BURN_IN = 40
TIMED_SWEEPS = 5
GENSIM_PASSES = 10
MOST_SWEEPS = 300
# After a call, OpenMP's and BLAS's threads spin for a while, which would slow whoever is timed next.
REST = 0.3


def compare(log, repeats):
    histories = Histories.of(log)
    corpus = Corpus.of(histories, histories.row, len(log.items), word_counts(histories, log.scale))
    first_call = seconds(lambda: sampler_for(part(corpus, np.arange(len(corpus.item)) < 9), 4).sweep(1))
    rows = [row for topics in (400, 64) for row in sweeps(corpus, topics, 2 * repeats)]
    rows[0]["note"] += f"; compiling or loading the kernels took {first_call:.1f} s more, once"
    return [*rows, held_out(corpus, 64, repeats)]


def seconds(work):
    time.sleep(REST)
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def result(work, peer, theirs, ours, note):
    theirs, ours = median(theirs), median(ours)
    return {
        "work": work,
        "peer": peer,
        "peer_seconds": theirs,
        "our_seconds": ours,
        "ratio": theirs / ours,
        "note": note,
    }


def sampler_for(corpus, topics, seed=0):
    return Sampler(corpus, topics, 50 / topics, BETA, np.random.default_rng(seed))


def part(corpus, kept):
    return Corpus(offsets(kept)[corpus.start], corpus.item[kept], corpus.count[kept], corpus.items)


def sweeps(corpus, topics, repeats):
    import tomotopy

    cores = thread_count(None)
    peer = tomotopy.LDAModel(k=topics, alpha=50 / topics, eta=BETA, seed=0)
    peer.optim_interval = 0
    for bag in corpus.bags():
        peer.add_doc([str(item) for item, count in bag for _ in range(count)])
    ours, alone = sampler_for(corpus, topics), sampler_for(corpus, topics)
    runs = [
        lambda count: peer.train(count, workers=cores),
        lambda count: [ours.sweep(cores) for _ in range(count)],
        lambda count: [alone.sweep(1) for _ in range(count)],
    ]
    for run in runs:
        run(BURN_IN)
    times = [
        [seconds(lambda run=run: run(TIMED_SWEEPS)) / TIMED_SWEEPS for run in runs] for _ in range(repeats)
    ]
    theirs, threaded, single = zip(*times, strict=True)
    likelihoods = (
        f"log-likelihood per token after {BURN_IN + repeats * TIMED_SWEEPS} sweeps: "
        f"{ours.log_likelihood():.3f}, and tomotopy's {peer.ll_per_word:.3f}"
    )
    same = np.array_equal(ours.item_counts(), alone.item_counts())
    work = f"A Gibbs sweep, K = {topics}"
    return [
        result(work, "tomotopy", theirs, threaded, likelihoods),
        result(
            f"{work}, {cores} threads", "one thread", single, threaded, "identical" if same else "DIFFERENT"
        ),
    ]


def held_out(corpus, topics, repeats):
    """Both sides' topics are scored by one rule: mixes from the training events, on a tenth left out."""
    from gensim.models import LdaMulticore

    cores = thread_count(None)
    left_out = np.random.default_rng(0).random(len(corpus.item)) < 0.1
    train, test = part(corpus, ~left_out), part(corpus, left_out)
    bags, session = train.bags(), np.repeat(np.arange(len(test)), np.diff(test.start))
    users = Histories(np.arange(len(train)), train.start, train.item, *[None] * 4)

    def likelihood(counts):
        emission = item_given_topic(np.ascontiguousarray(counts), BETA)
        mixes = Blender(emission, 50 / topics, False).profiles(users, users.row, train.count, cores)
        return np.average(np.log((mixes[session] * emission[test.item]).sum(axis=1)), weights=test.count)

    theirs, ours, notes = [], [], []
    for seed in range(repeats):
        started = time.perf_counter()
        peer = LdaMulticore(
            bags,
            num_topics=topics,
            id2word={item: str(item) for item in range(corpus.items)},
            workers=cores,
            passes=GENSIM_PASSES,
            alpha=50 / topics,
            eta=BETA,
            eval_every=None,
            random_state=seed,
        )
        theirs.append(time.perf_counter() - started)
        target = likelihood(peer.state.sstats.T)
        spent, count, reached = time_to(target, likelihood, train, topics, seed, cores)
        ours.append(spent if reached >= target else float("nan"))
        notes.append(f"{GENSIM_PASSES} passes reach {target:.3f} per token, and {count} sweeps {reached:.3f}")
    return result(
        f"Time to gensim's held-out likelihood, K = {topics}", "gensim LdaMulticore", theirs, ours, notes[0]
    )


def time_to(target, likelihood, corpus, topics, seed, threads):
    """Counts are averaged over the last third of the sweeps, as in a fit. Scoring is off the clock."""
    started = time.perf_counter()
    sampler, history = sampler_for(corpus, topics, seed), []
    spent = time.perf_counter() - started
    for count in range(2, MOST_SWEEPS + 1, 2):
        spent += seconds(
            lambda: (sampler.sweep(threads), sampler.sweep(threads), history.append(sampler.item_counts()))
        )
        reached = likelihood(np.mean(history[-max(1, count // 6) :], axis=0))
        if reached >= target:
            break
    return spent, count, reached

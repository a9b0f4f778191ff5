"""Every user's top 10 beside implicit, with seen items left out. Our side also builds its DataFrame."""

import numpy as np
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from benchmarks.lda import result, seconds
from pipeline import DLDA
from pipeline.kernels.threads import thread_count


def compare(log, repeats):
    plain = DLDA(chains=1, sweeps=20, ranking="likelihood").fit(log)
    return [
        *lists(plain, "Top 10 for all users", repeats),
        *lists(DLDA().fit(log), "The same by the whole ranker", repeats),
    ]


def lists(model, work, repeats):
    from implicit.cpu.als import AlternatingLeastSquares

    log, cores, factors = model.log, thread_count(None), model.settings.chains * model.settings.topics
    seen = csr_matrix((np.ones(len(log), np.float32), (log.user, log.item)))
    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(factors=factors, iterations=3, random_state=0, num_threads=cores)
        peer.fit(seen, show_progress=False)

    def theirs(blas_threads):
        with threadpool_limits(blas_threads, "blas"):
            return seconds(lambda: peer.recommend(np.arange(len(log.users)), seen, N=10))

    def ours(threads):
        model.threads = threads
        return seconds(lambda: model.recommend(log.users.ids))

    first_call = ours(cores)
    times = [(min(theirs(1), theirs(cores)), ours(cores), ours(1)) for _ in range(3 * repeats)]
    peers, threaded, single = zip(*times, strict=True)
    alone = model.recommend(log.users.ids)
    model.threads = cores
    same = alone.equals(model.recommend(log.users.ids))
    work, note = f"{work}, {factors} factors", f"the first call, which loads kernels, took {first_call:.2f} s"
    return [
        result(work, "implicit", peers, threaded, note),
        result(
            f"{work}, {cores} threads", "one thread", single, threaded, "identical" if same else "DIFFERENT"
        ),
    ]

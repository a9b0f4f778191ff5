"""Nightly retraining that keeps the last backtest's rerankers, against a fit from scratch every night."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline import read_log
from pipeline.config.models import trained_models
from pipeline.config.settings import Settings
from pipeline.data.cuts import Cut
from pipeline.evaluation.answering import later_lists, next_lists
from pipeline.evaluation.backtest import AtCut, System
from pipeline.evaluation.holdout import Answers, Holdout
from pipeline.evaluation.metrics import point_metrics, user_metrics
from pipeline.ranking.context import Context
from pipeline.recommender.classes import model_class
from pipeline.steps.reuse import USUAL_SHARE

GROWTH = 1.01
TESTED = 0.05  # Each night's lists are scored on so large a share of the log, from that night on.
METRICS = ["ndcg_at_10", "next/ndcg_at_10"]


def cuts(log, nights):
    """The first is the night before."""
    rows = (1 - TESTED) * len(log) / GROWTH ** np.arange(nights, -1, -1)
    return [Cut(*(int(log.time[int(end) - 1]) for end in (at, at + TESTED * len(log)))) for at in rows]


def scores(recommenders, past, window, threads):
    feedback = recommenders["scratch"].feedback
    context, holdout = Context.of(past, feedback, threads), Holdout.of(past, window, feedback)
    rankers = {label: found.ranker for label, found in recommenders.items()}
    later, soon = (
        later_lists(context, rankers, holdout, threads),
        next_lists(context, rankers, holdout, window),
    )
    found = {k: point_metrics(user_metrics(holdout, Answers(later[k], None, soon[k]))) for k in rankers}
    return {(metric, label): found[label][metric] for metric in METRICS for label in found}


def with_earlier_rerankers(tonight, earlier, settings):
    """As a run makes it. Its model would be the same as that of the fit from scratch."""
    system = System("kept", tonight.kind, {}, settings.feedback, ships=True)
    whole = AtCut([system], tonight.log, None, lambda *_: tonight.model)
    rankings = whole.with_rerankers(lambda _: earlier.ranker.ranking)
    return whole.outcome(whole.context(tonight.threads), rankings, None, tonight.threads).recommenders["kept"]


def simulate(log, kind, nights, share, threads):
    settings, tested = Settings(), None
    for night, cut in enumerate(cuts(log, nights)):
        past, window = cut.split(log)
        found = {"scratch": model_class(kind)().fit(past, threads=threads)}
        if tested is None or len(past) > (1 + share) * len(tested.log):
            tested = found["scratch"]
        found["kept"] = with_earlier_rerankers(found["scratch"], tested, settings)
        if night:
            yield {("grown", "%"): 100 * (len(past) / len(tested.log) - 1)} | scores(
                found, past, window, threads
            )


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.nights", description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--model", choices=trained_models(), default="dlda")
    parser.add_argument("--nights", type=int, default=30, help="each adds 1%% to the log (30)")
    parser.add_argument("--share", type=float, default=USUAL_SHARE, help="as `reuse_backtest` (%(default)s)")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    rows = list(simulate(read_log(args.log), args.model, args.nights, args.share, args.threads))
    table = pd.DataFrame(rows, range(1, len(rows) + 1), pd.MultiIndex.from_tuples(rows[0]))
    print(table.round(4).to_string())
    kept = table[table["grown", "%"] > 0][METRICS]
    halves = kept.groupby(np.where(kept.index <= args.nights // 2, "first half", "second half")).mean()
    print(f"\nMeans over the {len(kept)} nights that keep rerankers:")
    print(pd.concat([halves, kept.mean().to_frame("all").T]).round(4).to_string())


if __name__ == "__main__":
    main()

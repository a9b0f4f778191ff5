"""Measures what D-LDA loses when its fit has room for only the newest part of a log."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import pandas as pd

from benchmarks.exam import QUESTIONS, Exam
from pipeline import DLDA, read_log
from pipeline.data.earlier import EarlierEvents
from pipeline.data.earlier_writing import write_earlier
from pipeline.data.parts import PartedLog
from pipeline.evaluation.answering import later_lists, next_lists
from pipeline.evaluation.holdout import Answers
from pipeline.evaluation.intervals import compare, estimates
from pipeline.ranking.context import Context
from pipeline.ranking.feedback import Feedback


def newest(share, exam, folder):
    """Return that share of the training events, with the others as its earlier events."""
    start, path = int(exam.train.time[int(len(exam.train) * (1 - share))]), folder / "earlier.arrow"
    whole = PartedLog.of(exam.train)
    write_earlier(whole, start, Feedback.given(exam.train, exam.feedback).has_weight, path)
    return replace(whole.since(start), earlier=EarlierEvents.open(path))


def answers(log, exam, seed):
    """Return the lists of a model that is fitted on `log` as the one that a run ships would be."""
    model = DLDA().fit(log, seed=seed, exclude_seen=exam.exclude_seen)
    context, rankers = Context.of(log, model.feedback, None), {"": model.ranker}
    holdout = replace(exam.holdout, train=log)
    later = later_lists(context, rankers, holdout, None)
    return Answers(later[""], None, next_lists(context, rankers, holdout, exam.window)[""])


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.memory", description=__doc__)
    parser.add_argument("log")
    parser.add_argument("--share", type=float, default=0.25, help="of the events that have room (0.25)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--validation", action="store_true", help="test on the tenth before the last")
    args, rows = parser.parse_args(), []
    exam = Exam.validation_and_test(read_log(args.log))[0 if args.validation else 1]
    with tempfile.TemporaryDirectory() as folder:
        logs = exam.train, newest(args.share, exam, Path(folder))
        found = [answers(log, exam, args.seed) for log in logs]
    for question, metric in QUESTIONS.items():
        of_whole, of_part = (exam.per_user(each, question) for each in found)
        rows.append(
            {
                "question": question,
                "whole log": str(estimates(of_whole)[metric]),
                "newest part": str(estimates(of_part)[metric]),
                "gain": str(compare(of_part, of_whole, metric).gain),
            }
        )
    print(pd.DataFrame(rows).to_string(index=False))


if __name__ == "__main__":
    main()

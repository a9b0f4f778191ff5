"""Measures what D-LDA loses when its fit has room for only the newest part of a log."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import pandas as pd

from benchmarks.exam import QUESTIONS, Exam
from pipeline import read_log
from pipeline.data.earlier import EarlierEvents
from pipeline.data.earlier_writing import write_earlier
from pipeline.data.parts import PartedLog
from pipeline.evaluation.intervals import compare, estimates
from pipeline.ranking.feedback import Feedback


def with_room_for(share, exam, folder):
    """Return the same exam for models that are fitted on the newest `share` of its training events."""
    start, path = int(exam.train.time[int(len(exam.train) * (1 - share))]), folder / "earlier.arrow"
    whole = PartedLog.of(exam.log)
    write_earlier(whole, start, Feedback.given(exam.train, exam.feedback).has_weight, path)
    log = replace(whole.since(start), earlier=EarlierEvents.open(path))
    smaller = Exam(log, exam.cut, exam.exclude_seen)
    smaller.holdout = replace(exam.holdout, train=smaller.train)
    return smaller


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.memory", description=__doc__)
    parser.add_argument("log")
    parser.add_argument("--share", type=float, default=0.25, help="of the events that have room (0.25)")
    args, rows = parser.parse_args(), []
    _, whole = Exam.validation_and_test(read_log(args.log))
    with tempfile.TemporaryDirectory() as folder:
        part = with_room_for(args.share, whole, Path(folder))
        answers = [exam.answers([("dlda", {})])[0] for exam in (whole, part)]
    for question, metric in QUESTIONS.items():
        of_whole, of_part = (whole.per_user(each, question) for each in answers)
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

"""RecTools' SASRec on both questions. It needs an older NumPy than ours, so it has its own environment."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.exam import QUESTIONS, Exam
from pipeline.evaluation.holdout import Answers
from pipeline.ranking.feedback import Feedback

PYTHON = Path(__file__).parents[1] / ".venv-sasrec/bin/python"
SCRIPT = Path(__file__).with_name("sasrec_fit.py")
USERS_PER_STEP, STEPS = 128, (600, 1200, 2400, 4800)
# Every user is padded to this length, so it is the longest only where one user in twenty needs it.
SHORTEST_HISTORY, LONGEST_HISTORY = 32, 100


def history_length(log):
    return int(np.quantile(np.bincount(log.user), 0.95).clip(SHORTEST_HISTORY, LONGEST_HISTORY))


def answers_after(epochs, exam):
    """After each number of epochs. Like other peers, it leaves to popularity those it cannot know."""
    log = Feedback.of(exam.train, exam.feedback).interactions(exam.log)
    events = pd.DataFrame({"user": log.user, "item": log.item, "time": log.time})
    train = events[events["time"] <= exam.cut.time]
    moments = {
        "later": pd.Series(exam.cut.time + 1, exam.holdout.users.index),
        "next": exam.holdout.next_targets.groupby("user")["time"].first(),
    }
    questions = pd.concat(moments, names=["question", "id"]).rename("before").reset_index()
    questions["user"] = log.users.lookup(questions["id"])
    histories = questions.reset_index(names="row").merge(events, on="user").query("time < before")
    (fallback,) = exam.answers([("recent_popularity", {})])

    def answers(path):
        found = pd.read_csv(path).join(questions[["question", "id"]], on="row")
        found = found.assign(user=found["id"], item=pd.array(log.items.ids[found["item"]], "str"))
        later, soon = (
            pd.concat([own, rest[~rest["user"].isin(own["user"])]])
            for question, rest in (("later", fallback.lists), ("next", fallback.next_lists))
            for own in [found.loc[found["question"] == question, ["user", "item", "rank"]]]
        )
        return Answers(later, None, soon)

    with tempfile.TemporaryDirectory() as folder:
        train[["user", "item"]].to_csv(f"{folder}/train.csv", index=False)
        histories.sort_values("time", kind="stable")[["row", "item"]].to_csv(
            f"{folder}/asked.csv", index=False
        )
        numbers = int(exam.exclude_seen), history_length(exam.train), *epochs
        subprocess.run([PYTHON, "-P", SCRIPT, folder, *map(str, numbers)], check=True)
        return {count: answers(f"{folder}/{count}.csv") for count in epochs}


def compare(log):
    if not PYTHON.exists():
        sys.exit("SASRec has no environment yet. `make bench PARTS=sasrec` makes one.")
    _, test = Exam.validation_and_test(log)
    epochs = sorted({-(-steps * USERS_PER_STEP // len(test.train.users)) for steps in STEPS})
    # A second training to choose the epochs would double the time, so each number gets its own row.
    peers = {
        f"SASRec, {count} epochs": (answers, {"history": history_length(test.train)})
        for count, answers in answers_after(epochs, test).items()
    }
    return [row for question in QUESTIONS for row in test.table(question, peers)]

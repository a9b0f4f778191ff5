"""The benchmark's peers learn nothing from what they are tested on."""

from dataclasses import replace

import numpy as np

from benchmarks.accuracy import tuned
from benchmarks.exam import Exam
from pipeline.data.log import DAY, EventLog


def test_the_test_window_chooses_no_recipe(planted):
    log = planted.log
    scrambled = replace(log, item=np.r_[log.item[:-150], log.item[-150:][::-1]])
    first, second = (tuned("sequential_rules", *Exam.validation_and_test(each)) for each in (log, scrambled))
    assert [recipe for _, recipe in first.values()] == [recipe for _, recipe in second.values()]


def test_a_refitted_peer_knows_what_came_before_each_question_and_no_more():
    """A user a day has two items. In the last tenth, two users have each new pair."""
    pairs = [0] * 90 + [1, 1, 2, 2, 3, 3, 4, 4, 5, 5]
    rows = [(f"u{day:02}", f"{pair}-{n}", day * DAY + n) for day, pair in enumerate(pairs) for n in (0, 1)]
    _, test = Exam.validation_and_test(EventLog.from_columns(*map(np.array, zip(*rows, strict=True))))
    per_user = test.per_user(test.refitted("sequential_rules", {}, 50), "next")
    assert (per_user["next/ndcg_at_10"] == 1).tolist() == [False, True] * 5

from itertools import pairwise

import pandas as pd
import pytest

from pipeline.evaluation.gate import users_in_words
from pipeline.evaluation.holdout import Answers
from pipeline.evaluation.tested import count_tested, counted_under
from pipeline.reports.plots import label_dates, panels


def test_each_metric_counts_only_the_users_who_were_tested_on_it():
    per_user = pd.DataFrame(
        [
            ("a", 0, "new", 1, 1, 0),
            ("a", 1, "light", 0, 1, 0),
            ("b", 0, "heavy", 1, 0, 4),
            ("c", 1, "heavy", 0, 1, 0),
        ],
        columns=["user", "cut", "group", "ranked", "next/ranked", "rated"],
    )
    answers = [Answers(pd.DataFrame({"user": users}), None) for users in (["a", "b"], ["c"])]
    tested = count_tested(per_user, answers)
    metrics = ("recall_at_10", "next/ndcg_at_10", "rmse", "coverage_at_10")
    assert [tested["all"][counted_under(metric)] for metric in metrics] == [2, 2, 1, 3]
    assert [tested["light"][counted_under(metric)] for metric in metrics] == [0, 1, 0, 0]
    assert (
        users_in_words(tested["all"]["lists"], tested["returning"]["lists"]) == "2 users, 1 of them returning"
    )


@pytest.mark.parametrize("days", [0.1, 3, 9, 20, 50, 300, 4000])
def test_a_timelines_dates_do_not_touch(days):
    (panel,) = panels(1)
    start = pd.Timestamp("2023-05-26")
    panel.plot([start, start + pd.Timedelta(days=days)], [0, 1])
    label_dates(panel)
    panel.figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in panel.get_xticklabels()]
    assert len(boxes) >= 2 and all(left.x1 + 5 < right.x0 for left, right in pairwise(boxes))

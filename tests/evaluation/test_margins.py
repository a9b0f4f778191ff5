import numpy as np
import pandas as pd
import pytest

from pipeline.evaluation.gate import CHANCE
from pipeline.evaluation.holdout import LENGTHS
from pipeline.evaluation.jobs import LISTS
from pipeline.evaluation.margins import margins
from pipeline.evaluation.metrics import _ranking_sums, point_metrics

FLOOR = np.linspace(0.1, 0.3, 200)


def table(values):
    columns = {f"{name}_at_10": values for name in ("ndcg", "precision", "recall")}
    return pd.DataFrame({"user": range(len(values)), "group": "light", "ranked": 1.0, **columns})


@pytest.mark.parametrize(
    ("ours", "chance", "finding"),
    [
        (FLOOR * 1.2, 0, "better"),
        (FLOOR[::-1] + 0.001, 0, "level"),
        (FLOOR * 0.8, 0, "worse"),
        (FLOOR[:20] * 1.2, 0, "too few users"),
        (FLOOR * 1.2, 2, "noise"),
    ],
)
def test_only_a_shown_gain_counts_as_better(ours, chance, finding):
    floor = FLOOR[: len(ours)]
    (margin,) = margins(
        [LISTS], table(ours), {"recent_popularity": table(floor), CHANCE: table(chance * floor)}
    )
    assert (margin.finding, margin.floor) == (finding, "recent popularity")
    assert margin.comparison.gain.value == pytest.approx(ours.mean() - floor.mean())


def test_the_hit_rate_counts_a_user_once_and_only_the_first_ten_items():
    targets = pd.DataFrame({"user": list("aabcd"), "item": list("xyxxx")})
    lists = pd.DataFrame({"user": list("aabc"), "item": list("xyxx"), "rank": [1, 2, 10, 11]})
    assert point_metrics(_ranking_sums(targets, lists, LENGTHS))["hit_rate_at_10"] == 0.5

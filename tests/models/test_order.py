from collections import Counter

import numpy as np
import pytest

from pipeline.data.log import EventLog
from pipeline.kernels.order import most_equal, pair_order, pairs_among, stable_order
from pipeline.models.base import without_many_repeats


@pytest.mark.parametrize("size", [0, 1, 1024])
@pytest.mark.parametrize("step", [1, 10_000])
def test_counting_finds_what_sorting_does(size, step):
    first, second = np.random.default_rng(0).integers(40, size=(2, size)) * step
    assert stable_order(first).tolist() == np.argsort(first, kind="stable").tolist()
    assert pair_order(first, second).tolist() == np.lexsort((second, first)).tolist()
    counts = Counter(zip(first, second, strict=True))
    assert most_equal(first, second) == max(counts.values(), default=0)
    asked = np.random.default_rng(1).integers(-1, 42, size=(2, 500)) * step
    assert pairs_among(*asked, first, second).tolist() == [tuple(pair) in counts for pair in asked.T]


@pytest.mark.parametrize("most", [1, 3, 500])
def test_of_many_repeats_the_latest_ratings_stay_and_then_the_weightiest(most):
    random = np.random.default_rng(0)
    user, item = random.integers(10, size=(2, 400))
    log = EventLog.from_columns(user, item, np.arange(400), random.choice([1, 5, *[np.nan] * 4], 400))
    weight, rows = random.integers(1, 4, 400), np.arange(3, 400)
    frame = log.to_frame().assign(worth=np.where(np.isnan(log.rating), weight, 9)).iloc[rows]
    plain = frame.sort_values("worth", kind="stable").groupby(["user", "item"]).tail(most)
    assert without_many_repeats(log, rows, weight, most).tolist() == sorted(plain.index)

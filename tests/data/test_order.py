import numpy as np
import pytest

from pipeline.data.log import EventLog
from pipeline.data.order import stable_order
from pipeline.models.base import without_many_repeats


@pytest.mark.parametrize("size", [0, 1, 1024])
@pytest.mark.parametrize("step", [1, 2**49, 2**50, 2**60])
def test_the_order_is_a_stable_argsorts(size, step):
    codes = np.random.default_rng(0).integers(8, size=size) * step
    np.testing.assert_array_equal(stable_order(codes), np.argsort(codes, kind="stable"))


@pytest.mark.parametrize("most", [1, 3, 500])
def test_of_many_repeats_the_latest_ratings_stay_and_then_the_weightiest(most):
    random = np.random.default_rng(0)
    user, item = random.integers(10, size=(2, 400))
    log = EventLog.from_columns(user, item, np.arange(400), random.choice([1, 5, *[np.nan] * 4], 400))
    weight, rows = random.integers(1, 4, 400), np.arange(3, 400)
    frame = log.to_frame().assign(worth=np.where(np.isnan(log.rating), weight, 9)).iloc[rows]
    plain = frame.sort_values("worth", kind="stable").groupby(["user", "item"]).tail(most)
    assert without_many_repeats(log, rows, weight, most).tolist() == sorted(plain.index)

"""Different logs never share a snapshot."""

from itertools import combinations

import numpy as np
import pytest

from pipeline.data.log import EventLog
from pipeline.data.parts import PartedLog
from pipeline.steps import snapshots

NUMBERS, TEXTS = np.arange(6) % 3 + 1.0, list("ababab")
COLUMNS = {"rating": NUMBERS, "event": TEXTS, "quantity": NUMBERS, "basket": TEXTS}


def log_with(names):
    return EventLog.from_columns(list("uuuvvv"), list("ijkijk"), range(6), **{n: COLUMNS[n] for n in names})


def test_the_same_values_in_other_columns_have_another_digest():
    choices = [names for count in range(5) for names in combinations(COLUMNS, count)]
    assert len({log_with(names).digest() for names in choices}) == 16


@pytest.mark.parametrize(("first", "second"), [("rating", "quantity"), ("event", "basket")])
def test_a_column_that_is_read_in_another_role_does_not_overwrite_the_first_snapshot(first, second):
    stored = {
        role: snapshots.NewSnapshot("shop", PartedLog.of(log_with([role]))).publish()
        for role in (first, second)
    }
    for role, snapshot in stored.items():
        assert (
            snapshots.open_snapshot("shop", snapshot).whole().to_frame().equals(log_with([role]).to_frame())
        )

"""Walks a window of events, and stops at each question's moment."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pipeline.data.log import Array, EventLog
from pipeline.kernels.threads import blocks
from pipeline.ranking.counts import count
from pipeline.ranking.ranker import ROWS_PER_BLOCK
from pipeline.ranking.stage import Pace
from pipeline.ranking.state import State
from pipeline.ranking.timelines import Timelines


class Block(NamedTuple):
    rows: slice
    timelines: Timelines
    pace: Pace  # to be used once


class Replay:
    """It leaves the window's events in the state."""

    def __init__(self, state: State, window: EventLog) -> None:
        self.state, self.events = state, state.encode(window)
        self._precedents, self._counted = state.record(self.events), 0

    def blocks(self, user: Array, moment: Array) -> Iterator[Block]:
        """Each question knows the events strictly before its moment. The moments must not fall."""
        due = np.searchsorted(self.events.time, moment)
        for rows in blocks(len(user), ROWS_PER_BLOCK):

            def pace(run: Callable[[int, int], None], due: Array = due[rows]) -> None:
                for first, last in pairwise([*np.flatnonzero(np.diff(due, prepend=-1)).tolist(), len(due)]):
                    count(self.state.counts, self.events, self._precedents, self._counted, due[first], True)
                    self._counted = int(due[first])
                    run(first, last)

            yield Block(rows, self.state.timelines(user[rows], moment[rows]), pace)

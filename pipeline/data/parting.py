"""Sorts events that come in any order into stretches of time that each fit in memory.

A stretch is a span of 2**n microseconds that starts at a multiple of its length, and is halved while it has
too many events. So its ends stay where they are when the log grows at its end or loses its start.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.data.log import Array, Coded, Column, EventLog, Vocabulary
from pipeline.data.spill import Spill

_PAGES = 256  # in a full chunk


class _Run(NamedTuple):
    """One chunk's events in order of time, as consecutive pages."""

    start: int  # the place of its first page
    firsts: list[int]  # each page's first time
    lasts: list[int]
    events: int


class Sorter:
    """Takes chunks of events that share their vocabularies of users and items, and have the same fields."""

    def __init__(self, most: int) -> None:
        self._most, self._page_rows = most, max(most // _PAGES, 16)
        self._only: EventLog | None = None  # A single chunk stays as it is.
        self._runs: list[_Run] = []
        self._pages = Spill[pa.Table]()
        self._shared: tuple[Vocabulary, Vocabulary, tuple[float, float] | None]

    def add(self, log: EventLog, rows: Array) -> None:
        """Take the events at these rising positions."""
        if not len(rows):
            return
        if len(rows) < len(log):
            fields = {
                name: c.take(rows) if isinstance(c, Coded) else c[rows] for name, c in log.fields.items()
            }
            log = replace(log, user=log.user[rows], item=log.item[rows], time=log.time[rows], fields=fields)
        self._shared = log.users, log.items, log.declared_scale
        if self._only is None and not self._runs and len(log) <= self._most:
            self._only = log
            return
        if self._only is not None:
            self._write(self._only)
            self._only = None
        self._write(log)

    def stretches(self) -> Iterator[EventLog]:
        """Yield the events of one stretch after another. Within each, they are in no order.

        Only a stretch of a single timestamp has more than `most` events.
        """
        if self._only is not None:
            yield self._only
        else:
            total = sum(run.events for run in self._runs)
            yield from (self._between(*span) for span in self._spans(-(2**63), 2**63, 0, total))

    def _write(self, log: EventLog) -> None:
        columns = {"user": log.user, "item": log.item, "time": log.time}
        for name, column in log.fields.items():
            columns[name] = _texts(column) if isinstance(column, Coded) else column
        table, order = pa.table(columns), np.argsort(log.time)
        pages = [order[start : start + self._page_rows] for start in range(0, len(log), self._page_rows)]
        firsts, lasts = ([int(log.time[rows[at]]) for rows in pages] for at in (0, -1))
        self._runs.append(_Run(len(self._pages), firsts, lasts, len(log)))
        for rows in pages:
            self._pages.append(table.take(rows))

    def _spans(self, start: int, stop: int, before_start: int, before_stop: int) -> Iterator[tuple[int, int]]:
        """Yield the stretches from `start` up to `stop`, given how many events come before those times."""
        if before_stop - before_start > self._most and stop - start > 1:
            middle = (start + stop) // 2
            before_middle = sum(self._count_before(run, middle) for run in self._runs)
            yield from self._spans(start, middle, before_start, before_middle)
            yield from self._spans(middle, stop, before_middle, before_stop)
        elif before_stop > before_start:
            yield start, stop

    def _count_before(self, run: _Run, time: int) -> int:
        page = bisect_left(run.lasts, time)
        if page == len(run.lasts):
            return run.events
        within = _rows_before(self._pages[run.start + page], time) if run.firsts[page] < time else 0
        return page * self._page_rows + within

    def _between(self, start: int, stop: int) -> EventLog:
        pages = (
            self._pages[run.start + page]
            for run in self._runs
            for page in range(bisect_left(run.lasts, start), bisect_left(run.firsts, stop))
        )
        table = pa.concat_tables(page[_rows_before(page, start) : _rows_before(page, stop)] for page in pages)
        columns: dict[str, Column] = {
            name: Coded.of(column.to_pandas()) if column.type == pa.large_string() else np.array(column)
            for name, column in zip(table.column_names[3:], table.columns[3:], strict=True)
        }
        user, item, time = map(np.array, table.columns[:3])
        users, items, scale = self._shared
        return EventLog(users, items, user, item, time, columns, scale)


def _texts(column: Coded) -> pa.Array:
    return pa.array(column.vocabulary.ids, pa.large_string()).take(column.codes)


def _rows_before(page: pa.Table, time: int) -> int:
    return int(np.count_nonzero(np.asarray(page["time"]) < time))

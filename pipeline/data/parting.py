"""Sorts events that come in any order into stretches of time that each fit in memory.

A stretch is a span of 2**n microseconds that starts at a multiple of its length, and is halved while it has
too many events. So its ends stay where they are when the log grows at its end or loses its start.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.data.log import Array, Coded, Column, EventLog, Vocabulary
from pipeline.data.parts import PartedLog, joined
from pipeline.data.spill import Spill, spilled

_PAGES = 256  # in a full chunk
_START, _STOP = -(2**62), 2**62  # around all times


class _Run(NamedTuple):
    """One chunk's events in order of time, as consecutive pages."""

    start: int  # the place of its first page
    firsts: list[int]  # each page's first time
    lasts: list[int]
    events: int


class Sorter:
    """Takes chunks of events that have the same fields.

    `shares_ids` says that they also have the same vocabularies of users and items, which is quicker.
    """

    def __init__(self, most: int, shares_ids: bool = True) -> None:
        self._most, self._page_rows, self._shares_ids = most, max(most // _PAGES, 16), shares_ids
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
            spans = _spans(lambda time: sum(self._count_before(run, time) for run in self._runs), self._most)
            yield from (self._between(*span) for span in spans)

    def _write(self, log: EventLog) -> None:
        columns = {"user": log.user, "item": log.item, "time": log.time}
        ids = (
            {}
            if self._shares_ids
            else {"user": Coded(log.users, log.user), "item": Coded(log.items, log.item)}
        )
        for name, column in {**ids, **log.fields}.items():
            columns[name] = _texts(column) if isinstance(column, Coded) else column
        table, order = pa.table(columns), np.argsort(log.time)
        pages = [order[start : start + self._page_rows] for start in range(0, len(log), self._page_rows)]
        firsts, lasts = ([int(log.time[rows[at]]) for rows in pages] for at in (0, -1))
        self._runs.append(_Run(len(self._pages), firsts, lasts, len(log)))
        for rows in pages:
            self._pages.append(table.take(rows))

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
            for name, column in zip(table.column_names, table.columns, strict=True)
        }
        users, items, scale = self._shared
        user, item = (
            column if isinstance(column, Coded) else Coded(shared, column)
            for column, shared in ((columns.pop("user"), users), (columns.pop("item"), items))
        )
        return EventLog.of(user, item, np.asarray(columns.pop("time")), columns, scale)


def merged(logs: Sequence[PartedLog], most: int) -> PartedLog:
    """Return one log with the events of all, which share none, in stretches of up to `most` events."""

    def stretch(start: int, stop: int) -> EventLog:
        pieces = [piece for log in logs for piece in log.after(start - 1).until(stop - 1).logs()]
        return pieces[0] if len(pieces) == 1 else joined(pieces).ordered()

    spans = _spans(lambda time: sum(log.events_between(_START, time - 1) for log in logs), most)
    return spilled(stretch(*span) for span in spans)


def _spans(count_before: Callable[[int], int], most: int) -> Iterator[tuple[int, int]]:
    """Yield the start and the stop of each stretch, given how many events come before any time."""

    def within(start: int, stop: int, before_start: int, before_stop: int) -> Iterator[tuple[int, int]]:
        if before_stop - before_start > most and stop - start > 1:
            middle = (start + stop) // 2
            before_middle = count_before(middle)
            yield from within(start, middle, before_start, before_middle)
            yield from within(middle, stop, before_middle, before_stop)
        elif before_stop > before_start:
            yield start, stop

    return within(_START, _STOP, 0, count_before(_STOP))


def _texts(column: Coded) -> pa.Array:
    return pa.array(column.vocabulary.ids, pa.large_string()).take(column.codes)


def _rows_before(page: pa.Table, time: int) -> int:
    return int(np.count_nonzero(np.asarray(page["time"]) < time))

"""Holds served lists in memory, and writes them to their log in batches."""

import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from pipeline.data.list_ids import new_list_id
from pipeline.data.posted.connections import StoreError
from pipeline.data.units import SECOND
from pipeline.errors import InputError
from pipeline.online.results import start_of_last
from pipeline.online.served import Served, ServedLists
from pipeline.serving.metrics import Metrics
from pipeline.serving.problems import Problems

WRITE_SECONDS = 0.5
# A list that is younger than this, and not in the log, may still be in another worker's buffer.
UNSETTLED = 10 * SECOND
_MOST_ITEMS = 1_000_000
# Posts wait while a batch is written.
_BATCH = 2_000


class ListLog:
    """A request only adds to the buffer, so no fault of the store can hold it up."""

    def __init__(self, name: str, keep_days: float, metrics: Metrics, most_items: int = _MOST_ITEMS) -> None:
        self.store, self._keep_days, self._metrics = ServedLists(name), keep_days, metrics
        self._problems = Problems("Served lists fail at %s: %s")
        self._waiting: list[Served] = []
        self._room = most_items
        self._lock, self._writing = threading.Lock(), threading.Lock()

    @property
    def is_on(self) -> bool:
        return self._keep_days > 0

    @property
    def problem(self) -> str | None:
        return next(iter(self._problems.copy().values()), None)

    def add(self, lists: Sequence[Served]) -> None:
        """Put the lists in the buffer, or drop them if it is full."""
        if not self.is_on:
            return
        size = _size(lists)
        with self._lock:
            if size <= self._room:
                self._waiting += lists
                self._room -= size
                return
        self._metrics.logged.labels("dropped").inc(len(lists))
        self._note("buffering", "The buffer of served lists is full, so new ones are not logged.")

    def has_any(self, users: Sequence[str], start: int, stop: int) -> bool:
        """Return whether the buffer or the log has a list for any of these users between two times."""
        waiting = (served for served in self._waiting.copy() if start <= served.time < stop)
        return any(served.user in users for served in waiting) or self.store.has_any(users, start, stop)

    def write(self) -> None:
        """Write the lists that are waiting now. Those that cannot be written stay for the next call."""
        with self._writing:
            for _ in range(0, len(self._waiting), _BATCH):
                batch = self._waiting[:_BATCH]
                try:
                    self.store.append(batch)
                except StoreError as error:
                    self._note("writing", f"Served lists wait in memory. {error}")
                    return
                except InputError:  # The database's encoding cannot hold them, so waiting would not help.
                    self._metrics.logged.labels("dropped").inc(len(batch))
                else:
                    self._metrics.count_logged(batch)
                with self._lock:
                    del self._waiting[: len(batch)]
                    self._room += _size(batch)
            self._problems.clear("writing", "buffering")
            self._metrics.log_failing.set(0)

    def find(self, ids: Collection[str]) -> dict[str, Served]:
        """Return those of these lists that are in this buffer or in the log."""
        with self._lock:
            waiting = self._waiting.copy()
        own = {served.list: served for served in waiting if served.list in ids}
        return own | self.store.find(list_id for list_id in ids if list_id not in own)

    def expire(self) -> None:
        """Delete the lists that are older than the retention."""
        with suppress(StoreError):  # `write` reports a store that fails.
            self.store.expire(start_of_last(self._keep_days))

    def _note(self, part: str, cause: str) -> None:
        self._problems.note(part, cause)
        self._metrics.log_failing.set(1)


def lists_in(columns: Mapping[str, list[Any]], shared: Served) -> list[Served]:
    """Return the lists among an answer's columns, each with a new id. `shared` has what the columns lack."""
    # A table of similar items has no users, and a list for each item that was asked about.
    has_users, items = "user" in columns, columns.get("similar", columns["item"])
    lists, start, owners = [], 0, columns["user" if has_users else "item"]
    about, has_arms = shared[2:8], not columns.keys().isdisjoint(("arm", "version", "experiment"))
    for owner, own in groupby(owners):
        rows = slice(start, start := start + len(list(own)))
        served = Served(new_list_id(shared.time), owner if has_users else "", *about, items[rows])
        lists.append(_with_arms(served, columns, rows) if has_arms else served)
    return lists


def _with_arms(served: Served, columns: Mapping[str, list[Any]], rows: slice) -> Served:
    arm, arms = _one_or_each(columns.get("arm"), rows, "")
    version, versions = _one_or_each(columns.get("version"), rows, served.version)
    experiment, _ = _one_or_each(columns.get("experiment"), rows, "")
    return served._replace(experiment=experiment, arm=arm, arms=arms, version=version, versions=versions)


def _one_or_each(column: list[Any] | None, rows: slice, otherwise: str) -> tuple[str, list[str] | None]:
    """Return the value that the rows share and None, or else `otherwise` and each row's value."""
    if column is None:
        return otherwise, None
    values = list(map(str, column[rows]))
    return (values[0], None) if len(set(values)) == 1 else (otherwise, values)


def _size(lists: Sequence[Served]) -> int:
    return sum(len(served.items) for served in lists)

"""Measures whether a user's next event was in the list that they were served."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from pipeline.data.posted.store import Page

_MOST_ITEMS = 200_000
_LISTS_PER_USER = 8


class _Served(NamedTuple):
    model: str
    asked: int  # microseconds, by this machine's clock
    items: tuple[str, ...]


class Hits:
    """Each list is judged once, by the process that served it. The oldest that still wait are forgotten."""

    def __init__(self, most_items: int = _MOST_ITEMS) -> None:
        self.report: Callable[[str, bool], None] = lambda model, is_hit: None
        self._waiting: OrderedDict[str, list[_Served]] = OrderedDict()
        self._room, self._lock = most_items, threading.Lock()

    @property
    def is_idle(self) -> bool:
        return not self._waiting

    def note(self, model: str, users: Sequence[str], items: Sequence[str], asked: int) -> None:
        """Remember the rows of an answer, in which each user's list is together."""
        start = 0
        with self._lock:
            for user, own in groupby(users):
                end = start + len(list(own))
                served = _Served(model, asked, tuple(items[start:end]))
                self._keep(user, [*self._drop(user), served][-_LISTS_PER_USER:])
                start = end
            while self._room < 0:
                self._drop(next(iter(self._waiting)))

    def clear(self) -> None:
        with self._lock:
            for user in list(self._waiting):
                self._drop(user)

    def judge(self, page: Page) -> None:
        """Report each waiting list whose user has an event in the page.

        Events that were posted together and share a time, such as a basket's, count as one.
        """
        if not page.positions:
            return
        log = page.log
        events = page.received, log.users.ids[log.user], log.items.ids[log.item], log.time.tolist()
        steps: dict[str, dict[tuple[int, int], set[str]]] = defaultdict(dict)
        for received, user, item, time in zip(*events, strict=True):
            if user in self._waiting:
                steps[user].setdefault((received, time), set()).add(item)
        with self._lock:
            for user, had in steps.items():
                unjudged = []
                for served in self._drop(user):
                    items = next(
                        (items for (received, _), items in had.items() if received > served.asked), None
                    )
                    if items is None:
                        unjudged.append(served)
                    else:
                        self.report(served.model, not items.isdisjoint(served.items))
                self._keep(user, unjudged)

    def _keep(self, user: str, lists: list[_Served]) -> None:
        if lists:
            self._waiting[user] = lists
            self._room -= sum(len(served.items) for served in lists)

    def _drop(self, user: str) -> list[_Served]:
        if lists := self._waiting.pop(user, []):
            self._room += sum(len(served.items) for served in lists)
        return lists

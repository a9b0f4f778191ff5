"""Keeps the long lists that are the same for every user, such as the trending or an item's related items.

A user's own list is then such a list less what they may not be shown, which costs a page next to nothing.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pipeline.data.catalogue import Catalogue
from pipeline.data.log import UNKNOWN, Array
from pipeline.models.top_n import Lists
from pipeline.ranking.component import Statistic
from pipeline.ranking.queries import Queries
from pipeline.ranking.ranker import ListShape, Ranked
from pipeline.ranking.rules import Rules
from pipeline.ranking.rules.finishing import no_lists, shortened
from pipeline.ranking.rules.variants import is_spare

_LENGTH, _KEPT = 200, 4096
# Given a length and rules, it returns one list, and whether that is its own and not the fallback.
Make = Callable[[int, Rules], tuple[Lists, bool]]


class _Long(NamedTuple):
    item: Array  # one of each product
    score: Array
    is_own: bool


class CommonLists(Statistic):
    name = "common_lists"

    def lists(
        self,
        sources: Sequence[tuple[Hashable, Make]],
        queries: Queries,
        shape: ListShape,
        is_free: Array | None,
    ) -> Ranked:
        """Return each query's list from its source, whose key must tell it from any other.

        `is_free` is False for the items that no query may get.
        """
        n, rules, barred = shape.n, shape.rules, queries.barred
        lists, is_own = no_lists(len(queries), n), np.empty(len(queries), bool)
        digests = tuple(
            None if each is None else hash(each.tobytes()) for each in (rules.passes, rules.boost)
        )
        for row, (key, make) in enumerate(sources):
            is_open = np.ones(len(self.state.items), bool) if is_free is None else is_free.copy()
            is_open[barred.item[barred.start[row] : barred.start[row + 1]]] = False
            found = None
            if not rules.new_items:  # Which items are new changes with every event.
                long = self._long((key, digests), make, rules)
                found, is_own[row] = _first(long, is_open, n, rules), long.is_own
            if found is None:
                found, is_own[row] = make(n, rules.among(is_open))
            lists.item[row], lists.score[row] = found.item[0], found.score[0]
        return Ranked(lists, is_own, queries)

    def follow_items(self, changes: Catalogue, items: Array) -> None:
        self._kept[0].clear()

    @cached_property
    def _kept(self) -> tuple[OrderedDict[Hashable, _Long], threading.Lock]:
        return OrderedDict(), threading.Lock()

    def _long(self, key: Hashable, make: Make, rules: Rules) -> _Long:
        kept, lock = self._kept
        with lock:
            if found := kept.get(key):
                kept.move_to_end(key)
                return found
        (item, score), is_own = make(_LENGTH, Rules(rules.passes, boost=rules.boost))
        is_first = ~is_spare(item, rules.product)
        found = _Long(item[is_first], score[is_first], is_own)
        with lock:
            kept[key] = found
            if len(kept) > _KEPT:
                kept.popitem(last=False)
        return found


def _first(long: _Long, is_open: Array, n: int, rules: Rules) -> Lists | None:
    """Return the first `n` open items that keep to the limits, or None if there are not so many."""
    at = is_open[long.item].nonzero()[0]
    if len(at) < n:
        return None
    if not rules.caps:
        return Lists(long.item[None, at[:n]], long.score[None, at[:n]])
    lists = shortened(Lists(long.item[None, at], long.score[None, at]), n, Rules(caps=rules.caps))
    return None if lists.item[0, -1] == UNKNOWN else lists

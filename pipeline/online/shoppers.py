"""Simulated shoppers, each of whom is a user of a log at a random point of their history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.data.item_columns import numbers_in
from pipeline.data.log import SECOND, Array, EventLog
from pipeline.errors import InputError
from pipeline.models.histories import Histories
from pipeline.ranking.feedback import Feedback

Json = dict[str, Any]

_HISTORY, _WANTED = 20, 50  # events before and after the shopper's point
_CLICK_IF_WANTED, _CLICK_OTHERWISE, _PURCHASE_AFTER_CLICK = 0.6, 0.005, 0.3
_USUAL_PRICE = 20.0  # for an item that has none


@dataclass(frozen=True)
class Shopper:
    user: str
    history: list[Json]  # events, to be sent with each request
    wanted: frozenset[str]  # the items that the log's user went on to
    eagerness: float  # how likely they are to come back, relative to the others
    quantity: int  # of each item that they buy


class Shoppers:
    def __init__(self, log: EventLog, feedback: Feedback, seed: int) -> None:
        self._log, self._random = log, np.random.default_rng(seed)
        self._histories = Histories.of(log, feedback.is_target(log) & ~log.is_guest[log.user])
        self._users = np.flatnonzero(self._histories.lengths > 1)
        if not len(self._users):
            raise InputError("No user of this model's log has two events, so there is nobody to simulate.")
        self._prices = _prices(log)
        self.arrived: dict[str, Shopper] = {}

    def visitors(self, new: int, now: float) -> list[Shopper]:
        """Return so many new shoppers, and up to half as many who return. `now` is in Unix seconds."""
        earlier = list(self.arrived.values())
        waits = self._random.exponential(size=len(earlier)) / [each.eagerness for each in earlier]
        returning = [earlier[at] for at in np.argsort(waits)[: new // 2]]
        return returning + [self._arrival(now) for _ in range(new)]

    def reactions(self, rows: Sequence[Mapping[str, Any]], now: float) -> list[Json]:
        """Return the impressions, clicks and purchases that the rows of an answer lead to."""
        events = []
        for row in rows:
            shopper, rank = self.arrived[row["user"]], row["rank"]
            common = {"user": shopper.user, "list": row["list"], "timestamp": now}
            if rank == 1:
                events.append(common | {"event": "impression"})  # With no item, it is of the whole list.
            appeal = _CLICK_IF_WANTED if row["item"] in shopper.wanted else _CLICK_OTHERWISE
            if self._random.random() < appeal / np.log2(rank + 1):
                click = common | {"event": "click", "item": row["item"], "position": rank}
                events.append(click)
                if self._random.random() < _PURCHASE_AFTER_CLICK:
                    value = shopper.quantity * self._prices.get(row["item"], _USUAL_PRICE)
                    events.append(click | {"event": "purchase", "value": value})
        return events

    def _arrival(self, now: float) -> Shopper:
        histories, ids, user = self._histories, self._log.items.ids, f"simulated-{len(self.arrived) + 1}"
        own = histories.events(self._random.choice(self._users))
        point = int(self._random.integers(own.start + 1, own.stop))
        history = []
        for at in range(max(own.start, point - _HISTORY), point):
            age = (histories.time[point - 1] - histories.time[at]) / SECOND
            event = {"user": user, "item": ids[histories.item[at]], "timestamp": now - 1 - float(age)}
            rating = float(histories.rating[at])
            history.append(event if np.isnan(rating) else event | {"rating": rating})
        wanted = frozenset(ids[histories.item[point : min(point + _WANTED, own.stop)]])
        eagerness, quantity = self._random.lognormal(0, 1.5, 2)
        self.arrived[user] = Shopper(user, history, wanted, float(eagerness), int(np.ceil(quantity)))
        return self.arrived[user]


def _prices(log: EventLog) -> dict[str, float]:
    if not (log.catalogue and log.catalogue.has("price")):
        return {}
    prices: Array = numbers_in(log.catalogue, "price")
    pairs = zip(log.catalogue.ids.ids, prices.tolist(), strict=False)
    return {item: price for item, price in pairs if price > 0}

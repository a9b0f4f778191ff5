"""Finds the items of a refund that names only its order."""

from collections import defaultdict

from pipeline.data.events import checked_id
from pipeline.errors import InputError
from pipeline.online.events import StoredEvents
from pipeline.online.outcomes import Outcome, outcome_of
from pipeline.serving.segment.events import Record
from pipeline.serving.service import Service

_SIGNS = {Outcome.CONVERSION: 1, Outcome.REFUND: -1}


class Refunds:
    def __init__(self, service: Service) -> None:
        self._events, self._weights = StoredEvents(service.champions.name), service.settings.weights
        self._visitors = service.feed.visitors

    def of_order(self, refund: Record) -> list[Record]:
        """Return a refund of what is still paid for each item. A smaller `value` is shared out instead."""
        users, paid = self._visitors.logins.same_people([refund["user"]]), defaultdict[str, float](float)
        for event in self._events.of_basket(users, checked_id(refund["basket"])):
            paid[event.item] += _SIGNS.get(outcome_of(event, self._weights), 0) * abs(event.value or 0)
        left = {item: value for item, value in paid.items() if round(value, 6) > 0}
        if not left:
            raise InputError("This user has no such order with a value left to refund. Give its `products`.")
        share = 1 if refund["value"] is None else min(1, abs(refund["value"]) / sum(left.values()))
        return [refund | {"item": item, "value": -round(value * share, 6)} for item, value in left.items()]

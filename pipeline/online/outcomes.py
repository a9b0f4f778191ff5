"""Tells what an event is to the list that led to it."""

import re
from collections.abc import Mapping
from enum import Enum, auto

from pipeline.online.events import Event
from pipeline.ranking.feedback import weight_by_name
from pipeline.ranking.feedback.event_types import Meaning, meaning_of

# Shops also send a value with a removal from the cart, which gives no money back.
_NO_REFUND = re.compile("remov|delet|cart|basket")
_BEFORE_A_PURCHASE = (Meaning.VIEW, Meaning.CART, Meaning.CHECKOUT)


class Outcome(Enum):
    IMPRESSION = auto()
    CLICK = auto()  # any event that shows interest and is no conversion
    CONVERSION = auto()
    REFUND = auto()
    NONE = auto()


def outcome_of(event: Event, weights: Mapping[str, float]) -> Outcome:
    """Return an event's outcome. `weights` are those that the setting `event_weights` gives to types."""
    weight, meaning = weights.get(event.type, weight_by_name(event.type)), meaning_of(event.type)
    if weight == 0:
        return Outcome.IMPRESSION if meaning is Meaning.IMPRESSION else Outcome.NONE
    if weight < 0 or (event.quantity or 0) < 0 or (event.value or 0) < 0:
        return Outcome.REFUND if event.value and not _NO_REFUND.search(event.type) else Outcome.NONE
    is_paid = bool(event.value) and meaning not in _BEFORE_A_PURCHASE
    return Outcome.CONVERSION if is_paid or meaning is Meaning.PURCHASE else Outcome.CLICK

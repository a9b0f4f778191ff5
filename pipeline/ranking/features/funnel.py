"""Features of a shop's funnel: the items that the user has looked at, and not bought since."""

from collections.abc import Sequence

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.threads import kernel
from pipeline.ranking.candidates.base import Candidates
from pipeline.ranking.features.base import FeatureGroup, Listed
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.feedback.event_types import Meaning
from pipeline.ranking.queries import Queries
from pipeline.ranking.state.history import OwnItems
from pipeline.ranking.state.timelines import NEVER, Events
from pipeline.ranking.statistics.matches import Matches

# A shop's log has few purchases to learn from, so these weights matter.
_PRIOR = {"is_pending": 5.0, "rank": -0.6, "events": 1.3, "in_cart": 3.3, "is_saved": 2.3}
_PRIOR |= {"is_passed_over": -1.2, "targets": -1.0}
_VIEW, _CART, _CHECKOUT = int(Meaning.VIEW), int(Meaning.CART), int(Meaning.CHECKOUT)


class Funnel(FeatureGroup):
    """What the user did with the item short of a target event, such as a purchase.

    Such an event is *pending* until a target or a negative event on its item follows.

    Features:
        is_pending: Whether the item has a pending event. If not, all features but `targets` are 0.
        rank: The log of its place among the user's pending items, latest first.
        events: The log of the number of its pending events.
        in_cart: Whether a pending event put it in the cart.
        is_saved: Whether a pending event is neither that nor a view, such as a favourite.
        is_passed_over: Whether the user has had a target event on another item since.
        targets: The log of the number of the user's target events on it.
    """

    name = "funnel"
    is_always_finite = True
    features = ("is_pending", "rank", "events", "in_cart", "is_saved", "is_passed_over", "targets")
    priors = {"later": _PRIOR, "next": _PRIOR}
    absent_at_zero = True

    @classmethod
    def applies_to(cls, feedback: Feedback) -> bool:
        return bool(feedback.targets)

    def compute(self, queries: Queries, candidates: Candidates, out: Array) -> None:
        timelines, own = queries.timelines, queries.history.own
        values = np.zeros((len(own.item), len(self.features)), np.float32)
        _compute(timelines.start, timelines.events_as_tuple, own, queries.slots, values)
        Matches(own.start, own.item, values).look_up(queries, candidates.item, out)

    def explain(self, listed: Listed) -> Sequence[str | None]:
        flags = zip(listed.values["funnel.is_pending"], listed.values["funnel.in_cart"], strict=True)
        return [
            "put in the cart" if in_cart else "looked at" if pending else None for pending, in_cart in flags
        ]


@kernel
def _compute(start: Array, events: Events, own: OwnItems, slots: Array, values: Array) -> None:
    is_pending, rank, pending_events, in_cart, is_saved, is_passed_over, targets = range(7)
    closed_at = np.full(len(own.item), NEVER)
    for query in range(len(start) - 1):
        items = range(own.start[query], own.start[query + 1])
        for slot in items:
            slots[own.item[slot]] = slot
        last_target = NEVER
        for at in range(start[query], start[query + 1]):
            if events.seen[at]:
                last_target = events.time[at] if events.weight[at] > 0 else last_target
                closed_at[slots[events.item[at]]] = events.time[at]
                values[slots[events.item[at]], targets] += events.weight[at] > 0
        pending, later, time = 0, 0, NEVER
        for at in range(start[query + 1] - 1, start[query] - 1, -1):
            found = values[slots[events.item[at]]]
            if events.time[at] <= closed_at[slots[events.item[at]]]:
                continue
            if events.time[at] != time:  # Items that tie in time share a rank.
                later, time = pending, events.time[at]
            if not found[is_pending]:
                found[is_pending], found[rank], pending = 1, np.log(1 + later), pending + 1
                found[is_passed_over] = time <= last_target
            found[pending_events] += 1
            if events.meaning[at] != _VIEW:
                found[in_cart if _CART <= events.meaning[at] <= _CHECKOUT else is_saved] = 1
        for slot in items:
            slots[own.item[slot]] = UNKNOWN
            values[slot, pending_events] = np.log(1 + values[slot, pending_events])
            values[slot, targets] = np.log(1 + values[slot, targets])

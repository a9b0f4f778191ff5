"""What each event says of its user's interest, and whether lists may repeat an item."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from pipeline.config.feedback import FeedbackSettings
from pipeline.data.log import DAY, Array, EventLog
from pipeline.errors import InputError
from pipeline.kernels.order import pairs_among
from pipeline.ranking.event_weights import learn_weights

# Above this share of a log's targets, forbidding repeats would lose more than the new items gain.
REPEAT_SHARE = 0.15
_NEGATIVE = re.compile(
    r"refund|(^|[^a-z])(return(s|ed)?|skip(s|ped)?|hide|hidden|block(ed)?|report(ed)?)($|[^a-z])|cancel|remov|delet"
    r"|charge.?back|dislike|un.?(like|follow|favou?rite|subscribe|save|bookmark|star)|down.?vote|thumbs?.?down"
    r"|not.?interested|dismiss"
)


@dataclass(frozen=True)
class Feedback:
    exclude_seen: bool = True
    weights: dict[str, float] = field(default_factory=dict)  # by type
    targets: tuple[str, ...] = ()  # none: every type that shows interest
    usual_quantity: float = 1.0
    named: tuple[str, ...] = ()  # the types whose weights were given, and not learned

    @classmethod
    def of(cls, log: EventLog, settings: FeedbackSettings) -> "Feedback":
        """What `settings` leave open is decided from `log`."""
        found = cls.given(log, settings).as_of(log)
        if not (found.weight(log) > 0).any():
            raise InputError("No event of the log shows interest in an item. Check event_weights.")
        return found

    def as_of(self, log: EventLog) -> "Feedback":
        """With the same choices, and the weights that `log` teaches."""
        given = replace(self, weights={name: self.weights[name] for name in self.named}, usual_quantity=1.0)
        if log.quantity is not None and (positive := log.quantity[log.quantity > 0]).size:
            given = replace(given, usual_quantity=float(np.median(positive)))
        interest = given.weight(log) > 0
        if log.event is None or not interest.any():
            return given
        learned = learn_weights(log.take(interest), given.is_target(log)[interest])
        named = {name: -1.0 for name in log.event.vocabulary.ids if _NEGATIVE.search(name)}
        return replace(given, weights=learned | named | given.weights)

    @classmethod
    def given(cls, log: EventLog, settings: FeedbackSettings) -> "Feedback":
        """With no weight learned. That is enough to tell which events are targets."""
        given = cls(True, settings.weights, settings.target_events, named=tuple(settings.weights))
        if settings.exclude_seen == "auto":
            return replace(given, exclude_seen=given.repeat_share(log) <= REPEAT_SHARE)
        return replace(given, exclude_seen=settings.exclude_seen)

    def weight(self, log: EventLog) -> Array:
        """Each event's. It is below 0 for one that speaks against its item, and 0 for one to ignore."""
        weight = np.ones(len(log), dtype=np.float32)
        if log.event:
            types = log.event.vocabulary.ids
            by_type = [self.weights.get(name, -1.0 if _NEGATIVE.search(name) else 1.0) for name in types]
            weight = np.array(by_type, dtype=np.float32)[log.event.codes]
        if log.quantity is not None:
            size = np.nan_to_num(log.quantity / self.usual_quantity, nan=1)
            weight = np.where(size < 0, -abs(weight), weight * (abs(size) ** 0.25).clip(0.5, 2))
        return weight.astype(np.float32)

    def is_target(self, log: EventLog) -> Array:
        """For each event: whether a list is right to hold its item. One with no type is."""
        is_target = self.weight(log) > 0
        if self.targets and log.event:
            is_target &= np.isin(log.event.vocabulary.ids, ["", *self.targets])[log.event.codes]
        return is_target

    def is_seen(self, log: EventLog) -> Array:
        """For each event: whether `exclude_seen` bars its item. A mere view does not bar a purchase."""
        return np.asarray(self.is_target(log) | (self.weight(log) < 0))

    def has_seen(self, log: EventLog, user: Array, item: Array) -> Array:
        """For each pair of the log's codes, or UNKNOWN: whether an event of it `is_seen`."""
        seen = self.is_seen(log)
        return pairs_among(user, item, log.user[seen], log.item[seen])

    def interactions(self, log: EventLog) -> EventLog:
        """The events that show interest, with their weights."""
        weight = self.weight(log)
        weighed = replace(log, weight=weight)
        return weighed if (weight > 0).all() else weighed.take(weight > 0)

    def repeat_share(self, log: EventLog) -> float:
        """Of the days on which a user had an item, the share that were not the first.

        No user counts for more than 1 in 50 such days, so one account cannot decide it.
        """
        if log.most_repeats <= 1:
            return 0.0
        rows = self.is_target(log) & ~log.is_guest[log.user]
        pair = log.user[rows].astype(np.int64) * len(log.items) + log.item[rows]
        time = pd.Series(log.time[rows])
        day = (time - time.groupby(pair).transform("min")).to_numpy() // DAY
        days = pd.DataFrame({"pair": pair, "day": day}).drop_duplicates()
        user = days["pair"].to_numpy() // len(log.items)
        weight = np.minimum(1, len(days) / 50 / np.bincount(user)[user])
        return float(np.average(days["day"] > 0, weights=weight)) if len(days) else 0.0

    def describe(self, log: EventLog) -> list[str]:
        """What each type of `log`, and a negative quantity, was taken to mean."""
        lines = []
        if log.event:
            counts = np.bincount(log.event.codes)
            for code in np.argsort(-counts, kind="stable")[:20]:
                name = log.event.vocabulary.ids[code]
                lines.append(f"Event type {name[:60]!r} ({counts[code]:,}): {self._meaning(name)}.")
        if log.quantity is not None and (returns := np.count_nonzero(log.quantity < 0)):
            lines.append(f"A negative quantity ({returns:,}): speaks against the item.")
        return lines

    def _meaning(self, name: str) -> str:
        weight = self.weights.get(name, 1.0)
        if weight <= 0:
            return "speaks against the item" if weight else "ignored"
        is_target = not self.targets or name in ("", *self.targets)
        return f"interest, with weight {weight:.2g}; {'a target' if is_target else 'no target'} for lists"

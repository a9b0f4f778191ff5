"""What each event says of its user's interest, and whether lists may repeat an item."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from pipeline.config.feedback import ALL_TYPES, FeedbackSettings
from pipeline.data.log import DAY, UNKNOWN, Array, EventLog
from pipeline.errors import InputError
from pipeline.kernels.order import pairs_among
from pipeline.ranking.feedback.event_types import Meaning, meaning_of
from pipeline.ranking.feedback.event_weights import learn_weights
from pipeline.ranking.feedback.funnel import funnel_targets

# Above this share of a log's targets, forbidding repeats would lose more than the new items gain.
_REPEAT_SHARE = 0.15
# A shop's few repeat purchases are the easiest to foresee, so there they are forbidden only if hardly any
# occur.
_REPEAT_SHARE_IN_FUNNEL = 0.01
_LOOKS = (Meaning.VIEW, Meaning.INTEREST, Meaning.CART, Meaning.CHECKOUT)
_FIXED_WEIGHTS = {Meaning.IMPRESSION: 0.0, Meaning.NEGATIVE: -1.0}


def weight_by_name(name: str, otherwise: float = 1.0) -> float:
    """Return 0 for a type that is named like an impression, and -1 for one named like a refund or dislike."""
    return _FIXED_WEIGHTS.get(meaning_of(name), otherwise)


def with_funnel(log: EventLog, settings: FeedbackSettings) -> FeedbackSettings:
    """Return `settings`, with a shop's purchases as the targets if they name none and `log` is a funnel."""
    if settings.target_events:
        return settings
    interest = Feedback.given(log, settings.changed({"exclude_seen": True})).weight(log) > 0
    return settings.changed({"target_events": funnel_targets(log, interest)})


@dataclass(frozen=True)
class Feedback:
    exclude_seen: bool = True
    weights: dict[str, float] = field(default_factory=dict)  # for every type that the fit saw
    targets: tuple[str, ...] = ()  # none: every type of `weights` that shows interest
    usual_quantity: float = 1.0
    named: tuple[str, ...] = ()  # the types whose weights were given, and not learned
    has_details: bool = False  # whether the log has ratings, quantities or baskets, so is none of mere views

    @classmethod
    def of(cls, log: EventLog, settings: FeedbackSettings) -> "Feedback":
        """Decide from `log` all that `settings` leave open."""
        found = cls.given(log, with_funnel(log, settings)).as_of(log)
        if not (found.weight(log) > 0).any():
            raise InputError("No event of the log shows interest in an item. Check event_weights.")
        return found

    @classmethod
    def given(cls, log: EventLog, settings: FeedbackSettings) -> "Feedback":
        """Follow `settings` and the types' names, and learn no weight. That is enough to tell the targets."""
        weights = {name: weight_by_name(name) for name in _types(log)} | settings.weights
        has_details = any(column is not None for column in (log.rating, log.quantity, log.basket))
        targets = () if settings.target_events == ALL_TYPES else settings.target_events
        given = cls(True, weights, targets, named=tuple(settings.weights), has_details=has_details)
        if settings.exclude_seen == "auto":
            return replace(given, exclude_seen=given.repeat_share(log) <= given.most_repeat_share)
        return replace(given, exclude_seen=settings.exclude_seen)

    def as_of(self, log: EventLog) -> "Feedback":
        """Return the same choices, with the weights that `log` teaches."""
        named = {name: self.weights[name] for name in self.named}
        by_name = {name: weight_by_name(name) for name in [*self.weights, *_types(log)]}
        given = replace(self, weights=by_name | named, usual_quantity=1.0)
        if log.quantity is not None and (positive := log.quantity[log.quantity > 0]).size:
            given = replace(given, usual_quantity=float(np.median(positive)))
        interest = given.weight(log) > 0
        if log.event is None or not interest.any():
            return given
        learned = learn_weights(log.take(interest), given.is_target(log)[interest])
        return replace(given, weights=by_name | learned | named)

    @property
    def most_repeat_share(self) -> float:
        """The `repeat_share` up to which `exclude_seen=auto` forbids repeats."""
        is_funnel = any(meaning_of(name) not in (Meaning.VIEW, Meaning.INTEREST) for name in self.targets)
        return _REPEAT_SHARE_IN_FUNNEL if is_funnel else _REPEAT_SHARE

    def weight(self, log: EventLog) -> Array:
        """Return each event's weight: below 0 if it speaks against its item, and 0 if it is to be ignored."""
        weight = np.full(len(log), self._type_weight(""), np.float32)
        if log.event:
            weight = np.array([self._type_weight(name) for name in _types(log)], np.float32)[log.event.codes]
        if log.quantity is not None:
            size = np.nan_to_num(log.quantity / self.usual_quantity, nan=1)
            weight = np.where(size < 0, -abs(weight), weight * (abs(size) ** 0.25).clip(0.5, 2))
        return weight.astype(np.float32, copy=False)

    def has_weight(self, log: EventLog) -> Array:
        """Tell for each event whether it says anything of its user, as an impression does not."""
        return np.asarray(self.weight(log) != 0)

    def is_target(self, log: EventLog) -> Array:
        """Tell for each event whether a list is right to hold its item."""
        return self._is_target(log, self.weight(log))

    def is_seen(self, log: EventLog, weight: Array | None = None) -> Array:
        """Tell for each event whether `exclude_seen` bars its item. A mere view does not bar a purchase.

        weight: the events' `weight`, if the caller has it.
        """
        weight = self.weight(log) if weight is None else weight
        return np.asarray(self._is_target(log, weight) | (weight < 0))

    @property
    def has_impressions(self) -> bool:
        """Whether the log says what was shown."""
        return any(meaning_of(name) is Meaning.IMPRESSION for name, w in self.weights.items() if not w)

    def is_impression(self, log: EventLog) -> Array:
        """Tell for each event whether it only says that its item was shown."""
        return np.asarray((self.weight(log) == 0) & (self.meanings(log) == Meaning.IMPRESSION))

    def is_look(self, log: EventLog) -> Array:
        """Tell for each event whether it is named like interest, and only ignored as its type is new."""
        if log.event is None:
            return np.zeros(len(log), bool)
        looks = [name not in self.weights and meaning_of(name) in _LOOKS for name in _types(log)]
        return np.asarray(np.array(looks, bool)[log.event.codes] & (self.weight(log) == 0))

    def meanings(self, log: EventLog) -> Array:
        """Return each event's `Meaning`."""
        if log.event is None:
            return np.full(len(log), Meaning.OTHER, np.int8)
        return np.asarray(np.array([meaning_of(name) for name in _types(log)], np.int8)[log.event.codes])

    def _type_weight(self, name: str) -> float:
        """Return a type's weight. One that the fit never saw may mean anything, so mostly it is ignored."""
        if name in self.weights:
            return self.weights[name]
        understood = {Meaning.PURCHASE}
        if not self.weights:  # The log had no types, so its own events may have been of any usual kind.
            understood |= {Meaning.INTEREST} if self.has_details else {Meaning.INTEREST, Meaning.VIEW}
        return weight_by_name(name, float(not name or meaning_of(name) in understood))

    def _is_target(self, log: EventLog, weight: Array) -> Array:
        is_target = weight > 0
        if log.event:
            is_target &= np.array([self._is_target_type(name) for name in _types(log)], bool)[log.event.codes]
        return is_target

    def _is_target_type(self, name: str) -> bool:
        return not self.targets or name not in self.weights or name in ("", *self.targets)

    def has_seen(self, log: EventLog, user: Array, item: Array) -> Array:
        """For each pair of the log's codes, or UNKNOWN: whether an event of it `is_seen`."""
        seen = self.is_seen(log) & (log.item != UNKNOWN)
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
        weight = self._type_weight(name)
        if weight < 0:
            return "speaks against the item"
        if weight == 0:
            return "ignored" if name in self.named else "only shown, which is no sign of interest"
        target = "a target" if self._is_target_type(name) else "no target"
        return f"interest, with weight {weight:.2g}; {target} for lists"


def _types(log: EventLog) -> list[str]:
    return log.event.vocabulary.ids.tolist() if log.event else []

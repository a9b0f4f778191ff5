"""What a log's events mean, and which of them lists should hold."""

import math
from typing import Any, Literal

from pydantic import Field, field_validator

from pipeline.config.section import Section, names_in

ALL_TYPES = ("all",)  # as `target_events`


class FeedbackSettings(Section):
    """These are top-level keys of a run's settings, and keywords of `fit`."""

    exclude_seen: bool | Literal["auto"] = Field(
        "auto",
        description="Leave items that a user has already chosen out of their lists and test targets: true, "
        "false, or auto, which decides by how often users come back to an item on a later day.",
    )
    event_weights: tuple[str, ...] = Field(
        (),
        description="Weights for event types, such as view=1,purchase=5,refund=-1. Below 0 a type speaks "
        "against an item, and at 0 it is ignored. The others' are learned.",
    )
    target_events: tuple[str, ...] = Field(
        (),
        description="The event types that lists should predict, or all for every type that shows interest. "
        "Empty: purchases if the log is a shop's views, carts and purchases, and otherwise all.",
    )

    @property
    def weights(self) -> dict[str, float]:
        return dict(map(_weight, self.event_weights))

    @field_validator("exclude_seen", mode="before")
    @classmethod
    def _three_choices(cls, value: Any) -> Any:
        if isinstance(value, str):
            value = value.strip().lower()
            if value not in ("auto", "true", "false", "yes", "no", "on", "off", "1", "0"):
                raise ValueError("give auto, true or false")
        return value

    @field_validator("event_weights", "target_events", mode="before")
    @classmethod
    def _list_from_text(cls, value: Any) -> Any:
        return names_in(value)

    @field_validator("event_weights")
    @classmethod
    def _are_weights(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        if len(dict(map(_weight, entries))) < len(entries):
            raise ValueError("a type is given two weights")
        return entries


def _weight(entry: str) -> tuple[str, float]:
    name, _, number = entry.rpartition("=")
    try:
        weight = float(number)
    except ValueError:
        weight = math.nan
    if not name.strip() or not abs(weight) <= 1000:
        raise ValueError("give each type and a number from -1000 to 1000, such as view=1,purchase=5")
    return name.strip(), weight

"""How messages of Segment's tracking API become events and user attributes."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from pipeline.config.section import Section, names_in


class EventMapping(Section):
    """Says which messages become which events, and which of their properties hold the events' fields.

    A property inside another is named with a dot. The defaults are the names in Segment's e-commerce spec.
    """

    type: Literal["track", "page", "screen"] = "track"
    name: str | None = None  # For pages and screens, None stands for any.
    event: str = Field(max_length=1000)  # The empty text passes the messages over.
    products: str | None = None  # a list of objects that each give an event
    item: str | None = None
    list: str = "list_id"
    position: str = "position"
    quantity: str | None = None
    price: str | None = None  # of one unit
    value: str | None = None  # of the whole message
    rating: str | None = None
    basket: str | None = None

    @model_validator(mode="after")
    def _track_has_a_name(self) -> Self:
        if self.type == "track" and not self.name:
            raise ValueError("give the `name` of the tracked event, or `type` as page or screen")
        return self


class SegmentSettings(Section):
    item: str | None = Field(
        None, description="The property that holds an item's id. By default product_id, or else sku or id."
    )
    events: tuple[EventMapping, ...] = Field(
        (), description="Further messages to take as events: tables with `name`, `event` and `item`."
    )
    traits: tuple[str, ...] | None = Field(
        None,
        description="The traits of `identify` to keep as user attributes. By default, all but those that "
        "Segment reserves for names and contact details.",
    )

    @field_validator("traits", mode="before")
    @classmethod
    def _list_from_text(cls, value: Any) -> Any:
        return names_in(value) if isinstance(value, str | list) else value

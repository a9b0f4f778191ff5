"""The table of an event's optional fields.

Logs, the reading of files, the `columns.*` settings, posted events, the event store, snapshots and stored
models all follow this table. `pipeline.data.duplicates` says how the fields tell one event from another.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class EventField:
    """One optional field. An event that lacks it holds the empty text, or NaN for a number."""

    name: str
    # An id keeps its case, and a label is put in lower case. An object is held as JSON text.
    kind: Literal["number", "id", "label", "object"]
    # What a column of them holds, as in "the column of ...". It appears in the settings and in the HTTP docs.
    holds: str
    # Patterns for the names of a file's column, without case or punctuation, from the surest to the least
    # sure. With none, the field is read only from a column that its `columns.*` setting names.
    column_names: tuple[str, ...] = ()

    @property
    def is_text(self) -> bool:
        return self.kind != "number"


# Add new fields at the end. Snapshots are named by a digest that takes the fields in this order.
_TABLE = (
    EventField(
        "rating",
        "number",
        "ratings",
        (
            "ratings?|stars?|overall",
            "(user|star|book|movie|item|review|overall|my|your)(rating|score)|ratingvalue|reviewoverall",
            "score|rate|grade|vote",
        ),
    ),
    EventField(
        "event",
        "label",
        "event types, such as view or purchase",
        (
            "event(type|name)?",
            "(action|behaviou?r|interaction|activity|transaction)type|action|behaviou?r|interaction|activity",
            "type",
        ),
    ),
    EventField(
        "quantity",
        "number",
        "quantities",
        ("quantity|qty", "(item|product|order|lineitem)(quantity|qty)|(quantity|qty)ordered|units"),
    ),
    EventField(
        "basket",
        "id",
        "order or session ids",
        (
            "basket",
            "invoice|(basket|order|invoice|receipt)(id|uuid|key|no|number|code|idx)",
            "(transaction|cart)(id|uuid|key|no|number|code|idx)",
            "(user)?session|(session|visit)(id|uuid|key|no|number|code|idx)",
        ),
    ),
    EventField(
        "list",
        "id",
        "the ids of the lists in which items were shown",
        ("list|listid", "(impression|request|slate|ranking|recommendation)(id|uuid|key)"),
    ),
    EventField(
        "position",
        "number",
        "items' places in their lists",
        ("position", "(list|item|impression)(position|rank|index)|rank|slot"),
    ),
    EventField(
        "value",
        "number",
        "the money that events brought in",
        ("value|eventvalue|revenue", "(line|item)(total|revenue|value|amount)"),
    ),
    EventField("context", "object", "the circumstances of events, such as the device, as JSON objects"),
)
OPTIONAL_FIELDS = {field.name: field for field in _TABLE}

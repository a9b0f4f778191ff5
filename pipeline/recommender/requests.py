"""The requests that a recommender answers.

A field here is at once a keyword in a notebook, a flag of the command line, a key of the POST body and,
for `ListRequest`, a parameter of GET /recommend and of the MLflow model. This module imports no NumPy or
pandas, so that commands start quickly.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from pipeline.config.rules import MAX_CONDITION, Repeats
from pipeline.recommender.options import Form, Ids, IdTable, OptionalIds, Request, as_limits

MAX_BASKET = 1_000


class ListingRequest(Request):
    """What every request for lists of items takes: their length, and rules beside the standing ones."""

    n: int = Field(10, ge=1, description="The most items in a list.")
    allow: IdTable = Field(None, description="List only these items. If there are none, lists are empty.")
    deny: IdTable = Field(None, description="Never list these items.")
    where: str | None = Field(
        None, max_length=MAX_CONDITION, description="A SQL condition on the catalogue's columns."
    )
    max_per: Annotated[dict[str, NonNegativeInt] | None, BeforeValidator(as_limits), Form.LIMITS] = Field(
        None, description="For a column of the catalogue, the most items in a list that may share a value."
    )


class ListRequest(ListingRequest):
    """A request for each user's best items."""

    subject = "users"

    users: Ids = Field([], description="The users who each get a list.")
    basket: OptionalIds = Field(
        None,
        max_length=MAX_BASKET,
        description="Items in the users' basket now, which are not listed. Without users it is a guest's.",
    )
    events: Annotated[Any, Form.EVENTS] = Field(
        None, description="Fresh events. They inform only their own users' lists, and are not stored."
    )
    at: Any = Field(
        None,
        description="The moment of the request, as ISO 8601 or Unix time. The users' events after it are "
        "not used. By default it is the newest event's time.",
    )
    horizon: Literal["next", "later"] | None = Field(
        None,
        description="Whether to predict the very next item, or those of the time to come. By default it is "
        "next if there is `at` or a basket, or if the user has events that the fit has not seen.",
    )
    repeats: Repeats | None = Field(
        None,
        description="Whether lists hold items that the user has interacted with. By default, as "
        "`exclude_seen` says.",
    )
    variety: float | None = Field(
        None, ge=0, le=1, description="From 0 to 1, how far to avoid the items that many lists hold."
    )
    explain: bool = Field(False, description="Say what drove each score.")


class SimilarRequest(ListingRequest):
    """A request for the items that go with other items."""

    subject = "items"

    items: Ids = Field([], description="The items that each get a list.")
    basket: OptionalIds = Field(
        None, max_length=MAX_BASKET, description="In place of the items: several that get one list together."
    )
    kind: Literal["alike", "together"] | None = Field(
        None,
        description="`alike` could take an item's place, and `together` goes into one basket with it. "
        "By default it is alike, or together for a basket.",
    )

    @model_validator(mode="after")
    def _basket_stands_alone(self) -> Self:
        if self.basket and (self.items or self.kind == "alike"):
            raise ValueError("A basket stands in place of the items, and its kind is together.")
        return self


class AudienceRequest(Request):
    """A request for the users who are likeliest to interact with an item soon."""

    subject = "items"

    items: Ids = Field([], description="The items that each get a list of users.")
    n: int = Field(100, ge=1, description="The most users for an item. Guests are never among them.")
    repeats: Repeats | None = Field(
        None,
        description="Whether users who have interacted with the item are listed. By default, as "
        "`exclude_seen` says.",
    )

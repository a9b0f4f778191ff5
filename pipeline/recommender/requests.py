"""The requests that a recommender answers.

A field here is at once a keyword in a notebook, a flag of the command line, a key of the POST body and,
for `ListRequest`, a parameter of GET /recommend and of the MLflow model. This module imports no NumPy or
pandas, so that commands start quickly.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from pipeline.config.rules import MAX_CONDITION, Repeats
from pipeline.recommender.options import (
    Form,
    Ids,
    IdTable,
    OptionalIds,
    Request,
    RequestContext,
    as_limits,
    as_list,
)

MAX_BASKET = MAX_GIVEN = 1_000
MAX_SCENARIOS = 20


class ListingRequest(Request):
    """What every request for lists of items takes: their length, and rules beside the standing ones."""

    n: int = Field(10, ge=1, description="The most items in a list. By default it is the scenario's, or 10.")
    scenario: str | None = Field(
        None, description="A scenario of the project file, which gives the kind of list and more rules."
    )
    allow: IdTable = Field(None, description="List only these items. If there are none, lists are empty.")
    deny: IdTable = Field(None, description="Never list these items.")
    where: str | None = Field(
        None, max_length=MAX_CONDITION, description="A SQL condition on the catalogue's columns."
    )
    max_per: Annotated[dict[str, NonNegativeInt] | None, BeforeValidator(as_limits), Form.LIMITS] = Field(
        None, description="For a column of the catalogue, the most items in a list that may share a value."
    )
    context: RequestContext = Field(
        None, description="The circumstances, such as the device, for rules and for newcomers' lists."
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
    items: IdTable = Field(
        None,
        max_length=MAX_GIVEN,
        description="Your own list, such as a search result. The answer is these items in a new order, "
        "whatever `n` is, less those that a rule bars.",
    )
    item: Any = Field(
        None,
        description="The item on the page, which is not listed. A related or together scenario goes with it, "
        "and otherwise with the user's last item.",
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
    reasons: bool = Field(False, description="Give each item a reason that its reader may see.")


def _as_in_lists(name: str) -> Any:
    return ListRequest.model_fields[name]


class PageRequest(Request):
    """A request for several scenarios' lists for one visitor, with no item twice."""

    subject = "scenarios"

    scenarios: Annotated[list[str], BeforeValidator(as_list)] = Field(
        min_length=1,
        max_length=MAX_SCENARIOS,
        description="The scenarios to fill. An earlier one chooses first.",
    )
    user: Any = Field(None, description="The visitor. Without one, the page is a guest's.")
    item: Any = _as_in_lists("item")
    basket: OptionalIds = _as_in_lists("basket")
    deny: IdTable = _as_in_lists("deny")
    events: Annotated[Any, Form.EVENTS] = _as_in_lists("events")
    at: Any = _as_in_lists("at")
    context: RequestContext = _as_in_lists("context")
    explain: bool = _as_in_lists("explain")
    reasons: bool = _as_in_lists("reasons")

    @model_validator(mode="after")
    def _names_each_once(self) -> Self:
        if len(set(self.scenarios)) < len(self.scenarios):
            raise ValueError("A page holds each scenario once.")
        return self

    def list_request(self, scenario: str) -> ListRequest:
        """Return the request for one of its lists alone."""
        shared = {
            name: getattr(self, name) for name in self.model_fields_set & ListRequest.model_fields.keys()
        }
        users = [] if self.user is None else [self.user]
        return _NO_OPTIONS.model_copy(update=shared | {"users": users, "scenario": scenario})


_NO_OPTIONS = ListRequest()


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

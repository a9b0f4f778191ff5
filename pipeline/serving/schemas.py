"""The bodies of requests and answers, with the limits that hold over HTTP."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    StrictStr,
    create_model,
    model_validator,
)

from pipeline.config.event_fields import OPTIONAL_FIELDS
from pipeline.config.models import DEFAULT_FOR_LISTS, DEFAULT_FOR_RATINGS, trained_models
from pipeline.config.scenarios import MAX_LENGTH
from pipeline.data.ids import MAX_ID_BYTES
from pipeline.recommender import requests

MAX_BODY_BYTES = 2_000_000
MAX_BATCH = 1_000
MAX_ROWS = 10_000
MAX_AUDIENCES = 20
MAX_FILTER = 100_000
MAX_LIMITS = 10

Id = Annotated[StrictStr, Field(min_length=1, max_length=MAX_ID_BYTES)] | StrictInt
Time = Annotated[
    Annotated[StrictStr, Field(max_length=100)] | StrictInt | Annotated[float, Field(strict=True)],
    Field(description="ISO 8601, or Unix time.", examples=["2024-06-01T10:10:10Z"]),
]
if TYPE_CHECKING:
    Model = str
else:
    Model = Literal[*trained_models()]
Source = Literal["model", "fallback"]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Pair(Strict):
    user: Id
    item: Id
    timestamp: Time | None = None


class _RequiredOfEvent(Strict):
    user: Id | None = Field(None, description="May be left out if the event has a basket.")
    item: Id | None = Field(None, description="A posted `impression` without it stands for its whole `list`.")
    timestamp: Time


_FIELD_TYPES = {
    "number": float,
    "id": Id,
    "label": Annotated[StrictStr, Field(max_length=1000)],
    "object": dict[str, Any],
}

if TYPE_CHECKING:

    class Event(_RequiredOfEvent):
        def __getattr__(self, optional_field: str) -> Any: ...

else:
    Event = create_model(
        "Event",
        __base__=_RequiredOfEvent,
        **{
            name: (_FIELD_TYPES[field.kind] | None, Field(None, description=f"For {field.holds}."))
            for name, field in OPTIONAL_FIELDS.items()
        },
    )

Events = Annotated[list[Event], Field(max_length=MAX_ROWS, description="Folded in for this request only.")]


def limited(request: type[BaseModel], name: str, **limits: Any) -> Any:
    """Return the request's field with its default and description, and with these limits."""
    field = request.model_fields[name]
    return Field(field.default, description=field.description, **limits)


# The three bodies below inherit every option of their requests. They restate only those with a limit.


class Listing(requests.ListingRequest):
    model: Model = DEFAULT_FOR_LISTS
    n: int = limited(requests.ListingRequest, "n", ge=1, le=MAX_LENGTH)
    allow: list[Id] | None = limited(requests.ListingRequest, "allow", max_length=MAX_FILTER)
    deny: list[Id] | None = limited(requests.ListingRequest, "deny", max_length=MAX_FILTER)
    max_per: dict[str, Annotated[StrictInt, Field(ge=1)]] | None = limited(
        requests.ListingRequest, "max_per", max_length=MAX_LIMITS
    )


class RecommendRequest(Listing, requests.ListRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"users": ["7"], "n": 10}]})

    users: list[Id] = limited(requests.ListRequest, "users", max_length=MAX_BATCH)
    basket: list[Id] | None = limited(requests.ListRequest, "basket", max_length=requests.MAX_BASKET)
    items: list[Id] | None = limited(requests.ListRequest, "items", max_length=requests.MAX_GIVEN)
    item: Id | None = limited(requests.ListRequest, "item")
    events: Events = []
    at: Time | None = limited(requests.ListRequest, "at")

    @model_validator(mode="after")
    def _names_someone(self) -> Self:
        if not (self.users or self.basket or self.items or self.item is not None):
            raise ValueError("users: Field required, unless there is a guest's basket")
        return self


class Item(BaseModel):
    """Any other key is a column too. One that is left out stays as it is, and null blanks it."""

    model_config = ConfigDict(extra="allow")

    item: Id
    title: Any = None
    category: Any = None
    text: Any = None
    price: Any = None
    available: Any = Field(None, description="False keeps the item out of every list.")


class ItemsRequest(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{"items": []}]})

    items: list[Item] = Field(max_length=MAX_ROWS)


class EventsRequest(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{"events": []}]})

    events: list[Event] = Field(max_length=MAX_ROWS)


class SimilarRequest(Listing, requests.SimilarRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"items": ["1"], "n": 10}]})

    items: list[Id] = limited(requests.SimilarRequest, "items", max_length=MAX_BATCH)
    basket: list[Id] | None = limited(requests.SimilarRequest, "basket", max_length=requests.MAX_BASKET)

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.items or self.basket):
            raise ValueError("items: Field required, unless there is a basket")
        return self


class AudienceRequest(requests.AudienceRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"items": ["1"], "n": 10}]})

    model: Model = DEFAULT_FOR_LISTS
    items: list[Id] = Field(min_length=1, max_length=MAX_AUDIENCES)
    n: int = limited(requests.AudienceRequest, "n", ge=1, le=MAX_ROWS)


class ForgetRequest(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{"users": ["example"], "yes": False}]})

    users: list[Id] = Field(min_length=1, max_length=MAX_ROWS)
    yes: StrictBool = Field(False, description="Without it nothing changes, and the answer says what would.")


class PredictRequest(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{"pairs": [{"user": "7", "item": "1"}]}]})

    model: Model = DEFAULT_FOR_RATINGS
    pairs: list[Pair] = Field(min_length=1, max_length=MAX_ROWS)
    events: Events = []


class Ranked(BaseModel):
    item: str
    rank: int
    score: float
    source: Source
    title: str | None = None
    list: str = Field(description="The id of the row's list. Send it with the events that the list leads to.")


class Recommendation(Ranked):
    user: str
    arm: Literal["champion", "challenger", "baseline"] | None = Field(
        None, description="Whose item it is, during an experiment or with a share on the baseline."
    )
    explanation: str | None = None
    reason: str | None = None
    reason_item: str | None = None
    reason_title: str | None = None
    reason_text: str | None = None


class Similar(Ranked):
    similar: str


class Prospect(BaseModel):
    item: str
    user: str
    rank: int
    score: float


class Prediction(BaseModel):
    user: str
    item: str
    prediction: float
    source: Source


class Answer(BaseModel):
    model: str
    version: int


class Recommendations(Answer):
    results: list[Recommendation]


class Similars(Answer):
    results: list[Similar]


class Audience(Answer):
    results: list[Prospect]


class Predictions(Answer):
    results: list[Prediction]


class Receipt(BaseModel):
    accepted: int = Field(
        description="The batch's events, with one for each item of a whole list. All are on disk."
    )
    new: int = Field(description="Those that the store did not hold yet.")
    unknown_lists: list[str] = Field([], description="Those whose impressions were left out. Absent if none.")


class ItemsReceipt(BaseModel):
    accepted: int = Field(description="The items of the batch. All of them are on disk.")


class Erasure(BaseModel):
    removed: list[str]
    failed: list[str] = Field(
        description="What keeps the erasure from being complete. Mend it and ask again."
    )
    waits_for_run: bool = Field(description="A run is under way, and erases the rest when it ends.")
    unknown: list[str] = Field(description="Users with no event in the last accepted log, and none posted.")


class Health(BaseModel):
    status: Literal["ok", "degraded", "no champion"]
    versions: dict[str, int]
    problems: dict[str, str]

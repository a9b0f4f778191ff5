"""Requests and answers, with their limits."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictInt, StrictStr

MAX_BODY_BYTES = 2_000_000
MAX_BATCH = 1_000
MAX_ROWS = 10_000
MAX_LENGTH = 100
MAX_FILTER = 100_000

Id = Annotated[StrictStr, Field(min_length=1, max_length=1000)] | StrictInt
Time = Annotated[
    Annotated[StrictStr, Field(max_length=100)] | StrictInt | Annotated[float, Field(strict=True)],
    Field(description="ISO 8601, or Unix time.", examples=["2024-06-01T10:10:10Z"]),
]
Model = Literal["dlda", "temporalmf"]
Source = Literal["model", "fallback"]
Length = Annotated[int, Field(ge=1, le=MAX_LENGTH, description="Items per list.")]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Pair(Strict):
    user: Id
    item: Id
    timestamp: Time | None = None


class Event(Strict):
    user: Id
    item: Id
    rating: float | None = None
    timestamp: Time


Events = Annotated[list[Event], Field(max_length=MAX_ROWS, description="Folded in for this request only.")]


class Listing(Strict):
    model: Model = "dlda"
    n: Length = 10
    allow: list[Id] | None = Field(None, max_length=MAX_FILTER, description="List only these items.")
    deny: list[Id] | None = Field(None, max_length=MAX_FILTER, description="Never list these items.")


class RecommendRequest(Listing):
    model_config = ConfigDict(json_schema_extra={"examples": [{"users": ["7"], "n": 10}]})

    users: list[Id] = Field(min_length=1, max_length=MAX_BATCH)
    events: Events = []
    explain: bool = False


class SimilarRequest(Listing):
    model_config = ConfigDict(json_schema_extra={"examples": [{"items": ["1"], "n": 10}]})

    items: list[Id] = Field(min_length=1, max_length=MAX_BATCH)


class PredictRequest(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{"pairs": [{"user": "7", "item": "1"}]}]})

    model: Model = "temporalmf"
    pairs: list[Pair] = Field(min_length=1, max_length=MAX_ROWS)
    events: Events = []


class Ranked(BaseModel):
    item: str
    rank: int
    score: float
    source: Source
    title: str | None = None


class Recommendation(Ranked):
    user: str
    explanation: str | None = None


class Similar(Ranked):
    similar: str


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


class Predictions(Answer):
    results: list[Prediction]


class Health(BaseModel):
    status: Literal["ok", "degraded", "no champion"]
    versions: dict[str, int]
    problems: dict[str, str]

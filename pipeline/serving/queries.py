"""Turns the query string of GET /recommend into the body that POST /recommend takes."""

import re
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.datastructures import QueryParams

from pipeline.data.ids import as_id
from pipeline.data.log import Vocabulary
from pipeline.errors import InputError
from pipeline.recommender.options import Form, as_limits
from pipeline.recommender.requests import ListRequest
from pipeline.serving.schemas import RecommendRequest

_FORMS = {"model": Form.VALUE} | {option.name: option.form for option in ListRequest.options()}
_ITEM_LISTS = [name for name, form in _FORMS.items() if form in (Form.IDS, Form.ID_TABLE)]
_NAMES = ["user", *(name for name, form in _FORMS.items() if form is not Form.EVENTS)]


def body_of_query(query: QueryParams) -> RecommendRequest:
    """Return the checked request. Nothing in the query is ignored: what cannot be used is an error."""
    values: dict[str, Any] = {"users": query.getlist("user") + query.getlist("users")}
    for name in query.keys() - {"user", "users"}:
        values[name] = _value(name, query.getlist(name))
    if "at" in values:
        # The + of an offset that was not escaped arrives as a space.
        values["at"] = re.sub(r"(?<=:\d\d)(\.\d+)? (?=\d\d(:?\d\d)?$)", r"\1+", values["at"]) or None
    return _checked(values)


def _checked(values: dict[str, Any]) -> RecommendRequest:
    try:
        return RecommendRequest.model_validate(values)
    except ValidationError as error:
        problems = [problem | {"loc": ("query", *problem["loc"])} for problem in error.errors()]
        raise RequestValidationError(problems) from None


def _value(name: str, texts: list[str]) -> Any:
    form = _FORMS.get(name)
    if form is None:
        raise InputError(f"There is no parameter {name!r:.60}. They are {', '.join(_NAMES)}.")
    if form is Form.EVENTS:
        raise InputError(f"A query string cannot hold {name}. Use POST /recommend.")
    if form is Form.LIMITS:
        return as_limits(",".join(texts))
    if form is Form.OBJECT:
        return ",".join(texts)
    if name in _ITEM_LISTS:
        return [text for text in texts if text]
    if len(texts) > 1:
        raise InputError(f"The parameter {name} is given {len(texts)} times, and takes one value.")
    return texts[0]


def with_commas_split(request: RecommendRequest, items: Vocabulary) -> RecommendRequest:
    """Read `deny=1,2` and its like as two items, unless `1,2` is itself an item's id."""

    def parts(text: str) -> list[str]:
        return [text] if as_id(text, items) in items else [part for part in text.split(",") if part]

    lists = {name: texts for name in _ITEM_LISTS if (texts := getattr(request, name))}
    if not any("," in text for texts in lists.values() for text in texts):
        return request
    split = {name: [part for text in texts for part in parts(text)] for name, texts in lists.items()}
    return _checked(request.model_dump(exclude_unset=True) | split)


def _parameter(name: str) -> dict[str, Any]:
    """Describe one parameter for the OpenAPI page."""
    schema = _BODY["users" if name == "user" else name]
    description = schema.get("description", "")
    if _FORMS.get(name) is Form.LIMITS:
        schema, description = {"type": "string"}, f"{description} Write it as category=2,brand=1."
    elif _FORMS.get(name) is Form.OBJECT:
        schema, description = {"type": "string"}, f"{description} Write it as device=mobile,country=DK."
    elif name in _ITEM_LISTS:
        schema = {"type": "array", "items": {"type": "string"}}
    elif name in ("user", "item", "at"):
        schema = {"type": "string"}
    return {"name": name, "in": "query", "description": description, "schema": schema}


_BODY = RecommendRequest.model_json_schema()["properties"]
QUERY_PARAMETERS = [_parameter(name) for name in _NAMES]

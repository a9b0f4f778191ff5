"""Checks what is said about a visitor: a user's attributes, or the context of a request or an event.

Values are personal data, so no message here repeats one.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

from pipeline.data.ids import tidy
from pipeline.errors import InputError

MAX_ATTRIBUTES = 100
MAX_NAME = 100
MAX_TEXT = 2_000
MAX_VALUES = 100
_MAX_DEPTH = 3
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")

# Each name has a tuple of texts. It holds one for a plain value, several for a list, and none for a blank.
Attributes = Mapping[str, tuple[str, ...]]


def as_attributes(given: Any) -> Attributes:
    """Return an object's values by their names in lower case, or raise an InputError that names a bad one.

    The keys of an inner object are joined to its name, so {"device": {"type": "tv"}} has `device_type`.
    """
    if not isinstance(given, Mapping):
        raise InputError('It must be an object, such as {"device": "mobile"}.')
    attributes = {}
    for name, value in _flattened(given, "", 1):
        try:
            attributes[name] = _texts(value)
        except InputError as error:
            raise InputError(f"{name!a} {error}") from None
        if len(attributes) > MAX_ATTRIBUTES:
            raise InputError(f"It may have at most {MAX_ATTRIBUTES} names.")
    return attributes


def as_context(given: Any) -> Attributes:
    """Do what `as_attributes` does, for an object or its JSON text. Blanks are left out."""
    if isinstance(given, str):
        try:
            given = json.loads(given or "{}")
        except (ValueError, RecursionError):
            given = None
    return {name: values for name, values in as_attributes(given).items() if values}


def context_text(given: Any) -> str:
    """Return a context as the one JSON text that an event holds for it, which is empty if it says nothing."""
    context = {name: values[0] if len(values) == 1 else values for name, values in as_context(given).items()}
    return json.dumps(context, ensure_ascii=False, sort_keys=True, separators=(",", ":")) if context else ""


def attribute_name(text: str) -> str:
    """Return a name as it is kept, so that its case does not matter."""
    return tidy(text).lower()


def _flattened(given: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in given.items():
        name = attribute_name(key) if isinstance(key, str) else ""
        if not name or len(prefix + name) > MAX_NAME or _UNSTORABLE.search(name):
            raise InputError(f"Each name must be text of 1 to {MAX_NAME} characters.")
        if isinstance(value, Mapping) and depth < _MAX_DEPTH:
            yield from _flattened(value, f"{prefix}{name}_", depth + 1)
        else:
            yield prefix + name, value


def _texts(value: Any) -> tuple[str, ...]:
    value = value.tolist() if hasattr(value, "tolist") else value
    members = value if isinstance(value, list | tuple) else [value]
    if len(members) > MAX_VALUES:
        raise InputError(f"has more than {MAX_VALUES} values.")
    texts = tuple(dict.fromkeys(text for member in members if (text := _text(member))))
    if sum(map(len, texts)) > MAX_TEXT:
        raise InputError(f"is longer than {MAX_TEXT:,} characters.")
    return texts


def _text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        if not math.isfinite(value):
            raise InputError("is not a finite number.")
        return str(value).removesuffix(".0")
    if not isinstance(value, str | Real | Decimal) and not hasattr(value, "isoformat"):
        raise InputError("must be text, a number, true, false, null, or a list of those.")
    if _UNSTORABLE.search(str(value)):
        raise InputError("holds a NUL character, or is not valid Unicode.")
    return tidy(str(value))

"""Ids that arrive as values, not as text in a file."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

from pipeline.errors import InputError


def as_ids(values: Iterable[Any]) -> list[str]:
    """Text stays as it is, and the integer 7 means "7"."""
    ids = []
    for value in values:
        if isinstance(value, str):
            ids.append(value)
        elif isinstance(value, Integral) or (isinstance(value, float) and value.is_integer()):
            ids.append(str(int(value)))
        else:
            raise InputError(f"An id must be text or a whole number, not {value!r}.")
    return ids

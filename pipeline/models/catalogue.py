"""The classes behind the table of models. A kind's code is imported on first use."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from pipeline.config.models import entry

if TYPE_CHECKING:
    from pipeline.models.base import Model


def model_type(kind: str) -> "type[Model[Any, Any]]":
    """Return the class that fits and scores for `kind`."""
    found: type[Model[Any, Any]] = resolve_name(entry(kind).path)
    return found

"""The classes behind the table of models. A kind's code is imported when it is asked for."""

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from pipeline.config.models import entry

if TYPE_CHECKING:
    from pipeline.models.base import Model
    from pipeline.recommender.recommender import Recommender


def model_type(kind: str) -> "type[Model[Any, Any]]":
    """The class that fits and scores for `kind`."""
    found: type[Model[Any, Any]] = resolve_name(entry(kind).path)
    return found


def model_class(kind: str) -> "type[Recommender]":
    """The class that answers for `kind`, as `pipeline.DLDA` does for `dlda`."""
    from pipeline.recommender.classes import recommender_class

    found: type = model_type(kind)
    return recommender_class(found)


def load_model(folder: Path | str) -> "Recommender":
    """The model that `save` wrote to `folder`. Damage raises InputError."""
    from pipeline.recommender.loading import load

    return load(Path(folder))

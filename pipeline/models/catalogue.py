"""Every kind of model, by name. A kind's code is imported when it is asked for."""

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from pipeline.errors import InputError

if TYPE_CHECKING:
    from pipeline.models.base import Recommender

KINDS = {
    "dlda": "pipeline.models.dlda.model:DLDA",
    "temporalmf": "pipeline.models.temporalmf.model:TemporalMF",
    "popularity": "pipeline.models.baselines.popularity:Popularity",
    "recent_popularity": "pipeline.models.baselines.popularity:RecentPopularity",
    "biases": "pipeline.models.baselines.biases:Biases",
    "titemknn": "pipeline.models.comparison.titemknn:TItemKNN",
    "tuserknn": "pipeline.models.comparison.tuserknn:TUserKNN",
    "elda": "pipeline.models.comparison.elda:ELDA",
    "pmf": "pipeline.models.comparison.factorization:PMF",
    "socialmf": "pipeline.models.comparison.factorization:SocialMF",
    "tagmf": "pipeline.models.comparison.factorization:TagMF",
    "bptf": "pipeline.models.comparison.bptf:BPTF",
    "timesvdpp": "pipeline.models.comparison.timesvd:TimeSVDpp",
    "ease": "pipeline.models.comparison.ease:EASE",
}


def model_class(kind: str) -> "type[Recommender[Any]]":
    if kind not in KINDS:
        raise InputError(f"Unknown model {kind!r}. Choose from {', '.join(KINDS)}.")
    found: type[Recommender[Any]] = resolve_name(KINDS[kind])
    return found


def load_model(folder: Path | str) -> "Recommender[Any]":
    """The model that `save` wrote there. Damage raises InputError."""
    from pipeline.models.storage import read_model

    description, log, arrays = read_model(Path(folder))
    return model_class(description["kind"]).restored(description, log, arrays)

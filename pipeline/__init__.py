"""Time-aware recommenders."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.config.ranker import RankerSettings
    from pipeline.config.section import ModelSettings
    from pipeline.data.reading import read_log
    from pipeline.models.base import Items, Model, Training
    from pipeline.models.histories import Histories
    from pipeline.ranking.candidates.base import CandidateSource
    from pipeline.ranking.features.base import FeatureGroup
    from pipeline.recommender.classes import DLDA, TemporalMF, model_class
    from pipeline.recommender.loading import load_model
    from pipeline.steps.erasure import forget

__all__ = [
    "DLDA",
    "CandidateSource",
    "FeatureGroup",
    "Histories",
    "Items",
    "Model",
    "ModelSettings",
    "RankerSettings",
    "TemporalMF",
    "Training",
    "forget",
    "load_model",
    "model_class",
    "read_log",
]

# Imported on first use, so that commands and DAG files start quickly.
_MODULES = {
    "ModelSettings": "pipeline.config.section",
    "RankerSettings": "pipeline.config.ranker",
    "Model": "pipeline.models.base",
    "Training": "pipeline.models.base",
    "Items": "pipeline.models.base",
    "Histories": "pipeline.models.histories",
    "CandidateSource": "pipeline.ranking.candidates.base",
    "FeatureGroup": "pipeline.ranking.features.base",
    "load_model": "pipeline.recommender.loading",
    "model_class": "pipeline.recommender.classes",
    "DLDA": "pipeline.recommender.classes",
    "TemporalMF": "pipeline.recommender.classes",
    "forget": "pipeline.steps.erasure",
    "read_log": "pipeline.data.reading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

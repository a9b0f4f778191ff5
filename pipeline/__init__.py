"""Time-aware recommenders."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.config.ranker import RankerSettings
    from pipeline.config.section import ModelSettings
    from pipeline.data.reading import read_log
    from pipeline.models.base import Items, Model, Training
    from pipeline.models.catalogue import load_model, model_class
    from pipeline.models.histories import Histories
    from pipeline.recommender.classes import DLDA, TemporalMF
    from pipeline.steps.erasure import forget

__all__ = [
    "DLDA",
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
    "load_model": "pipeline.models.catalogue",
    "model_class": "pipeline.models.catalogue",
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

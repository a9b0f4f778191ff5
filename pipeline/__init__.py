"""Time-aware recommenders."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.data.reading import read_log
    from pipeline.models.dlda.model import DLDA
    from pipeline.models.temporalmf.model import TemporalMF

__all__ = ["DLDA", "TemporalMF", "read_log"]

# Imported on first use, so that commands and DAG files start quickly.
_MODULES = {
    "DLDA": "pipeline.models.dlda.model",
    "TemporalMF": "pipeline.models.temporalmf.model",
    "read_log": "pipeline.data.reading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

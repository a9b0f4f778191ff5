"""Digests of code, by which a run knows that the same recipe may now give another model."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pipeline
from pipeline.tracking.sources import plugin_sources, python_files

_PACKAGE = Path(pipeline.__file__).parent
_SHAPING = ("models", "ranking", "recommender", "kernels", "data/log.py", "data/cuts.py")
_LIBRARIES = ("numpy", "scipy", "numba", "gensim")


def model_code(kind: str) -> str:
    """Hash the code that shapes a fitted model: temporec's, the libraries' and a plug-in's package."""
    return _digest(*(_PACKAGE / part for part in _SHAPING), *plugin_sources(kind))


def study_code() -> str:
    """Hash the code that a study's result can depend on. A change to a report, say, does not count."""
    parts = "config", "evaluation", "studies/comparison", "studies/folds.py", "studies/cells.py"
    return _digest(*(_PACKAGE / part for part in (*_SHAPING, *parts, "studies/splits.py")))


def all_code() -> str:
    return _digest(_PACKAGE)


@cache
def _digest(*paths: Path) -> str:
    code = hashlib.sha256(repr([version(library) for library in _LIBRARIES]).encode())
    for path in paths:
        for file in python_files(path):
            code.update(file.read_bytes())
    return code.hexdigest()[:20]

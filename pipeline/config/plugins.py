"""Finds the models, feature groups and candidate sources that packages and the project file plug in."""

import hashlib
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from pipeline.config.project_file import project_keys, project_path, unusable
from pipeline.errors import InputError

MODEL_ENTRY_POINTS, RANKING_ENTRY_POINTS = "temporec.models", "temporec.ranking"
NAME = re.compile(r"[a-z][a-z0-9_]{0,31}")
Named = tuple[tuple[str, str], ...]  # each class's path, and what names it


def named_plugins() -> Named:
    """Return the plug-ins. Only an installed package or the project file can name one."""
    named = project_keys().get("plugins", [])
    if not isinstance(named, list) or not all(isinstance(path, str) for path in named):
        raise unusable('`plugins` must be a list, such as ["my_package:MyModel"].')
    return (*_installed(), *((path, str(project_path())) for path in named))


@contextmanager
def plugin_class(path: str, origin: str) -> Iterator[Any]:
    """Import a plug-in's class.

    Any error, in the block too, becomes one that says where the class is named.
    """
    try:
        kind = resolve_name(path)
        if not is_for_ranking(kind) and resolve_name("pipeline:Model") not in getattr(kind, "__mro__", ()):
            raise InputError("It is no subclass of pipeline.Model, FeatureGroup or CandidateSource.")
        yield kind
    except Exception as error:  # Importing a user's module can raise anything.
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}."
        raise InputError(
            f"Cannot use the plug-in {path!r}, which {origin} names. {cause} Mend, install or remove it."
        ) from error


def is_for_ranking(kind: Any) -> bool:
    """Tell whether a class is a feature group or a candidate source."""
    return isinstance(kind, type) and getattr(kind, "role", None) in ("features", "candidates")


def ranking_plugins() -> tuple[type[Any], ...]:
    """Return the plugged-in feature groups and candidate sources."""
    return _ranking_plugins(named_plugins())


def source_digest(kind: type) -> str:
    """Return a hash of the modules that define a plug-in's class and its bases, other than temporec's."""
    modules = sorted(
        {base.__module__ for base in kind.__mro__ if not base.__module__.startswith("pipeline.")}
    )
    return hashlib.sha256("".join(map(_source, modules)).encode()).hexdigest()


@cache
def _source(module: str) -> str:
    try:
        return inspect.getsource(sys.modules[module])
    except (OSError, TypeError):  # A notebook and `builtins` have no source file.
        return ""


@cache
def _ranking_plugins(plugins: Named) -> tuple[type[Any], ...]:
    found: dict[type[Any], None] = {}
    for path, origin in plugins:
        with plugin_class(path, origin) as kind:
            if is_for_ranking(kind):
                kind.check()
                source_digest(kind)  # Now, while the file is still what was imported.
                found[kind] = None
    return tuple(found)


@cache
def _installed() -> Named:
    points = [*entry_points(group=MODEL_ENTRY_POINTS), *entry_points(group=RANKING_ENTRY_POINTS)]
    return tuple(sorted((p.value, f"the package {p.dist.name if p.dist else p.name}") for p in points))

"""Finds the candidate sources and feature groups, temporec's and plug-ins', and chooses a reranker's."""

import inspect
import pkgutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pipeline.config.plugins import ranking_plugins
from pipeline.config.ranker import RankerSettings
from pipeline.config.section import names_in
from pipeline.data.log import Array
from pipeline.errors import InputError
from pipeline.ranking import candidates, features
from pipeline.ranking.candidates.base import CandidateSource
from pipeline.ranking.component import Component
from pipeline.ranking.features.base import FeatureGroup
from pipeline.ranking.feedback import Feedback

Kind = TypeVar("Kind", CandidateSource, FeatureGroup)
Label = TypeVar("Label")


class ComponentNames(NamedTuple):
    """What a model stores of its components, so that it keeps to them when others are added."""

    sources: Array
    groups: Array
    versions: Array  # per group


@dataclass(frozen=True)
class Components:
    """The candidate sources and feature groups of one reranker. Those that use its model come last."""

    sources: tuple[type[CandidateSource], ...]
    groups: tuple[type[FeatureGroup], ...]

    @classmethod
    def chosen(cls, settings: RankerSettings, feedback: Feedback) -> "Components":
        """Return all that the settings leave on, and that apply to a log with this `feedback`."""
        sources, groups = _all(CandidateSource), _all(FeatureGroup)
        if not any(map(settings.uses, groups)):
            raise InputError("Every feature group is switched off. Leave at least one on.")
        return cls(
            tuple(
                source
                for name, source in sources.items()
                if settings.uses(name) and any(map(settings.uses, source.switches or [name]))
            ),
            tuple(
                group for name, group in groups.items() if settings.uses(name) and group.applies_to(feedback)
            ),
        )

    @classmethod
    def named(cls, names: ComponentNames) -> "Components":
        """Return a stored model's components, or raise InputError if one is gone or has changed."""
        found = cls(_named(CandidateSource, names.sources), _named(FeatureGroup, names.groups))
        versions = dict(zip(names.groups.tolist(), names.versions.tolist(), strict=True))
        for group in found.groups:
            if group.version != versions[group.name]:
                raise InputError(
                    f"This model was trained with version {versions[group.name]} of the feature group "
                    f"{group.name!r}, which is now at version {group.version}. "
                    "Train again, or go back to the code that it was trained with."
                )
        return found

    @property
    def names(self) -> ComponentNames:
        sources, groups = (
            np.array([kind.name for kind in kinds], str) for kinds in (self.sources, self.groups)
        )
        return ComponentNames(sources, groups, np.array([group.version for group in self.groups], np.int64))

    @property
    def kinds(self) -> tuple[type[Component], ...]:
        return (*self.sources, *self.groups)

    @cached_property
    def shared(self) -> "Components":
        """Those that are the same for every model. Models that agree in these can share their results."""
        sources = tuple(source for source in self.sources if not source.uses_model)
        return Components(sources, tuple(group for group in self.groups if not group.uses_model))

    @cached_property
    def features(self) -> list[str]:
        """Every feature's full name, GROUP.FEATURE, in the order of a feature table."""
        return [f"{group.name}.{feature}" for group in self.groups for feature in group.features]

    @cached_property
    def slices(self) -> dict[type[FeatureGroup], slice]:
        """Where each group's features are in a feature table."""
        ends = np.cumsum([len(group.features) for group in self.groups], dtype=int).tolist()
        return {
            group: slice(end - len(group.features), end) for group, end in zip(self.groups, ends, strict=True)
        }


def require_known_names(settings: RankerSettings) -> None:
    """Raise InputError if `without` names nothing.

    A stored recipe may, as its plug-in may have been removed.
    """
    known = {*_all(CandidateSource), *_all(FeatureGroup)}
    if unknown := set(names_in(settings.without)) - known:
        raise InputError(f"ranker.without names {unknown.pop()!r}. Choose from {', '.join(sorted(known))}.")


def sharing(models: Mapping[Label, Components]) -> list[list[Label]]:
    """Group the labels of the models that can share candidates and features.

    One without a reranker fits any.
    """
    groups: dict[Components, list[Label]] = {}
    first = next((components for components in models.values() if components.groups), Components((), ()))
    for label, components in models.items():
        groups.setdefault((components if components.groups else first).shared, []).append(label)
    return list(groups.values())


def _all(base: type[Kind]) -> dict[str, type[Kind]]:
    """Return every class of one kind by its name, in the order in which they run."""
    found: dict[str, type[Kind]] = {}
    for kind in (*_built_in(), *ranking_plugins()):
        if issubclass(kind, base) and found.setdefault(kind.name, kind) is not kind:
            first, second = (f"{own.__module__}:{own.__qualname__}" for own in (found[kind.name], kind))
            raise InputError(f"The name {kind.name!r} of {second} is taken by {first}. Choose another.")
    order = sorted(found.values(), key=lambda kind: (kind.uses_model, getattr(kind, "turn", 0), kind.name))
    return {kind.name: kind for kind in order}


def _named(base: type[Kind], names: Iterable[str]) -> tuple[type[Kind], ...]:
    known = _all(base)
    if missing := set(map(str, names)) - set(known):
        raise InputError(
            f"This model was trained with the {base.__name__} {missing.pop()!r}, which is not here. "
            "Install its package, or name its class under `plugins` in the project file."
        )
    return tuple(kind for name, kind in known.items() if name in names)


@cache
def _built_in() -> list[type[Any]]:
    """Return each class with a `name` in the modules of the packages `candidates` and `features`."""
    modules = [
        import_module(module.name)
        for package in (candidates, features)
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    ]
    return [
        kind
        for module in modules
        for _, kind in inspect.getmembers(module, inspect.isclass)
        if kind.__module__ == module.__name__ and issubclass(kind, Component) and hasattr(kind, "name")
    ]

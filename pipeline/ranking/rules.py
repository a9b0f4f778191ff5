"""Rules in the state's codes: which items a list may hold, and how many of a kind."""

from collections.abc import Sequence
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple

import numpy as np

from pipeline.config.rules import RuleSettings
from pipeline.data.catalogue import Catalogue
from pipeline.data.conditions import groups_of, is_available, meeting
from pipeline.data.ids import as_ids
from pipeline.data.log import UNKNOWN, Array, Vocabulary

_CONDITIONS_KEPT = 64


class Cap(NamedTuple):
    group: Array  # per item; UNKNOWN for one that no limit applies to
    most: int


class Rules(NamedTuple):
    passes: Array | None = None  # per item; None if all do
    caps: tuple[Cap, ...] = ()
    variety: float = 0.0
    new_items: float = 0.0  # their share of a list

    def along_with(self, other: "Rules") -> "Rules":
        """Both hold. The variety and the share of new items are this one's."""
        masks = [mask for mask in (self.passes, other.passes) if mask is not None]
        return self._replace(passes=_all(masks), caps=self.caps + other.caps)

    def longest(self, items: int) -> int:
        """No list can hold more."""
        passes = np.ones(items, bool) if self.passes is None else self.passes
        sizes = ((np.bincount(cap.group[passes] + 1, minlength=1), cap.most) for cap in self.caps)
        return int(
            min(
                [np.count_nonzero(passes), *(size[0] + size[1:].clip(max=most).sum() for size, most in sizes)]
            )
        )


def _all(masks: list[Array]) -> Array | None:
    return reduce(np.logical_and, masks) if masks else None


class Rulebook:
    """Standing rules, worked out once for each catalogue and not for each request."""

    def __init__(self, settings: RuleSettings | None = None) -> None:
        self.settings = settings or RuleSettings()
        self._judge: _Judge | None = None
        self._standing: tuple[_Judge, int, Rules] | None = None

    def standing(self, items: Vocabulary, catalogue: Catalogue) -> Rules:
        """With the one that needs no setting: an item must be available."""
        judge, last = self._judge_of(items, catalogue), self._standing
        if not last or last[:2] != (judge, len(items)):
            rules = judge.rules(self.settings, None, "rules.")
            if catalogue.has("available"):
                rules = rules.along_with(Rules(judge.available[judge.rows()]))
            last = self._standing = judge, len(items), rules
        return last[2]

    def with_own(
        self, items: Vocabulary, catalogue: Catalogue, own: RuleSettings, allow: Sequence[str] | None
    ) -> Rules:
        """The standing rules and a request's."""
        return self.standing(items, catalogue).along_with(self._judge_of(items, catalogue).rules(own, allow))

    def _judge_of(self, items: Vocabulary, catalogue: Catalogue) -> "_Judge":
        judge = self._judge
        if not judge or judge.items is not items or judge.catalogue is not catalogue:
            judge = self._judge = _Judge(items, catalogue)
        return judge


def passing(settings: RuleSettings, catalogue: Catalogue, items: Vocabulary) -> Array:
    """Whether a list may hold each of `items`. Raises InputError if the rules do not fit the catalogue."""
    passes = Rulebook(settings).standing(items, catalogue).passes
    return np.ones(len(items), bool) if passes is None else passes


class _Judge:
    """Remembers what it has found out about one catalogue. `items` may grow meanwhile."""

    def __init__(self, items: Vocabulary, catalogue: Catalogue) -> None:
        self.items, self.catalogue = items, catalogue
        self._meeting = lru_cache(_CONDITIONS_KEPT)(lambda *asked: meeting(catalogue, *asked))
        self._groups = lru_cache(_CONDITIONS_KEPT)(lambda *asked: groups_of(catalogue, *asked))

    @cached_property
    def available(self) -> Array:
        return is_available(self.catalogue)

    @cached_property
    def _first_rows(self) -> Array:
        return self.catalogue.ids.lookup(self.items.ids)

    def rows(self) -> Array:
        """Each item's row. One that came later, by an event, has none."""
        return np.append(self._first_rows, np.full(len(self.items) - len(self._first_rows), UNKNOWN))

    def rules(self, settings: RuleSettings, allow: Sequence[str] | None, prefix: str = "") -> Rules:
        masks = [] if allow is None else [self._among(allow)]
        if settings.deny:
            masks.append(~self._among(as_ids(settings.deny)))
        if settings.where:
            masks.append(self._meeting(settings.where, f"{prefix}where")[self.rows()])
        caps = tuple(
            Cap(self._groups(column, f"{prefix}max_per")[self.rows()], min(most, len(self.items)))
            for column, most in settings.max_per.items()
            if most
        )
        return Rules(_all(masks), caps, settings.variety, settings.new_items)

    def _among(self, ids: Sequence[str]) -> Array:
        mask = np.zeros(len(self.items) + 1, bool)
        mask[self.items.lookup(ids)] = True
        return mask[:-1]

"""Learns how the items that users choose depend on their traits, for those who have no history.

A trait is one value of an attribute or of a context, such as the device "mobile". A ridge regression finds
how much each trait raises the chance that a user has each popular item. Its penalty is set for each attribute
by how much more alike the users who share a value are than users who were paired by chance. So an attribute
that says nothing gets no weight, and one that repeats another does not count twice.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from pipeline.data.attributes import Attributes, as_context
from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.kernels.threads import serial_blas
from pipeline.models.popularity import recency_weights

_MOST_PROFILES, _MOST_ITEMS = 20_000, 500
_POPULAR_HALF_LIFE = 0.25  # a share of the log
_MOST_ATTRIBUTES, _MOST_VALUES = 30, 50
_LEAST_USERS = 20  # who must share a trait, so that no list shows what a few people did
_RANGES = 8  # into which numbers are put, if they have more than `_MOST_VALUES` different values
_DIRECTIONS = 20  # Items vary together along these, so fewer users are enough to find an effect there.
_SHUFFLES, _STANDARD_ERRORS = 8, 3
_CAUTION = 2  # The penalty is so many times what the log suggests, as newcomers differ from earlier users.
_LEAST_LIFT = 0.05
_BOOLEANS = {"true": "1", "false": "0"}  # A file may spell them as digits, and a post as words.

Trait = tuple[str, str]


class Segments(NamedTuple):
    items: Array  # the codes, in the log, of the items that have a lift
    traits: dict[Trait, int]  # each one's row in `effects`
    effects: Array  # traits × items, as shares of the items' chances
    offsets: dict[str, Array]  # for each attribute that matters, the mean effect of its values
    bounds: dict[str, Array]  # between the ranges of each attribute that holds many numbers

    def lift(self, described: Attributes) -> Array | None:
        """Return what to multiply the popularity of `items` by, or None if nothing that matters is known."""
        traits = [trait for trait in _traits(described, self.bounds) if trait in self.traits]
        if not traits:
            return None
        effect = self.effects[[self.traits[trait] for trait in traits]].sum(axis=0)
        usual = sum(self.offsets[name] for name in dict.fromkeys(name for name, _ in traits))
        return np.asarray(np.maximum(1 + effect - usual, _LEAST_LIFT))


NO_SEGMENTS = Segments(np.zeros(0, np.int32), {}, np.zeros((0, 0), np.float32), {}, {})


def learn_segments(log: EventLog, attributes: Callable[[str], Attributes]) -> Segments:
    """Learn from a log of interactions, the context of its events, and each user's `attributes`."""
    profile, users, described = _profiles(log, attributes)
    if len(users) < 2 * _LEAST_USERS:
        return NO_SEGMENTS
    items, chosen = _choices(log, profile, len(users))
    bounds = _bounds(described)
    members = dict(_members([_traits(each, bounds) for each in described], users))
    if not members:
        return NO_SEGMENTS
    # What is left once a profile's number of items is allowed for, so that mere activity explains nothing.
    chance = chosen.mean(axis=0)
    unusual = chosen - chosen.sum(axis=1, keepdims=True) * (chance / chance.sum())
    with serial_blas():
        directions = _main_directions(unusual)
        main = unusual @ directions
        unusual -= main @ directions.T
        along, across = (_regression(part, members) for part in (main, unusual))
        effects = {name: along[name] @ directions.T + across[name] for name in members}
    effects = {name: effect / chance for name, effect in effects.items() if effect.any()}
    if not effects:
        return NO_SEGMENTS
    traits = [(name, value) for name in effects for value in members[name].values]
    return Segments(
        items,
        {trait: row for row, trait in enumerate(traits)},
        np.vstack(list(effects.values())).astype(np.float32),
        {name: members[name].shares @ effect for name, effect in effects.items()},
        bounds,
    )


class _Members(NamedTuple):
    """The profiles that have each common value of one attribute."""

    values: list[str]
    matrix: csr_array  # values × profiles

    @property
    def is_known(self) -> Array:
        return np.asarray(self.matrix.sum(axis=0) > 0)

    @property
    def shares(self) -> Array:
        """Each value's share of the profiles that have any."""
        return np.asarray(self.matrix.sum(axis=1) / self.is_known.sum())


def _profiles(
    log: EventLog, attributes: Callable[[str], Attributes]
) -> tuple[Array, Array, list[Attributes]]:
    """Return each event's profile or UNKNOWN, and each profile's user and description.

    A profile is one user in one context. Only the latest of which anything is known are kept.
    """
    context = log.texts("context")
    texts, codes = (context.vocabulary.ids, context.codes) if context else (np.array([""]), 0)
    backwards, keys = pd.factorize((log.user.astype(np.int64) * len(texts) + codes)[::-1])
    kept = np.full(len(keys), UNKNOWN)
    users, described = list[int](), list[Attributes]()
    for at, key in enumerate(keys[: 10 * _MOST_PROFILES].tolist()):
        user, text = divmod(key, len(texts))
        if known := {**attributes(log.users.ids[user]), **as_context(texts[text])}:
            kept[at] = len(users)
            users.append(user)
            described.append(known)
            if len(users) == _MOST_PROFILES:
                break
    return kept[backwards[::-1]], np.array(users), described


def _choices(log: EventLog, profile: Array, profiles: int) -> tuple[Array, Array]:
    """Return the lately popular items, and profiles × those items with 1 where there is an event."""
    rows = np.flatnonzero(profile != UNKNOWN)
    lately = np.bincount(log.item[rows], recency_weights(log.time, _POPULAR_HALF_LIFE)[rows], len(log.items))
    items = np.argsort(-lately, kind="stable")[: min(_MOST_ITEMS, np.count_nonzero(lately))]
    column = np.full(len(log.items), UNKNOWN)
    column[items] = np.arange(len(items))
    rows = rows[column[log.item[rows]] != UNKNOWN]
    chosen = np.zeros((profiles, len(items)), np.float32)
    chosen[profile[rows], column[log.item[rows]]] = 1
    return items, chosen


def _bounds(described: Sequence[Attributes]) -> dict[str, Array]:
    values: dict[str, list[str]] = {}
    for each in described:
        for name, own in each.items():
            values.setdefault(name, []).extend(own)
    bounds = {}
    for name, texts in values.items():
        if len(set(texts)) > _MOST_VALUES:
            numbers = np.array([_number(text) for text in texts])
            if np.isfinite(numbers).mean() > 0.9:
                bounds[name] = np.quantile(numbers[np.isfinite(numbers)], np.arange(1, _RANGES) / _RANGES)
    return bounds


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _traits(described: Attributes, bounds: dict[str, Array]) -> list[Trait]:
    traits = []
    for name, values in described.items():
        for value in values:
            if name in bounds and math.isfinite(number := _number(value)):
                traits.append((name, f"range {bounds[name].searchsorted(number)}"))
            else:
                traits.append((name, _BOOLEANS.get(value.casefold(), value.casefold())))
    return sorted(set(traits))


def _members(traits: Sequence[list[Trait]], users: Array) -> Iterator[tuple[str, _Members]]:
    """Yield the attributes that the most profiles have, each with the values that enough users share."""
    profiles: dict[Trait, list[int]] = {}
    for profile, own in enumerate(traits):
        for trait in own:
            profiles.setdefault(trait, []).append(profile)
    common = [t for t, own in profiles.items() if len(own) >= _LEAST_USERS <= len(np.unique(users[own]))]
    common.sort(key=lambda trait: (-len(profiles[trait]), trait))
    sizes = Counter[str]()
    for trait in common:
        sizes[trait[0]] += len(profiles[trait])
    for name, _ in sizes.most_common(_MOST_ATTRIBUTES):
        values = [value for own, value in common if own == name][:_MOST_VALUES]
        if len(values) > 1:
            rows = [profiles[name, value] for value in values]
            starts = np.cumsum([0, *map(len, rows)])
            cells = np.ones(starts[-1], np.float32), np.concatenate(rows), starts
            yield name, _Members(values, csr_array(cells, (len(values), len(traits))))


def _main_directions(unusual: Array) -> Array:
    """Return items × the directions in which profiles differ the most."""
    return np.asarray(np.linalg.eigh(unusual.T @ unusual)[1][:, -_DIRECTIONS:])


def _regression(targets: Array, members: dict[str, _Members]) -> dict[str, Array]:
    """Return for each attribute its values × the columns of `targets`. One that says nothing has zeros."""
    effects = {name: np.zeros((len(own.values), targets.shape[1])) for name, own in members.items()}
    penalties = {name: penalty for name, own in members.items() if (penalty := _penalty(targets, own))}
    if not penalties:
        return effects
    # A profile that lacks an attribute is taken to have its usual values.
    centred = [
        members[name].matrix.toarray() - np.outer(members[name].shares, members[name].is_known)
        for name in penalties
    ]
    sizes, design = [len(part) for part in centred], np.vstack(centred, dtype=np.float32)
    ridge = np.diag(np.repeat(list(penalties.values()), sizes))
    solved = np.linalg.solve(design @ design.T + ridge, design @ targets)
    return effects | dict(zip(penalties, np.split(solved, np.cumsum(sizes)[:-1]), strict=True))


def _penalty(targets: Array, members: _Members) -> float | None:
    """Return the variance within an attribute's values over that between them, or None if that is chance."""
    known = np.flatnonzero(members.is_known)
    matrix, targets = members.matrix[:, known], targets[known] - targets[known].mean(axis=0)
    sizes, squares = matrix.sum(axis=1), np.einsum("ij,ij->i", targets, targets)

    def likeness(matrix: csr_array) -> float:
        """Return the mean product of two profiles that share a value, with each value weighed by its size."""
        between = np.square(matrix @ targets).sum(axis=1) - matrix @ squares
        return float((between / sizes).sum() / (sizes - 1).sum())

    random = np.random.default_rng(0)
    shuffled = [likeness(matrix[:, random.permutation(len(known))]) for _ in range(_SHUFFLES)]
    excess = likeness(matrix) - np.mean(shuffled) - _STANDARD_ERRORS * np.std(shuffled, ddof=1)
    return float(_CAUTION * squares.mean() / excess) if excess > 0 else None

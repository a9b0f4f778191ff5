"""Notices that a plugged-in feature has changed its meaning since a model was stored.

A model stores a digest of each plug-in's source, and its features' values for a few users and items. It is
refused only if both differ, so neither a tidier source nor an upgrade of temporec takes it out of service.
"""

from typing import NamedTuple

import numpy as np

from pipeline.config.plugins import ranking_plugins, source_digest
from pipeline.data.log import UNKNOWN, Array
from pipeline.errors import InputError
from pipeline.models.learned import Arrays, from_arrays, to_arrays
from pipeline.ranking.candidates.base import Candidates
from pipeline.ranking.context import Context
from pipeline.ranking.feature_tables import compute_group
from pipeline.ranking.features.base import FeatureGroup
from pipeline.ranking.queries import Queries
from pipeline.ranking.ranker import Ranker

# Stored fingerprints were taken with these numbers, and with `_values` as it is.
_USERS, _ITEMS = 32, 64
_TOLERANCE = 1e-3  # of a feature's largest value
_MOST_DIFFERING = 0.02  # of its values other than 0. Rounding may carry a few across a threshold.


class Fingerprint(NamedTuple):
    source: Array  # one digest
    features: Array
    values: Array  # features × queries × items


def fingerprints(context: Context, ranker: Ranker) -> Arrays:
    """Return the arrays to store with a model, for those of its feature groups that are plug-ins."""
    arrays: Arrays = {}
    groups = _plugged_in(ranker)
    if groups and not context.state.is_as_fitted:  # Live events and posted items are not stored.
        context = context.restarted()
    for group in groups:
        source, features = np.array(source_digest(group)), np.array(group.features)
        arrays |= to_arrays(Fingerprint(source, features, _values(context, ranker, group)), _key(group))
    return arrays


def check_fingerprints(context: Context, ranker: Ranker, stored: Arrays) -> None:
    """Raise InputError if a plug-in was edited, and a feature that the rerankers read has other values."""
    read = {name for network in ranker.networks.values() for name in network.reranker.features.tolist()}
    for group in _plugged_in(ranker):
        if f"{_key(group)}.source" not in stored:  # It was part of temporec then, so only its version counts.
            continue
        old = from_arrays(Fingerprint, stored, _key(group))
        if str(old.source) == source_digest(group):
            continue
        new = dict(zip(group.features, _values(context, ranker, group), strict=True))
        for name, values in zip(old.features.tolist(), old.values, strict=True):
            if f"{group.name}.{name}" in read and _differ(values, new[name]):
                raise InputError(
                    f"The feature '{group.name}.{name}' was edited after this model was trained, and now has "
                    "other values. Train again, or go back to the code that it was trained with."
                )


def _plugged_in(ranker: Ranker) -> list[type[FeatureGroup]]:
    return [group for group in ranker.components.groups if group in ranking_plugins()]


def _key(group: type[FeatureGroup]) -> str:
    return f"fingerprints.{group.name}"


def _values(context: Context, ranker: Ranker, group: type[FeatureGroup]) -> Array:
    """Compute a group's features for the users and items of events that are spread over the log.

    So each user meets at least one item that they have interacted with.
    """
    state, log = context.state, context.state.log
    events = np.flatnonzero(state.feedback.weight(log) > 0)
    events = events[np.linspace(0, len(events) - 1, _ITEMS).astype(int)]
    users = log.user[events[:: _ITEMS // _USERS]].astype(np.int32)
    queries = Queries.at_present(
        state, state.timelines(users), np.arange(_USERS) % 2 == 1, exclude_seen=False
    )
    items = np.full((_USERS, _ITEMS), UNKNOWN, np.int32)
    distinct = np.unique(log.item[events])
    items[:, : len(distinct)], count = distinct, np.full(_USERS, len(distinct))
    queries, values = (
        queries.for_model(ranker.scorer),
        np.zeros((len(group.features), *items.shape), np.float32),
    )
    compute_group(context, group, queries, Candidates(queries, items, count, count), values)
    return values[:, :, : len(distinct)]


def _differ(old: Array, new: Array) -> bool:
    differing = np.count_nonzero(abs(old - new) > _TOLERANCE * abs(old).max())
    return bool(differing > _MOST_DIFFERING * np.count_nonzero(old))

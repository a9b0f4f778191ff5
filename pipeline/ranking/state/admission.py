"""Decides which live events count for other users, so that no single source can take over the lists.

Every event informs its own user's lists. Three kinds are kept out of the counts that all users share:

- Events beyond a source's usual share of recent traffic. Each user is a source, so a crawler is held to what
  a busy reader does. First events of users are one source together, as anyone can make up users. They may
  also lift an item only a little beyond what users with a history give it.
- Events on an item that neither the log nor the catalogue has, until two users with a history have had it.
- Events of a type that the fit never saw.
"""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.arrays import grown
from pipeline.kernels.threads import inlined, kernel
from pipeline.ranking.feedback.event_types import Meaning
from pipeline.ranking.state.interactions import is_interaction
from pipeline.ranking.state.timelines import Events, Precedents

_RECENT = 32  # counted events, among which a source's share is measured
_USUAL = 0.9  # the quantile of the log's shares that a source may reach
_LEAST_QUOTA = 2
_MOST_ON_ONE_ITEM = 0.25  # of the newcomers' quota
_NEWCOMERS = -2  # as a source
_CONFIRMED = -2  # as a witness


class Quotas(NamedTuple):
    """How many of the recent counted events may come from one source."""

    user: int
    newcomers: int

    @classmethod
    def of(cls, user: Array, is_first: Array) -> "Quotas":
        """Find the quotas that a log's events, in order of time, mostly stayed within."""
        source = np.where(is_first, _NEWCOMERS, user)
        share = np.ones(len(source))
        for back in range(1, _RECENT + 1):
            share[back:] += source[back:] == source[:-back]
        usual = (np.quantile(own, _USUAL) if len(own) else 0 for own in (share[~is_first], share[is_first]))
        return cls(*(max(int(most), _LEAST_QUOTA) for most in usual))


class Admission:
    """Weighs live events for the shared counts. How they are cut into batches changes nothing."""

    def __init__(self, quotas: Quotas, known_items: int) -> None:
        self._quotas = quotas
        self._recent = np.full((_RECENT, 2), UNKNOWN, np.int32)  # each one's source and item, oldest first
        self._witness = np.full(known_items, _CONFIRMED, np.int32)  # per item: its first user with a history

    def confirm(self, items: Array) -> None:
        """Let these items count from their first event, as the catalogue has them."""
        self._make_room(items)
        self._witness[items] = _CONFIRMED

    def weights(self, user: Array, events: Events, precedents: Precedents) -> Array:
        """Return the weight with which each event counts for other users, which is 0 for some."""
        self._make_room(events.item)
        is_understood = events.meaning != Meaning.UNKNOWN
        weight, is_due = events.weight * is_understood, is_interaction(events, precedents) & is_understood
        source = np.where(precedents.depth > 0, user, np.int32(_NEWCOMERS))
        _admit(source, events.item, is_due, self._quotas, self._recent, self._witness, weight)
        return np.asarray(weight)

    def _make_room(self, items: Array) -> None:
        self._witness = grown(self._witness, int(items.max(initial=0)) + 1, UNKNOWN)


@kernel
def _admit(
    sources: Array, items: Array, is_due: Array, quotas: Quotas, recent: Array, witness: Array, weight: Array
) -> None:
    for event, item in enumerate(items):
        if not is_due[event]:  # A repeat takes no share of the traffic, and confirms nothing.
            weight[event] *= witness[item] == _CONFIRMED
            continue
        source = sources[event]
        if not _is_within_quota(source, item, quotas, recent):
            weight[event] = 0
            continue
        if witness[item] != _CONFIRMED:
            if source != _NEWCOMERS and witness[item] == UNKNOWN:
                witness[item] = source
            if source == _NEWCOMERS or witness[item] == source:
                weight[event] = 0
                continue
            witness[item] = _CONFIRMED
            weight[event] += 1  # for the first witness, whose event was held back
        for at in range(len(recent) - 1):
            recent[at, 0], recent[at, 1] = recent[at + 1, 0], recent[at + 1, 1]
        recent[-1, 0], recent[-1, 1] = source, item


@inlined
def _is_within_quota(source: int, item: int, quotas: Quotas, recent: Array) -> bool:
    share = lead_on_item = 0
    for at in range(len(recent)):
        share += recent[at, 0] == source
        if recent[at, 1] == item:
            lead_on_item += 1 if recent[at, 0] == _NEWCOMERS else -1
    if source == _NEWCOMERS:
        return share < quotas.newcomers and lead_on_item < quotas.newcomers * _MOST_ON_ONE_ITEM
    return share < quotas.user

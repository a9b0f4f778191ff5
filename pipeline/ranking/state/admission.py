"""Decides which live events count for other users, so that no single source can take over the lists.

Every event informs its own user's lists. These are kept out of the counts that all users share:

- A user's events beyond the usual share of recent traffic. So a crawler is held to what a busy reader does.
- The same for all *newcomers* together: users whose first event is under a day old. Anyone can make up such
  users, so they may also lift an item only a little beyond what the others give it.
- Events on an item that neither the log nor the catalogue has, until two *witnesses* have interacted with it.
  A witness is a user of the fitted log, or any other who is no newcomer.
"""

from typing import NamedTuple

import numpy as np

from pipeline.data.log import UNKNOWN, Array
from pipeline.kernels.arrays import grown
from pipeline.kernels.threads import inlined, kernel
from pipeline.ranking.state.interactions import is_interaction
from pipeline.ranking.state.timelines import Events, Precedents

_RECENT = 32  # counted interactions, among which shares are measured
_USUAL = 0.9  # the quantile of the log's shares that a source may reach
_LEAST_QUOTA = 2
_MOST_ON_ONE_ITEM = 0.2  # of the newcomers' quota
_USER, _ITEM, _IS_NEWCOMER = range(3)  # the columns of the recent interactions
_CONFIRMED = -2  # in place of an item's first witness


class Quotas(NamedTuple):
    """How many of the recent interactions may come from one user, and from all newcomers."""

    user: int
    newcomers: int

    @classmethod
    def of(cls, user: Array, is_newcomer: Array) -> "Quotas":
        """Find the quotas that a log's interactions, in order of time, mostly stayed within."""
        own, newcomers = np.ones((2, len(user)))
        for back in range(1, _RECENT + 1):
            own[back:] += user[back:] == user[:-back]
            newcomers[back:] += is_newcomer[:-back]
        usual = (
            np.quantile(shares, _USUAL) if len(shares) else 0 for shares in (own, newcomers[is_newcomer])
        )
        return cls(*(max(int(most), _LEAST_QUOTA) for most in usual))


class Admission:
    """Weighs live events for the shared counts. How they are cut into batches changes nothing."""

    def __init__(self, quotas: Quotas, fitted_users: int, known_items: int) -> None:
        self._quotas, self._fitted_users = quotas, fitted_users
        self._recent = np.tile(np.array([UNKNOWN, UNKNOWN, False], np.int32), (_RECENT, 1))  # oldest first
        self._witness = np.full(known_items, _CONFIRMED, np.int32)  # per item

    def confirm(self, items: Array) -> None:
        """Let these items count from their first event, as the catalogue has them."""
        self._make_room(items)
        self._witness[items] = _CONFIRMED

    def weights(self, user: Array, events: Events, precedents: Precedents) -> Array:
        """Return the weight with which each event counts for other users, which is 0 for some."""
        self._make_room(events.item)
        weight, is_witness = events.weight.copy(), precedents.is_returning | (user < self._fitted_users)
        flags = is_interaction(events, precedents), ~precedents.is_returning, is_witness
        _admit(user, events.item, *flags, self._quotas, self._recent, self._witness, weight)
        return weight

    def _make_room(self, items: Array) -> None:
        self._witness = grown(self._witness, int(items.max(initial=0)) + 1, UNKNOWN)


@kernel
def _admit(
    users: Array,
    items: Array,
    is_due: Array,
    is_newcomer: Array,
    is_witness: Array,
    quotas: Quotas,
    recent: Array,
    witness: Array,
    weight: Array,
) -> None:
    for event, item in enumerate(items):
        user = users[event]
        if not is_due[event]:  # A repeat takes no share of the traffic. It may only raise a count's weight.
            weight[event] *= witness[item] == _CONFIRMED and not is_newcomer[event]
            continue
        if not _is_within_quotas(user, item, is_newcomer[event], quotas, recent):
            weight[event] = 0
            continue
        if witness[item] != _CONFIRMED:
            if is_witness[event] and witness[item] == UNKNOWN:
                witness[item] = user
            if not is_witness[event] or witness[item] == user:
                weight[event] = 0
                continue
            witness[item] = _CONFIRMED
            weight[event] += 1  # for the first witness, whose event was held back
        for at in range(len(recent) - 1):
            for column in range(recent.shape[1]):
                recent[at, column] = recent[at + 1, column]
        recent[-1, _USER], recent[-1, _ITEM], recent[-1, _IS_NEWCOMER] = user, item, is_newcomer[event]


@inlined
def _is_within_quotas(user: int, item: int, is_newcomer: bool, quotas: Quotas, recent: Array) -> bool:
    own = newcomers = lead_on_item = 0
    for at in range(len(recent)):
        own += recent[at, _USER] == user
        newcomers += recent[at, _IS_NEWCOMER]
        if recent[at, _ITEM] == item:
            lead_on_item += 1 if recent[at, _IS_NEWCOMER] else -1
    if is_newcomer and (
        newcomers >= quotas.newcomers or lead_on_item >= quotas.newcomers * _MOST_ON_ONE_ITEM
    ):
        return False
    return own < quotas.user

"""What goes into one basket with an item, beyond what its popularity alone would put there."""

import re
from collections.abc import Callable

import numpy as np
from scipy.sparse import csc_array, csr_array

from pipeline.data.catalogue import Catalogue
from pipeline.data.log import DAY, UNKNOWN, Array, EventLog
from pipeline.models.dlda.widths import found_width
from pipeline.models.histories import Histories
from pipeline.models.top_n import Lists
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.rules import Rules
from pipeline.ranking.rules.finishing import finish

_HALF_LIFE = 0.25  # as a share of the log
_USUAL_SIZE = 0.25  # the quantile of baskets' sizes above which a basket weighs less
_FEWEST_USERS = 2
_VARIANT_SHARE, _MOST_COMPARED = 0.2, 200


def baskets_of(log: EventLog) -> Array:
    """Each event's basket, from 0. One without a basket goes by its session: a run with no long gap."""
    named = np.zeros(len(log), np.int64)
    if log.basket:
        named = np.where(log.basket.vocabulary.ids == "", 0, np.arange(len(log.basket.vocabulary)) + 1)
        named = named[log.basket.codes]
    order = np.lexsort((named, log.user))
    opens = (np.diff(log.user[order]) != 0) | (np.diff(named[order]) != 0)
    if not named.all():
        opens |= (named[order][1:] == 0) & (np.diff(log.time[order]) > found_width(Histories.of(log)) * DAY)
    basket = np.empty(len(log), np.int64)
    basket[order] = np.append(0, np.cumsum(opens))
    return basket


class Together:
    """Its items are the log's, which come first among the state's."""

    def __init__(self, log: EventLog, feedback: Feedback) -> None:
        self.items, log = log.items, feedback.interactions(log)
        item = self.items.lookup(log.items.ids)[log.item]
        basket = baskets_of(log)
        shape = int(basket.max()) + 1, len(self.items)
        self._holds = csr_array((np.ones(len(log), np.float32), (basket, item)), shape).sign()
        self._held_by, size = csc_array(self._holds), np.diff(self._holds.indptr)
        self._user, age = np.zeros(len(size), np.int64), np.zeros(len(size))
        self._user[basket], age[basket] = log.user, 1 - np.searchsorted(log.time, log.time) / len(log)
        usual = np.quantile(size[size > 1], _USUAL_SIZE) if size.max() > 1 else 1
        self._weight = np.exp2(-age / _HALF_LIFE) * np.minimum(usual / size, 1) ** 0.5
        # A basket is met once for each of its items, up to a bound that keeps giants from deciding it.
        popularity = (self._weight * np.minimum(size, np.quantile(size, 0.9))) @ self._holds
        self._popularity = popularity / popularity.sum()

    def has_baskets(self, items: Array) -> Array:
        return np.append(np.diff(self._held_by.indptr), 0)[items] > 0

    def scores(self, items: Array) -> Array:
        """For each item of the log: by how much its share of the baskets with `items` exceeds chance.

        Summed over `items`. Pairs that one user alone made come below 0, and then, below -1, all others.
        """
        excess, seen = np.zeros((2, len(self._popularity)))
        for item in items.tolist():
            share, users = self._shares(item)
            excess += (share - self._popularity * share.sum()) * (users >= _FEWEST_USERS)
            seen += share / len(items)
        rest = np.where(seen > 0, seen * self._popularity**0.25 - 1, self._popularity - 2)
        return np.where(excess > 0, excess, rest)

    def _shares(self, item: int) -> tuple[Array, Array]:
        """Of the baskets with `item`, the share that hold each item, and how many users those are from."""
        rows = self._held_by.indices[slice(*self._held_by.indptr[item : item + 2])]
        _, user = np.unique(self._user[rows], return_inverse=True)
        # All of a user's baskets together count for no more than one.
        weight = self._weight[rows] / np.maximum(np.bincount(user, self._weight[rows]), 1)[user]
        by_user = csr_array((weight, (user, np.arange(len(rows))))) @ self._holds[rows]
        share = by_user.sum(axis=0) / (weight.sum() + 0.1)
        return share, np.bincount(by_user.indices, minlength=len(share))


def together_list(
    together: Together, basket: list[str], n: int, rules: Rules, catalogue: Catalogue
) -> tuple[Lists, bool]:
    """Return a basket's list, and whether any of its items was ever in one.

    If not, the list is by popularity.
    """
    ids, asked = together.items.ids, together.items.lookup(basket)
    known = asked[together.has_baskets(asked)]
    scores = together.scores(known)
    scores[asked[asked != UNKNOWN]] = -np.inf
    if rules.passes is not None:  # A variant that cannot be listed must not hold back one that can.
        scores[~rules.passes[: len(ids)]] = -np.inf
    if catalogue.has("title"):
        discount_variants(scores, known, lambda items: catalogue.titles(ids[items].tolist()).tolist())
    return finish(scores[None].astype(np.float32), np.arange(len(ids), dtype=np.int32), n, rules), len(
        known
    ) > 0


def discount_variants(scores: Array, asked: Array, titles: Callable[[Array], list[str]]) -> None:
    """One other colour or size of a thing keeps its score. Each further one keeps less of it."""
    best = np.argsort(-scores, kind="stable")[:_MOST_COMPARED]
    best = best[scores[best] > 0]
    is_variant = variants(titles(np.append(best, asked)))[: len(best)]
    ahead, left = is_variant[:, len(best) :].sum(axis=1), scores[best].copy()
    for _ in best:
        discounted = left * _VARIANT_SHARE ** np.clip(ahead - 1, 0, 8)
        at = int(discounted.argmax())
        scores[best[at]], left[at] = discounted[at], -1
        ahead += is_variant[:, at]


def variants(titles: list[str]) -> Array:
    """Titles × titles: whether they share two words or more, which are at least half of each."""
    codes: dict[str, int] = {}
    words = [{codes.setdefault(w, len(codes)) for w in re.findall(r"\w\w+", t.casefold())} for t in titles]
    has = np.zeros((len(titles), len(codes)), np.float32)
    for row, own in zip(has, words, strict=True):
        row[list(own)] = 1
    shared, count = has @ has.T, has.sum(axis=1)
    return np.asarray((shared >= 2) & (2 * shared >= np.maximum.outer(count, count)))

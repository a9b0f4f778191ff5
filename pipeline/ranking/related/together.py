"""Finds the items that share baskets with an item more often than their popularity explains."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from scipy.sparse import csc_array, csr_array

from pipeline.data.catalogue import Catalogue
from pipeline.data.log import DAY, UNKNOWN, Array, EventLog
from pipeline.models.dlda.widths import found_width
from pipeline.models.histories import Histories
from pipeline.models.top_n import Lists
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.rules import Rules
from pipeline.ranking.rules.finishing import finish
from pipeline.ranking.statistics.spelling import split_words, telling_words

_HALF_LIFE = 0.25  # as a share of the log
_USUAL_SIZE = 0.25  # the quantile of baskets' sizes above which a basket weighs less
_FEWEST_USERS = 2
_VARIANT_SHARE, _MOST_COMPARED = 0.2, 200
_TITLES_AHEAD, _TITLES_KEPT = 10_000, 50_000
_title_words: dict[str, list[str]] = {}


def baskets_of(log: EventLog) -> Array:
    """Return each event's basket, numbered from 0. Events that name none are grouped by session."""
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
    """Counts co-occurrence within baskets. It knows the log's items, which come first among the state's.

    The shared `Cooccurrence` has another job. It links items that are near in a user's history, whatever
    their baskets, keeps only an item's strongest links, and gives lists with more best sellers.
    """

    def __init__(self, log: EventLog, feedback: Feedback) -> None:
        self.items, catalogue, log = log.items, log.catalogue, feedback.interactions(log)
        item = self.items.lookup(log.items.ids)[log.item]
        basket = baskets_of(log)
        shape = int(basket.max()) + 1, len(self.items)
        self._holds = csr_array((np.ones(len(log), np.float32), (basket, item)), shape).sign()
        self._held_by, size = csc_array(self._holds), np.diff(self._holds.indptr)
        self._user, age = np.zeros(len(size), np.int64), np.zeros(len(size))
        self._user[basket], age[basket] = log.user, 1 - np.searchsorted(log.time, log.time) / len(log)
        usual = np.quantile(size[size > 1], _USUAL_SIZE) if size.max() > 1 else 1
        self._weight = np.exp2(-age / _HALF_LIFE) * np.minimum(usual / size, 1) ** 0.5
        # A basket counts once for each of its items, up to a bound that keeps huge ones from dominating.
        popularity = (self._weight * np.minimum(size, np.quantile(size, 0.9))) @ self._holds
        self._popularity = popularity / popularity.sum()
        if catalogue:  # Splitting one title takes nearly as long as splitting hundreds.
            _words_of(catalogue.titles(self.items.ids[np.argsort(-popularity)[:_TITLES_AHEAD]]).tolist())

    def has_baskets(self, items: Array) -> Array:
        return np.append(np.diff(self._held_by.indptr), 0)[items] > 0

    def scores(self, items: Array) -> Array:
        """Score each item by how far its share of the baskets with `items` exceeds chance.

        The excess is summed over `items`. Items that share a basket with them but have no excess, or did so
        for one user only, score between -1 and 0. All others score below -1, by popularity.
        """
        excess, seen = np.zeros((2, len(self._popularity)))
        for item in items.tolist():
            share, users = self._basket_shares(item)
            excess += (share - self._popularity * share.sum()) * (users >= _FEWEST_USERS)
            seen += share / len(items)
        rest = np.where(seen > 0, seen * self._popularity**0.25 - 1, self._popularity - 2)
        return np.where(excess > 0, excess, rest)

    def _basket_shares(self, item: int) -> tuple[Array, Array]:
        """Return each item's share of the baskets with `item`, and from how many users those baskets are."""
        rows = self._held_by.indices[slice(*self._held_by.indptr[item : item + 2])]
        _, user = np.unique(self._user[rows], return_inverse=True)
        # All of a user's baskets together count for no more than one.
        weight = self._weight[rows] / np.maximum(np.bincount(user, self._weight[rows]), 1)[user]
        by_user = csr_array((weight, (user, np.arange(len(rows))))) @ self._holds[rows]
        share = by_user.sum(axis=0) / (weight.sum() + 0.1)
        return share, np.bincount(by_user.indices, minlength=len(share))


def together_list(
    together: Together, basket: list[str], n: int, rules: Rules, catalogue: Catalogue
) -> tuple[Lists, Array]:
    """Return a basket's list, and for each listed item whether it ever shared a basket with these.

    The others fill the list by popularity.
    """
    ids, given = together.items.ids, together.items.lookup(basket)
    known = given[together.has_baskets(given)]
    scores = together.scores(known)
    scores[given[given != UNKNOWN]] = -np.inf
    if rules.passes is not None:  # A variant that cannot be listed must not hold back one that can.
        scores[~rules.passes[: len(ids)]] = -np.inf
    if catalogue.has("title"):
        discount_variants(scores, known, lambda items: catalogue.titles(ids[items].tolist()).tolist())
    lists = finish(scores[None].astype(np.float32), np.arange(len(ids), dtype=np.int32), n, rules)
    return lists, scores[lists.item[lists.item != UNKNOWN]] > -1


def discount_variants(scores: Array, given: Array, titles: Callable[[Array], list[str]]) -> None:
    """Lower the scores of variants in place, such as other colours or sizes of one product.

    The best variant keeps its score, and each further one keeps less.
    """
    best = np.argsort(-scores, kind="stable")[:_MOST_COMPARED]
    best = best[scores[best] > 0]
    is_variant = variants(titles(np.append(best, given)))[: len(best)]
    has_others = np.flatnonzero(is_variant.sum(axis=1) > 1)  # Each is a variant of itself.
    ahead = is_variant[has_others, len(best) :].sum(axis=1)
    best, is_variant = best[has_others], is_variant[np.ix_(has_others, has_others)]
    left = scores[best].copy()
    for _ in best:
        discounted = left * _VARIANT_SHARE ** np.clip(ahead - 1, 0, 8)
        at = int(discounted.argmax())
        scores[best[at]], left[at] = discounted[at], -1
        ahead += is_variant[:, at]


def variants(titles: list[str]) -> Array:
    """Tell for each pair of titles whether they share two words or more, and at least half of each."""
    codes: dict[str, int] = {}
    words = [{codes.setdefault(word, len(codes)) for word in own} for own in _words_of(titles)]
    has = np.zeros((len(titles), len(codes)), np.float32)
    for row, own in zip(has, words, strict=True):
        row[list(own)] = 1
    shared, count = has @ has.T, has.sum(axis=1)
    return np.asarray((shared >= 2) & (2 * shared >= np.maximum.outer(count, count)))


def _words_of(titles: list[str]) -> list[list[str]]:
    """Return each title's telling words. They are kept, as splitting is half of a list's time."""
    found = {title: _title_words.get(title) for title in titles}
    if missing := [title for title, words in found.items() if words is None]:
        split = split_words(pa.array(missing, pa.large_string())).to_pylist()
        new = dict(zip(missing, map(telling_words, split), strict=True))
        if len(_title_words) > _TITLES_KEPT:
            _title_words.clear()
        _title_words.update(new)
        found |= new
    return [found[title] or [] for title in titles]

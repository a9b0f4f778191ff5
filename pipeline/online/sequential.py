"""Compares two arms by their users' outcomes, in a way that stays valid however often it is read.

The test asks whether the challenger holds more of the total outcome than its share of the users. It is a
mixture sequential probability ratio test on a binomial likelihood, which suits rare outcomes and unequal
arms, where a normal one does not. A user's clicks are not independent, so the totals are first divided by
their dispersion over users. A returning user's total grows, but stays in its arm: that makes successive
readings more alike than the test assumes, and so errs on the safe side.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from pipeline.kernels import Array
from pipeline.online.experiment import Verdict

ALPHA = 0.05  # the chance that an experiment's interval ever misses the true lift
_SPLIT_ALPHA = 0.001  # the chance that a sound split is ever called off
# The prior on the log of the arms' ratio, as weights and standard deviations. Most changes are small, and the
# wide part calls a broken challenger early.
_PRIOR = (0.7, 0.15), (0.3, 1.0)
_CAPPED_SHARE, _FEWEST_CAPPED = 0.01, 3  # of the users who have an outcome
_WIDEST_LOG_RATIO = 30.0
_MOST_GROWTH = 1000  # No forecast is made past so many times the users so far.


@dataclass(frozen=True)
class Comparison:
    """What the users so far say. A lift is relative to the champion: -0.2 is a fifth less."""

    verdict: Verdict
    lift: float | None  # None until the champion has an outcome
    low: float  # the interval's ends
    high: float | None  # None while there is no upper bound
    confidence: float  # that the arms differ, from 0 to 1. A verdict needs 1 - alpha.
    users: int  # in both arms
    users_needed: int | None  # in all, if the lift stays as it is. None if no decision is in sight.
    cap: float  # the most that one user counts for
    is_split_off: bool = False  # The arms' sizes do not fit the share, so the verdict is withheld.


class Tally(NamedTuple):
    """The arms' totals, in units that vary as independent events would."""

    champion: float
    challenger: float
    share: float  # of the total, that the challenger is expected to have if the arms are equal

    def log_evidence(self, log_ratio: float = 0.0) -> float:
        """Return the log of the evidence against this log of the ratio of challenger to champion.

        If the ratio is the true one, the evidence ever reaches 1 / alpha with a chance of at most alpha.
        """
        log_odds = math.log(self.share / (1 - self.share)) + log_ratio
        log_likelihood = self.challenger * log_odds - (self.champion + self.challenger) * math.log1p(
            math.exp(log_odds)
        )
        parts = [math.log(weight) + self._log_marginal(spread) for weight, spread in _PRIOR]
        return float(np.logaddexp.reduce(parts)) - log_likelihood

    def log_ratio(self) -> float:
        """Return the log of the observed ratio of challenger to champion, which is kept finite."""
        challenger, champion = self.challenger / self.share, self.champion / (1 - self.share)
        least = max(challenger, champion) * math.exp(-_WIDEST_LOG_RATIO)
        return math.log(max(challenger, least) / max(champion, least)) if least else 0.0

    def _log_marginal(self, spread: float) -> float:
        """Return the log likelihood, averaged over a beta prior whose log-odds have about this spread."""
        first, second = 1 / (spread**2 * (1 - self.share)), 1 / (spread**2 * self.share)
        return _log_beta(first + self.challenger, second + self.champion) - _log_beta(first, second)


def compare_arms(champion: Array, challenger: Array, share: float, alpha: float = ALPHA) -> Comparison:
    """Compare the arms of a split.

    champion, challenger: each user's clicks, conversions or revenue so far, with 0 for a user who has none.
    share: the challenger's intended share of these users.
    """
    cap = outcome_cap(np.r_[champion, challenger])
    found = _comparison(split_tally(champion, challenger, cap), len(champion) + len(challenger), cap, alpha)
    if is_split_off(len(champion), len(challenger), share):
        return replace(found, verdict="undecided", confidence=0.0, users_needed=None, is_split_off=True)
    return found


def compare_interleaved(champion_credit: Array, challenger_credit: Array, alpha: float = ALPHA) -> Comparison:
    """Compare two interleaved rankers by what each user did with each one's items.

    Both arrays have a value for every user, in the same order.
    """
    cap = outcome_cap(np.fmax(champion_credit, 0) + np.fmax(challenger_credit, 0))
    tally = interleaved_tally(champion_credit, challenger_credit, cap)
    return _comparison(tally, len(champion_credit), cap, alpha)


def is_split_off(champion_users: int, challenger_users: int, share: float) -> bool:
    """Tell whether the arms' sizes are too far from the challenger's intended `share` to be chance."""
    if not 0 < share < 1:
        raise ValueError(f"The challenger's share must be between 0 and 1, not {share}.")
    return Tally(champion_users, challenger_users, share).log_evidence() >= -math.log(_SPLIT_ALPHA)


def outcome_cap(outcomes: Array) -> float:
    """Return the most that one user counts for. It is blind to the arms, so it favours neither."""
    positive = outcomes[outcomes > 0]
    if not len(positive):
        return 0.0
    place = max(len(positive) - max(_FEWEST_CAPPED, math.ceil(_CAPPED_SHARE * len(positive))), 0)
    return float(np.partition(positive, place)[place])


def split_tally(champion: Array, challenger: Array, cap: float) -> Tally:
    """Return the tally of a split. A user whose refunds outweigh their orders counts as 0."""
    arms = [np.fmin(np.fmax(arm, 0.0), cap) / (cap or 1) for arm in (champion, challenger)]
    sizes, totals = [len(arm) for arm in arms], [float(arm.sum()) for arm in arms]
    if not all(sizes) or not any(totals):
        return Tally(0, 0, 0.5)
    squares, total = [float(np.square(arm).sum()) for arm in arms], sum(totals)
    # One more user at the cap keeps a few users who happen to agree from looking certain.
    dispersion = (sum(squares) - total**2 / sum(sizes) + 1) / total
    if all(totals):
        # The pooled figure is mostly the larger arm's, while the smaller arm makes most of the error.
        own = [squares[arm] / totals[arm] - totals[arm] / sizes[arm] for arm in range(2)]
        dispersion = max(dispersion, (own[0] * totals[1] + own[1] * totals[0]) / total)
    return Tally(totals[0] / dispersion, totals[1] / dispersion, sizes[1] / sum(sizes))


def interleaved_tally(champion_credit: Array, challenger_credit: Array, cap: float) -> Tally:
    """Return the tally of an interleaving. A user over the cap keeps the proportion of their two credits."""
    if not cap:
        return Tally(0, 0, 0.5)
    credits = np.fmax([champion_credit, challenger_credit], 0.0)
    champion, challenger = credits / np.maximum(credits.sum(axis=0), cap)
    totals = float(champion.sum()), float(challenger.sum())
    dispersion = (float(np.square(challenger - champion).sum()) + 1) / sum(totals)
    return Tally(totals[0] / dispersion, totals[1] / dispersion, 0.5)


def _comparison(tally: Tally, users: int, cap: float, alpha: float) -> Comparison:
    needed, log_evidence, log_ratio = -math.log(alpha), tally.log_evidence(), tally.log_ratio()
    verdict: Verdict = "undecided"
    if log_evidence >= needed:
        verdict = "challenger" if log_ratio > 0 else "champion"
    low, high = (_interval_end(tally, side * _WIDEST_LOG_RATIO, needed) for side in (-1, 1))
    growth = _growth_needed(tally, needed)
    return Comparison(
        verdict=verdict,
        lift=_lift(log_ratio) if tally.champion else None,
        low=-1.0 if low is None else math.expm1(low),
        high=None if high is None else math.expm1(high),
        confidence=1 - math.exp(-max(log_evidence, 0)),
        users=users,
        users_needed=None if growth is None else math.ceil(users * growth),
        cap=cap,
    )


def _lift(log_ratio: float) -> float:
    return round(math.expm1(log_ratio), 12)  # So that an arm with nothing has exactly -1.


def _interval_end(tally: Tally, limit: float, needed: float) -> float | None:
    """Return the log ratio, between the observed one and `limit`, past which all are rejected."""
    if tally.log_evidence(limit) <= needed:
        return None
    return float(brentq(lambda log_ratio: tally.log_evidence(log_ratio) - needed, tally.log_ratio(), limit))


def _growth_needed(tally: Tally, needed: float) -> float | None:
    """Return how many times the users so far would give a verdict, if they all behaved as these did."""

    def surplus(growth: float) -> float:
        return Tally(tally.champion * growth, tally.challenger * growth, tally.share).log_evidence() - needed

    if surplus(1) >= 0:
        return 1.0
    return float(brentq(surplus, 1, _MOST_GROWTH)) if surplus(_MOST_GROWTH) > 0 else None


def _log_beta(first: float, second: float) -> float:
    return math.lgamma(first) + math.lgamma(second) - math.lgamma(first + second)

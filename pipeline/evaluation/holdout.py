"""Held-out events as the queries and targets of a test, and a model's answers to those queries."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pipeline.config.feedback import FeedbackSettings
from pipeline.config.rules import RuleSettings
from pipeline.data.catalogue import EMPTY
from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.data.where.now import reads_the_clock
from pipeline.ranking.earlier import past_of
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.given.shown_lists import ShownLists, shown_lists
from pipeline.ranking.reranker.targets import next_moments, window_targets
from pipeline.ranking.rules import CatalogueRules, Rulebook

if TYPE_CHECKING:
    from pipeline.recommender.recommender import Recommender

LENGTHS = (10, 20, 30)
_MOST_NEXT = 5000  # users whose next item is tested, at each cut
_LISTS_PER_USER = 10
_RULE_TIMES = 64  # how often in a test window a rule that reads the clock is evaluated
_MOST_VARIED = 1000  # users whose lists are made at several settings of variety


@dataclass(frozen=True)
class Answers:
    lists: pd.DataFrame | None  # user, item, rank
    predictions: pd.DataFrame | None  # user, item, prediction
    next_lists: pd.DataFrame | None = None  # as `lists`, each at its user's moment
    varied: pd.DataFrame | None = None  # as `lists`, for some users at each `variety`
    given: pd.DataFrame | None = None  # score, for each row of the holdout's shown lists


@dataclass(frozen=True)
class Holdout:
    users: pd.DataFrame  # indexed by user: group, and history (the number of training events)
    targets: pd.DataFrame  # user, item: what the lists should hold
    pairs: pd.DataFrame | None  # user, item, rating, timestamp
    next_targets: pd.DataFrame  # user, time, item: each user's targets at one random moment; by time
    items: Array  # the ids of those that a list can hold
    mean_rating: float | None  # of the training log
    counts: dict[str, int]  # where every held-out event went
    train: EventLog
    rules: RuleSettings  # that all lists follow. Variety is measured apart, so here it is 0.
    # The times at which rules are evaluated. The first is the cut's, and each holds until the next.
    rule_times: Array
    shown: ShownLists | None = None  # lists that the site showed, for a model to order
    varieties: tuple[float, ...] = ()  # at which the models that ship are tested too

    @classmethod
    def of(
        cls,
        train: EventLog,
        test: EventLog,
        feedback: Feedback | None = None,
        max_users: int | None = None,
        rules: RuleSettings | None = None,
    ) -> "Holdout":
        """Make the holdout of `test`.

        Users and items that `train` lacks are tested too, and guests are not.

        `feedback` says which events are targets, and whether a repeat is. `max_users` caps those tested.
        An item that `rules` or the catalogue bars is no target.
        """
        feedback, is_guest = (
            feedback or Feedback.given(test, FeedbackSettings(exclude_seen=True)),
            test.is_guest[test.user],
        )
        rules = (rules or RuleSettings()).model_copy(update={"variety": 0.0})
        standing = CatalogueRules(rules, train.catalogue or EMPTY)
        rule_times = _rule_times(train, test, rules)
        listable = standing.passing(train.items, int(rule_times[0]))
        in_test = np.stack([standing.passing(test.items, now) for now in rule_times.tolist()])
        is_target = feedback.is_target(test) & ~is_guest
        is_rated = ~is_guest & (False if test.rating is None else ~np.isnan(test.rating))
        testable = test.take(is_target | is_rated)
        tested = testable.take(testable.some_users(max_users or len(testable.users)))
        wanted, rated = tested.take(feedback.is_target(tested)), tested.rated().latest()
        last = wanted.latest()

        history, _ = past_of(train, tested, feedback)
        returning = history[history > 0]
        light = history <= (np.median(returning) if len(returning) else 0)
        group = np.select([history == 0, light], ["new", "light"], "heavy")

        past_interest, is_seen = past_of(train, last, feedback)
        is_new = (train.users.lookup(last.users.ids) == UNKNOWN) & (past_interest == 0)
        item = train.items.lookup(last.items.ids)[last.item]
        left_out = is_seen & feedback.exclude_seen
        barred = ~in_test[0][test.items.lookup(last.items.ids)][last.item] & ~left_out
        is_kept = ~left_out & ~barred
        has_pairs = rated.rating is not None and len(rated) > 0
        return cls(
            users=pd.DataFrame({"group": group, "history": history}, pd.Index(tested.users.ids, name="user")),
            targets=last.to_frame().loc[is_kept, ["user", "item"]],
            pairs=rated.to_frame()[["user", "item", "rating", "timestamp"]] if has_pairs else None,
            next_targets=_next_targets(train, test, feedback, tested.users.ids, in_test, rule_times),
            items=train.items.ids[listable],
            mean_rating=None if train.rating is None else float(np.nanmean(train.rating)),
            counts={
                "events": len(test),
                "of_guests": int(is_guest.sum()),
                "not_targets": int((~is_guest & ~is_target).sum()),
                "of_users_not_sampled": int(is_target.sum()) - len(wanted),
                "repeats_in_window": len(wanted) - len(last),
                "already_had": int(left_out.sum()),
                "barred": int(barred.sum()),
                "targets": int(is_kept.sum()),
                "targets_of_new_users": int(is_new[last.user[is_kept]].sum()),
                "targets_of_new_items": int((item[is_kept] == UNKNOWN).sum()),
            },
            train=train,
            rules=rules,
            rule_times=rule_times,
            shown=_shown(test, feedback, tested.users.ids),
        )

    @property
    def catalogue(self) -> int:
        return max(len(self.items), 1)

    @property
    def as_of_the_cut(self) -> dict[str, Any]:
        """The options under which a request's rules read the clock as the holdout's do."""
        cut = pd.Timestamp(int(self.rule_times[0]), unit="us")
        return {"at": cut, "horizon": "later"} if reads_the_clock(self.rules.where or "") else {}

    @cached_property
    def rulebook(self) -> Rulebook:
        return Rulebook(self.rules)

    @cached_property
    def varied_users(self) -> list[str]:
        """A sample of the returning users who have a target, on whom variety is measured."""
        has_target = self.users.index.isin(self.targets["user"].unique())
        users = self.users.index[(self.users["history"] > 0) & has_target]
        return list(users[np.argsort(pd.util.hash_array(users.to_numpy(object)))[:_MOST_VARIED]])

    def novelty(self, items: Iterable[str]) -> Array:
        return np.asarray(self._novelty[self.train.items.lookup(items)])

    @cached_property
    def _novelty(self) -> Array:
        return novelty_of(self.train)

    def guess(self) -> Answers:
        """Return the answers of chance: random lists, and the mean rating."""
        random, users, n = np.random.default_rng(0), self.users.index, min(max(LENGTHS), len(self.items))
        places = (random.integers(self.catalogue, size=(len(users), 1)) + np.arange(n)) % self.catalogue
        items, ranks = random.permutation(self.items)[places.ravel()], np.tile(np.arange(n) + 1, len(users))
        lists = pd.DataFrame({"user": users.repeat(n), "item": items, "rank": ranks})
        next_lists = lists[lists["user"].isin(self.next_targets["user"])]
        predictions = given = None
        if self.pairs is not None and self.mean_rating is not None:
            predictions = self.pairs[["user", "item"]].assign(prediction=self.mean_rating)
        if self.shown:
            given = pd.DataFrame({"score": np.zeros(len(self.shown.item))})
        return Answers(lists, predictions, next_lists, given=given)

    def as_given(self) -> Answers:
        """Return the lists in the order that was shown, whoever chose it. A model knows that order too."""
        if not self.shown:
            return Answers(None, None)
        return Answers(None, None, given=pd.DataFrame({"score": -np.nan_to_num(self.shown.position)}))

    def answers_of(self, model: "Recommender", ranking: bool = True, rating: bool = True) -> Answers:
        """Return the model's lists for later and its predicted ratings, as far as it gives them."""
        lists = predictions = None
        if ranking and model.ranks:
            lists = model.recommend(self.users.index, n=max(LENGTHS), **self.as_of_the_cut)
            lists = lists[["user", "item", "rank"]]
        if rating and model.rates and model.model.log.rating is not None and self.pairs is not None:
            predictions = model.predict(self.pairs.drop(columns="rating"))[["user", "item", "prediction"]]
        return Answers(lists, predictions)


def novelty_of(log: EventLog) -> Array:
    """Return each item's -log2(its share of the users), and last that of an item without users.

    Guests are not users, so their baskets do not count.
    """
    pairs = log.latest()
    users = np.bincount(pairs.item[~pairs.is_guest[pairs.user]], minlength=len(log.items) + 1)
    return np.asarray(-np.log2(users.clip(1) / max(np.count_nonzero(~log.is_guest), 1)))


def _rule_times(train: EventLog, test: EventLog, rules: RuleSettings) -> Array:
    """Return the time of the cut and, if a rule reads the clock, times that spread over the test's events."""
    cut = train.time[-1:] if len(train) else np.zeros(1, np.int64)
    if not reads_the_clock(rules.where or ""):
        return cut
    return np.append(cut, np.unique(test.time[:: len(test) // _RULE_TIMES + 1].clip(min=cut[0])))


def _shown(test: EventLog, feedback: Feedback, users: Array) -> ShownLists | None:
    """Return a sample of the lists that these users were shown, or None if there are none."""
    if not feedback.has_impressions:
        return None
    lists = shown_lists(test, feedback)
    lists = lists.take(np.flatnonzero(pd.Index(lists.user).isin(users))).sample(_MOST_NEXT, _LISTS_PER_USER)
    return lists if len(lists.time) else None


def period_of(rule_times: Array, times: Array) -> Array:
    """Return for each of `times` the index of the last of `rule_times` that is not after it."""
    return np.asarray((np.searchsorted(rule_times, times, "right") - 1).clip(min=0))


def _next_targets(
    train: EventLog, test: EventLog, feedback: Feedback, users: Array, listable: Array, rule_times: Array
) -> pd.DataFrame:
    """Return each user's targets at one random moment. For a new user it is after their first event.

    `listable` says for each of `rule_times` whether a list may hold each item.
    """
    targets = window_targets(train, test, feedback)
    is_listable = listable[period_of(rule_times, targets["time"].to_numpy()), targets["item"].to_numpy()]
    targets = targets[targets["user"].isin(test.users.lookup(users)) & is_listable]
    found = targets.merge(next_moments(targets, 1, _MOST_NEXT, seed=0)).drop_duplicates(["user", "item"])
    user, item = (ids.ids[found[role]] for role, ids in (("user", test.users), ("item", test.items)))
    return pd.DataFrame({"user": user, "time": found["time"], "item": item}).astype(
        {"user": "str", "item": "str"}
    )

"""Sums up each arm's lists and what they earned, and compares the arms user by user."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeline.config.experiment import Measure
from pipeline.data.logins import Logins
from pipeline.kernels import Array
from pipeline.online.experiment import (
    BASELINE,
    CHALLENGER,
    CHAMPION,
    Experiment,
    is_on_baseline,
    plain_id,
)
from pipeline.online.sequential import Comparison, compare_arms, compare_interleaved


class Traffic(NamedTuple):
    lists: pd.DataFrame  # as `ServedLists.read` gives them, the oldest first
    credits: pd.DataFrame  # as `credited` gives them, with refunds
    logins: Logins


class Totals(NamedTuple):
    users: int
    lists: int
    clicks: int  # all positive events, conversions included
    conversions: int
    value: float  # of the positive events
    refunded: float


class Results(NamedTuple):
    arms: dict[str, Totals]
    comparison: Comparison


def experiment_results(traffic: Traffic, experiment: Experiment, judged_since: int = 0) -> Results:
    """Return the totals of the whole experiment, and the comparison of the lists since this microsecond."""
    lists = _with_people(traffic.lists[traffic.lists["experiment"] == experiment.id], traffic.logins)
    credits = _credits_of(lists, traffic.credits, experiment.measure)
    judged = lists[lists["time"] >= judged_since]
    judged_credits = credits[credits["list"].isin(judged["list"])]
    arms = CHAMPION, CHALLENGER
    if experiment.interleave:
        people = judged["person"].drop_duplicates()
        own = [_per_person(judged_credits[judged_credits["arm"] == arm], people) for arm in arms]
        shown = {arm: lists[_has_items_of(lists, arm)] for arm in arms}
        totals = {arm: _totals(shown[arm]["person"].nunique(), len(shown[arm]), credits, arm) for arm in arms}
        return Results(totals, compare_interleaved(own[0], own[1]))
    own = [_per_person(judged_credits, _people_in(judged, arm)) for arm in arms]
    return Results(_split_totals(lists, credits, arms), compare_arms(own[0], own[1], experiment.share))


def baseline_results(traffic: Traffic, name: str, model: str, share: float, measure: Measure) -> Results:
    """Compare all other lists, as the challenger, with those of the lasting share on the baseline.

    Only the lists count that were served since the share has been what it is now.
    """
    lists = traffic.lists[(traffic.lists["model"] == model) & (traffic.lists["user"] != "")]
    lists = lists[(lists["arm"] != "") | lists["arms"].notna()]
    lists = lists.assign(arm=np.where(lists["arm"] == BASELINE, BASELINE, CHAMPION))
    lists = _with_people(_since_share_changed(lists, traffic.logins, name, share), traffic.logins)
    credits = _credits_of(lists, traffic.credits, measure)
    credits = credits.assign(arm=np.where(credits["arm"] == BASELINE, BASELINE, CHAMPION))
    own = [_per_person(credits, _people_in(lists, arm)) for arm in (BASELINE, CHAMPION)]
    return Results(
        _split_totals(lists, credits, (BASELINE, CHAMPION)), compare_arms(own[0], own[1], 1 - share)
    )


def _since_share_changed(lists: pd.DataFrame, logins: Logins, name: str, share: float) -> pd.DataFrame:
    """Return the lists after the last one whose arm this share would not have given."""
    joined = {user for login in logins for user in (login.anonymous, login.user)}
    users = [user for user in lists["user"].unique() if plain_id(user) not in joined]
    expected = lists["user"].map(
        {user: BASELINE if is_on_baseline(name, user, share) else CHAMPION for user in users}
    )
    times = lists.loc[expected.notna() & (expected != lists["arm"]), "time"]
    return lists[lists["time"] > times.max()] if len(times) else lists


def _with_people(lists: pd.DataFrame, logins: Logins) -> pd.DataFrame:
    """Add the column `person`, in which a member's anonymous ids count as the member."""
    rows = zip(lists["user"].tolist(), lists["time"].tolist(), strict=True)
    people = [plain_id(logins.member(user, time) if logins else user) for user, time in rows]
    return lists.assign(person=pd.Series(people, lists.index, object))


def _credits_of(lists: pd.DataFrame, credits: pd.DataFrame, measure: Measure) -> pd.DataFrame:
    """Return the credits of these lists, with each one's `person` and its `outcome` in the measure."""
    credits = credits[credits["list"].isin(lists["list"])]
    outcomes = {
        "clicks": ~credits["is_refund"],
        "conversions": credits["is_conversion"],
        "revenue": credits["value"],
    }
    person = credits["list"].map(dict(zip(lists["list"], lists["person"], strict=True)))
    return credits.assign(person=person, outcome=outcomes[measure].astype(float))


def _people_in(lists: pd.DataFrame, arm: str) -> "pd.Series[str]":
    """Return those whose first list was this arm's.

    A few also get the other's, as on a second device before they log in. Leaving those lists out would take
    more from the smaller arm.
    """
    firsts = lists.drop_duplicates("person")
    return firsts.loc[firsts["arm"] == arm, "person"]


def _per_person(credits: pd.DataFrame, people: "pd.Series[str]") -> Array:
    return credits.groupby("person")["outcome"].sum().reindex(people, fill_value=0).to_numpy(float)


def _has_items_of(lists: pd.DataFrame, arm: str) -> "pd.Series[bool]":
    return (lists["arm"] == arm) | lists["arms"].notna()


def _split_totals(lists: pd.DataFrame, credits: pd.DataFrame, arms: tuple[str, str]) -> dict[str, Totals]:
    return {
        arm: _totals(len(_people_in(lists, arm)), int((lists["arm"] == arm).sum()), credits, arm)
        for arm in arms
    }


def _totals(users: int, lists: int, credits: pd.DataFrame, arm: str) -> Totals:
    own = credits[credits["arm"] == arm]
    positive, refunds = own[~own["is_refund"]], own[own["is_refund"]]
    value, refunded = float(positive["value"].sum()), abs(float(refunds["value"].sum()))
    return Totals(users, lists, len(positive), int(positive["is_conversion"].sum()), value, refunded)

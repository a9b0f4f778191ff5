"""Sums up each arm's lists and what they earned, and compares the arms user by user."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeline.config.experiment import ExperimentSettings, Measure
from pipeline.data.list_ids import time_in
from pipeline.data.logins import Logins
from pipeline.kernels import Array
from pipeline.online.experiment import BASELINE, CHALLENGER, CHAMPION, Experiment, is_on_baseline, plain_id
from pipeline.online.sequential import Comparison, compare_arms, compare_interleaved
from pipeline.online.served import ServedLists

_MIXED = ""  # the arm of a list that has items of both


class Traffic(NamedTuple):
    lists: ServedLists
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


def experiment_results(traffic: Traffic, experiment: Experiment, since: int) -> Results:
    """Return the results of those of the experiment's lists that were served from this microsecond on."""
    exposures, credits = (
        table[table["experiment"] == experiment.id]
        for table in (traffic.lists.exposures(since), _since(traffic.credits, since))
    )
    exposures, credits = _by_person(exposures, credits, traffic.logins, experiment.measure)
    if not experiment.interleave:
        return _split(exposures, credits, (CHAMPION, CHALLENGER), experiment.share)
    people, totals, outcomes = exposures["person"].drop_duplicates(), {}, []
    for arm in (CHAMPION, CHALLENGER):
        shown, own = exposures[exposures["arm"].isin([arm, _MIXED])], credits[credits["arm"] == arm]
        totals[arm] = _totals(shown["person"].nunique(), shown, own)
        outcomes.append(_outcomes(own, people))
    return Results(totals, compare_interleaved(outcomes[0], outcomes[1]))


def baseline_results(traffic: Traffic, name: str, settings: ExperimentSettings) -> Results:
    """Compare the lasting share on the baseline with all other users, who take a challenger's part.

    Only the lists count that were served since the share has been what it is now.
    """

    def grouped(table: pd.DataFrame) -> pd.DataFrame:
        own = table[(table["model"] == settings.model) & ((table["arm"] != "") | (table["experiment"] != ""))]
        return own.assign(arm=np.where(own["arm"] == BASELINE, BASELINE, CHAMPION))

    exposures = grouped(traffic.lists.exposures(0))
    if since := _share_changed_at(exposures, traffic.logins, name, settings.baseline_share):
        exposures = grouped(traffic.lists.exposures(since))
    credits = grouped(_since(traffic.credits, since))
    exposures, credits = _by_person(exposures, credits, traffic.logins, settings.measure)
    return _split(exposures, credits, (BASELINE, CHAMPION), 1 - settings.baseline_share)


def _share_changed_at(exposures: pd.DataFrame, logins: Logins, name: str, share: float) -> int:
    """Return the time just after the last list whose arm this share would not have given, or else 0."""
    joined = {user for login in logins for user in (login.anonymous, login.user)}
    rows = zip(*(exposures[column].tolist() for column in ("user", "arm", "last")), strict=True)
    times = (
        last + 1
        for user, arm, last in rows
        if plain_id(user) not in joined and is_on_baseline(name, user, share) != (arm == BASELINE)
    )
    return max(times, default=0)


def _since(credits: pd.DataFrame, time: int) -> pd.DataFrame:
    """Return the credits of the lists that were served from this microsecond on."""
    return credits[np.array([(time_in(list_id) or 0) >= time for list_id in credits["list"].tolist()], bool)]


def _by_person(
    exposures: pd.DataFrame, credits: pd.DataFrame, logins: Logins, measure: Measure
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give both a column `person`, in which anonymous ids count as their member, and credits an `outcome`."""
    firsts = exposures.drop_duplicates("user")
    rows = zip(firsts["user"].tolist(), firsts["first"].tolist(), strict=True)
    people = {user: plain_id(logins.member(user, time) if logins else user) for user, time in rows}
    outcomes = {
        "clicks": ~credits["is_refund"],
        "conversions": credits["is_conversion"],
        "revenue": credits["value"],
    }
    return (
        exposures.assign(person=exposures["user"].map(people)),
        credits.assign(person=credits["user"].map(people), outcome=outcomes[measure].astype(float)),
    )


def _split(exposures: pd.DataFrame, credits: pd.DataFrame, arms: tuple[str, str], share: float) -> Results:
    """Compare two arms, of which the second should have this share of the people.

    A person counts for the arm of their first list. A few also get the other's, as on a second device before
    they log in, and leaving those lists out would take more from the smaller arm.
    """
    firsts, totals, outcomes = exposures.drop_duplicates("person"), {}, []
    for arm in arms:
        people = firsts.loc[firsts["arm"] == arm, "person"]
        totals[arm] = _totals(len(people), exposures[exposures["arm"] == arm], credits[credits["arm"] == arm])
        outcomes.append(_outcomes(credits, people))
    return Results(totals, compare_arms(outcomes[0], outcomes[1], share))


def _outcomes(credits: pd.DataFrame, people: "pd.Series[str]") -> Array:
    return credits.groupby("person")["outcome"].sum().reindex(people, fill_value=0).to_numpy(float)


def _totals(users: int, exposures: pd.DataFrame, credits: pd.DataFrame) -> Totals:
    positive, refunds = credits[~credits["is_refund"]], credits[credits["is_refund"]]
    return Totals(
        users=users,
        lists=int(exposures["lists"].sum()),
        clicks=len(positive),
        conversions=int(positive["is_conversion"].sum()),
        value=float(positive["value"].sum()),
        refunded=abs(float(refunds["value"].sum())),
    )

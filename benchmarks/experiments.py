"""Simulated experiments, with users as active and as spending as a log's: errors, and the users needed.

python -m benchmarks.experiments LOG [--items CATALOGUE] [--only PART] [--runs N]
"""

import argparse
import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeline import model_class, read_log
from pipeline.data.item_columns import numbers_in
from pipeline.online.interleaving import team_draft
from pipeline.online.sequential import ALPHA, interleaved_tally, outcome_cap, split_tally

HOURS = 30 * 24
NEEDED = -math.log(ALPHA)
SHARES = 0.5, 0.05
LOSS = -0.2  # the true lift, where intervals are checked
# The chance that an event is credited to a list, and whether it counts with its value.
MEASURES = {"clicks": (0.1, False), "conversions": (0.001, False), "revenue": (0.1, True)}
SIZES = np.unique(np.geomspace(10, 4 * 10**6, 136).astype(int))  # users at each reading, a tenth apart
RANKERS = "dlda", "temporalmf", "own_frequent", "recent_popularity"
LENGTH = 10
LOOKS = 1 / np.log2(np.arange(LENGTH) + 2)  # the chance that a user looks at each rank
DRAFTS = 100  # for each user


class Traffic(NamedTuple):
    """Events in order of time."""

    user: np.ndarray
    value: np.ndarray

    @classmethod
    def of(cls, log):
        """An event's value is its own, or else its quantity times the item's price, where there are any."""
        value = log.numbers("value")
        if value is None:
            value = np.ones(len(log)) if log.quantity is None else log.quantity
            if log.catalogue and log.catalogue.has("price"):
                value = (
                    value
                    * numbers_in(log.catalogue, "price")[log.catalogue.ids.lookup(log.items.ids)][log.item]
                )
        return cls(log.user, np.fmax(value, 0))

    @property
    def users(self):
        return self.user.max() + 1

    def credited(self, rng, measure, lift):
        """Return the rows that are credited to lists, and their outcomes. `lift` may be each event's."""
        chance, has_value = MEASURES[measure]
        rows = np.flatnonzero(rng.random(len(self.user)) < chance * (1 + lift))
        return rows, self.value[rows] if has_value else np.ones(len(rows))

    def totals(self, rng, measure, lift):
        rows, outcomes = self.credited(rng, measure, lift)
        return np.bincount(self.user[rows], outcomes, self.users)


def pools(traffic, measure, lift, copies=50):
    """Both arms' outcomes for many users, each of whom is a user of the log."""
    rng = np.random.default_rng(0)
    return [np.concatenate([traffic.totals(rng, measure, own) for _ in range(copies)]) for own in (0, lift)]


def capped_lift(traffic, measure, share, lift):
    """The cap hides what a change does to the heaviest users, so the lift that is tested is smaller."""
    champion, challenger = pools(traffic, measure, lift)
    cut = int(share * len(champion))
    cap = outcome_cap(np.r_[challenger[:cut], champion[cut:]])
    return challenger.clip(max=cap).mean() / champion.clip(max=cap).mean() - 1


def missed(traffic, measure, share, lift, truths, runs, hours=HOURS):
    """For each of `truths`, the share of experiments whose interval misses it at any hour.

    The whole log passes in so many `hours`, so users both arrive and return.
    """
    rng, is_missed = np.random.default_rng(0), np.zeros((runs, len(truths)), bool)
    ends = np.linspace(0, len(traffic.user), hours + 1).astype(int)
    user = pd.factorize(traffic.user)[0]  # numbered as they arrive
    arrived = np.maximum.accumulate(user)[ends[1:] - 1] + 1
    for run in range(runs):
        is_challenger, totals = rng.random(arrived[-1]) < share, np.zeros(arrived[-1])
        arms = np.flatnonzero(~is_challenger), np.flatnonzero(is_challenger)
        rows, outcomes = traffic.credited(rng, measure, lift * is_challenger[user])
        cuts, sizes = np.searchsorted(rows, ends), [np.searchsorted(arm, arrived) for arm in arms]
        for hour in range(hours):
            new = slice(cuts[hour], cuts[hour + 1])
            np.add.at(totals, user[rows[new]], outcomes[new])
            so_far = (totals[arm[: size[hour]]] for arm, size in zip(arms, sizes, strict=True))
            tally = split_tally(*so_far, outcome_cap(totals))
            is_missed[run] |= [tally.log_evidence(math.log1p(truth)) >= NEEDED for truth in truths]
    return is_missed.mean(axis=0)


def false_winners_interleaved(traffic, measure, runs, hours=HOURS):
    """The share of interleavings that have a winner at any hour, though the rankers are equal overall.

    Each user leans to one of them by any amount, so that their events are far from independent.
    """
    rng, winners = np.random.default_rng(0), 0
    ends = np.linspace(0, len(traffic.user), hours + 1).astype(int)
    for _ in range(runs):
        rows, outcomes = traffic.credited(rng, measure, 0)
        users, credits = traffic.user[rows], np.zeros((2, traffic.users))
        teams = (rng.random(len(rows)) < rng.random(traffic.users)[users]).astype(int)
        for start, stop in pairwise(np.searchsorted(rows, ends)):
            np.add.at(credits, (teams[start:stop], users[start:stop]), outcomes[start:stop])
            if interleaved_tally(*credits, outcome_cap(credits.sum(axis=0))).log_evidence() >= NEEDED:
                winners += 1
                break
    return winners / runs


def first_verdict(draw, tally_of):
    """The users at the first verdict, as a negative number if the champion wins."""
    outcomes = draw(0)
    for before, users in zip([0, *SIZES], SIZES, strict=False):
        outcomes = [np.append(*pair) for pair in zip(outcomes, draw(users - before), strict=True)]
        if (tally := tally_of(*outcomes)).log_evidence() >= NEEDED:
            return math.copysign(users, tally.log_ratio())
    return math.inf


def split_verdicts(champion, challenger, share, runs):
    """Users are drawn from these two pools of outcomes."""
    rng = np.random.default_rng(0)

    def draw(users):
        challengers = rng.binomial(users, share)
        return rng.choice(champion, users - challengers), rng.choice(challenger, challengers)

    def tally_of(*arms):
        return split_tally(*arms, outcome_cap(np.concatenate(arms)))

    return np.array([first_verdict(draw, tally_of) for _ in range(runs)])


def interleaved_verdicts(credits, runs):
    """Users are drawn from the columns of `credits`, whose rows are the champion's and the challenger's."""
    rng = np.random.default_rng(0)

    def draw(users):
        return credits[:, rng.integers(credits.shape[1], size=users)]

    def tally_of(champion, challenger):
        return interleaved_tally(champion, challenger, outcome_cap(champion + challenger))

    return np.array([first_verdict(draw, tally_of) for _ in range(runs)])


def users_needed(verdicts, lift):
    """The users by which four experiments in five have named the better arm."""
    is_right = np.sign(verdicts) == np.sign(lift)
    return np.quantile(np.where(is_right, abs(verdicts), np.inf), 0.8, method="higher")


def users_for(traffic, measure, share, lift, runs):
    return users_needed(split_verdicts(*pools(traffic, measure, lift), share, runs), lift)


def split_and_interleaved(champion, challenger, visits, runs, drafts=DRAFTS):
    """Compare two rankers both ways. A user clicks a listed item if they look at it and their visit holds it.

    champion, challenger: each user's list.
    visits: for each user, the number of their visits that hold each item.
    """
    rng = np.random.default_rng(0)

    def wanted(lists):
        return np.array(
            [[own.get(item, 0) for item in listed] for listed, own in zip(lists, visits, strict=True)]
        )

    arms, credits = [], []
    for lists in (champion, challenger):
        arms.append(rng.binomial(np.tile(wanted(lists), (drafts, 1)), LOOKS).sum(axis=1))
    for draft in range(drafts):
        pairs = enumerate(zip(champion, challenger, strict=True), draft * len(visits))
        lists, teams = zip(*(team_draft(*pair, LENGTH, seed) for seed, pair in pairs), strict=True)
        clicks = rng.binomial(wanted(lists), LOOKS)
        credits.append([(clicks * (np.array(teams) == team)).sum(axis=1) for team in range(2)])
    lift = arms[1].mean() / arms[0].mean() - 1
    split = users_needed(split_verdicts(*arms, 0.5, runs), lift)
    interleaved = users_needed(interleaved_verdicts(np.hstack(credits), runs), lift)
    return {"lift": lift, "split": split, "interleaved": interleaved, "times fewer": split / interleaved}


def errors(log, runs):
    traffic = Traffic.of(log)
    for measure in MEASURES:
        for share in SHARES:
            (false_winners,) = missed(traffic, measure, share, 0, [0], runs)
            capped = capped_lift(traffic, measure, share, LOSS)
            misses = missed(traffic, measure, share, LOSS, [capped, LOSS], runs)
            yield {
                "measure": measure,
                "share": share,
                "false winners": false_winners,
                "capped lift": capped,
                "covers it": 1 - misses[0],
                "covers the whole lift": 1 - misses[1],
            }
        false_winners = false_winners_interleaved(traffic, measure, runs)
        yield {"measure": measure, "share": "interleaved", "false winners": false_winners}


def losses(log, runs):
    traffic = Traffic.of(log)
    for measure in ("clicks", "revenue"):
        for share in SHARES:
            users = {
                f"lift {lift}": users_for(traffic, measure, share, lift, runs) for lift in (-0.05, -0.2, -0.5)
            }
            yield {"measure": measure, "share": share, **users}


def interleaving(log, runs):
    """Rankers are fitted on the first nine tenths. A visit is a known user's day in the last tenth."""
    cut = int(np.quantile(log.time, 0.9))
    past, later = log.until(cut), log.between(cut, log.time[-1]).to_frame()
    later = later[later["user"].isin(past.users.ids)].assign(day=later["timestamp"].dt.date)
    visits = later.drop_duplicates(["user", "item", "day"]).groupby("user")["item"].agg(list)
    counts = [pd.Series(items).value_counts().to_dict() for items in visits]
    lists = {}
    for kind in RANKERS:
        listed = model_class(kind)().fit(past).recommend(visits.index, LENGTH, horizon="later")
        lists[kind] = listed.groupby("user")["item"].agg(list)[visits.index].tolist()
    for at, champion in enumerate(RANKERS):
        for challenger in RANKERS[at + 1 :]:
            found = split_and_interleaved(lists[champion], lists[challenger], counts, runs)
            yield {"champion": champion, "challenger": challenger, **found}


def main():
    parts = {part.__name__: part for part in (errors, losses, interleaving)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log")
    parser.add_argument("--items", help="the catalogue, with a column `price`")
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--runs", type=int, default=200, help="experiments for each figure")
    args = parser.parse_args()
    log = read_log(args.log, items=args.items).without_guests()
    for name, part in parts.items():
        if args.only in (None, name):
            print(pd.DataFrame(part(log, args.runs)).round(3).to_string(index=False), flush=True)


if __name__ == "__main__":
    main()

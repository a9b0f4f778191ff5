"""Gives each user the lists of their arm: the champion's, the challenger's, both mixed, or the baseline's."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np

from pipeline.config.edits import PLAIN_LIST, edits_in
from pipeline.config.experiment import POPULAR
from pipeline.data.ids import as_id
from pipeline.kernels.threads import Abandoned
from pipeline.online.experiment import BASELINE, CHALLENGER, CHAMPION, is_on_baseline, plain_id, salted_hash
from pipeline.online.interleaving import team_draft
from pipeline.recommender.inputs import distinct_ids
from pipeline.recommender.recommender import Recommender
from pipeline.recommender.requests import ListRequest
from pipeline.recommender.tables import joined
from pipeline.serving.batches import Columns
from pipeline.serving.champions import Champions
from pipeline.serving.held import Loaded
from pipeline.serving.list_log import ListLog
from pipeline.serving.units import Units
from pipeline.tracking.pyfunc import Packaged

Result = TypeVar("Result")
# Interleaving tosses its coins anew this often, so that reloading a page does not reorder it.
_COIN_SECONDS = 1800
log = logging.getLogger(__name__)


class Source(NamedTuple):
    """A model that answers, with the labels that its rows get."""

    loaded: Loaded
    arm: str
    version: int | str
    experiment: str = ""  # empty for rows that no experiment counts

    def labelled(self, lists: Columns) -> Columns:
        labels = {"arm": self.arm, "version": self.version, "experiment": self.experiment}
        return lists | {name: np.full(len(lists["rank"]), value, object) for name, value in labels.items()}


class _Choice(NamedTuple):
    """The sources that one model has at the moment of a request."""

    champion: Loaded
    challenger: Loaded | None
    baseline: Loaded | None

    def source(self, arm: str, is_counted: bool) -> Source:
        loaded = {CHAMPION: self.champion, CHALLENGER: self.challenger, BASELINE: self.baseline}[arm]
        experiment = self.challenger.experiment if self.challenger and is_counted else None
        assert loaded
        version = POPULAR if arm == BASELINE else loaded.version
        return Source(loaded, arm, version, experiment.id if experiment else "")

    def seed(self, user: str) -> int:
        assert self.challenger and self.challenger.experiment
        return salted_hash(self.challenger.experiment.id, f"{plain_id(user)} {time.time() // _COIN_SECONDS}")


class Arms:
    """Every route that makes lists for users asks this, which adds `arm`, `version` and `experiment`."""

    def __init__(self, champions: Champions, lists: ListLog) -> None:
        self._champions, self._units = champions, Units(champions.feed, lists)

    def lists(
        self,
        model: str,
        champion: Loaded,
        request: ListRequest,
        compute: Callable[[Packaged, Sequence[str | int]], Columns],
        users: Sequence[str | int],
    ) -> Columns:
        """Return what `compute` makes of each user's model for the request, in the order of the users."""
        if not (choice := self._choice(model, champion)):
            return compute(champion.packaged, users)
        ids, groups = distinct_ids(users, champion.packaged.model.log.users), defaultdict(list)
        if not ids:
            return choice.source(CHAMPION, False).labelled(compute(champion.packaged, users))
        may_mix = _may_mix(request, champion.packaged.model)
        for user in ids:
            groups[self._place(choice, user, may_mix)].append(user)
        parts = [_part(choice, *place, compute, own) for place, own in groups.items()]
        return parts[0] if len(parts) == 1 else _in_order(joined(parts), ids)

    def page(
        self,
        model: str,
        champion: Loaded,
        compute: Callable[[Packaged], dict[str, Columns]],
        user: str | int | None,
    ) -> dict[str, Columns]:
        """Return the lists of one user's page. They are all from one model, so that no item comes twice."""
        if not (choice := self._choice(model, champion)):
            return compute(champion.packaged)
        (arm,), is_counted = self._place(choice, "" if user is None else as_id(user), may_mix=False)
        source, lists = _answered(choice, choice.source(arm, is_counted), compute)
        return {name: source.labelled(columns) for name, columns in lists.items()}

    def sources(self, model: str, champion: Loaded, user: str) -> list[Source]:
        """Return what makes a user's lists, without making any. Of two, the first is the champion."""
        choice = self._choice(model, champion) or _Choice(champion, None, None)
        arms, is_counted = self._place(choice, user, may_mix=True)
        return [choice.source(arm, is_counted) for arm in arms]

    def _choice(self, model: str, champion: Loaded) -> _Choice | None:
        challenger, baseline = self._champions.challengers.get(model), self._champions.baselines.get(model)
        return _Choice(champion, challenger, baseline) if challenger or baseline else None

    def _place(self, choice: _Choice, user: str, may_mix: bool) -> tuple[tuple[str, ...], bool]:
        """Return the arms that make the user's list, and whether the experiment counts it."""
        if not user:
            return (CHAMPION,), False
        name, share = self._champions.name, self._champions.baseline_share
        if choice.baseline and is_on_baseline(name, self._units.of(user), share):
            return (BASELINE,), False
        if not (experiment := choice.challenger and choice.challenger.experiment):
            return (CHAMPION,), False
        if not experiment.includes(self._units.of(user, experiment.started)):
            return (CHAMPION,), not experiment.interleave
        if not experiment.interleave:
            return (CHALLENGER,), True
        both = CHAMPION, CHALLENGER
        return both if may_mix else (both[choice.seed(user) % 2],), True


def _may_mix(request: ListRequest, model: Recommender) -> bool:
    """Return whether two lists for this request can be mixed without breaking a limit per group or a pin."""
    scenario = model.scenarios.get(request.scenario or "")
    limits = request.max_per or {}, model.rules.max_per, scenario.max_per if scenario else {}
    is_pinned = any(edit.action == "pin" for edit in edits_in(model.edits, request.scenario or PLAIN_LIST))
    return not (any(any(each.values()) for each in limits) or (scenario and scenario.pin) or is_pinned)


def _part(
    choice: _Choice,
    arms: tuple[str, ...],
    is_counted: bool,
    compute: Callable[[Packaged, Sequence[str | int]], Columns],
    users: list[str],
) -> Columns:
    """Return the lists of users who all have the same arm, or who all have both."""
    found = []
    for wanted in (choice.source(arm, is_counted) for arm in arms):
        source, lists = _answered(choice, wanted, lambda packaged: compute(packaged, users))
        if source is not wanted:
            return source.labelled(lists)
        found.append(source.labelled(lists))
    return found[0] if len(found) == 1 else _interleaved(found[0], found[1], choice.seed)


def _answered(
    choice: _Choice, source: Source, compute: Callable[[Packaged], Result]
) -> tuple[Source, Result]:
    """Return the source and its answer. If it fails where the champion does not, return the champion's."""
    try:
        return source, compute(source.loaded.packaged)
    except Exception as error:
        if source.arm == CHAMPION or isinstance(error, Abandoned):
            raise
        answer = compute(choice.champion.packaged)
        log.exception("The %s failed at a request, so the champion answered it.", source.arm)
        # In the log, a user of the baseline with another arm would mean that the share has been changed.
        arm = BASELINE if source.arm == BASELINE else CHAMPION
        return choice.source(CHAMPION, False)._replace(arm=arm), answer


def _interleaved(first: Columns, second: Columns, seed_of: Callable[[str], int]) -> Columns:
    """Return each user's two lists as one. A row keeps its own ranker's score and labels."""
    both, rows, ranks = joined([first, second]), list[int](), list[int]()
    teams = _rows_by_user(first, 0), _rows_by_user(second, len(first["rank"]))
    for user in teams[0] | teams[1]:
        own = [team.get(user, {}) for team in teams]
        items, picks = team_draft(list(own[0]), list(own[1]), max(map(len, own)), seed_of(user))
        rows += [own[team][item] for item, team in zip(items, picks, strict=True)]
        ranks += range(1, len(items) + 1)
    return {name: column[rows] for name, column in both.items()} | {"rank": np.array(ranks, np.int64)}


def _rows_by_user(lists: Columns, start: int) -> dict[str, dict[str, int]]:
    """Return the row of each user's items, best first, where the first row has the number `start`."""
    rows = enumerate(zip(lists["user"], lists["item"], strict=True), start)
    return {
        plain_id(user): {item: row for row, (_, item) in own}
        for user, own in groupby(rows, lambda numbered: numbered[1][0])
    }


def _in_order(lists: Columns, users: list[str]) -> Columns:
    place = {plain_id(user): at for at, user in enumerate(users)}
    order = np.argsort([place[plain_id(user)] for user in lists["user"]], kind="stable")
    return {name: column[order] for name, column in lists.items()}

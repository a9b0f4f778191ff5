"""How alike users' lists are, how far they go beyond the popular, and what `rules.variety` does to both."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pipeline.data.log import Array
from pipeline.evaluation.holdout import LENGTHS, Answers, Holdout
from pipeline.evaluation.metrics import point_metrics, user_metrics

COVERAGE, CONCENTRATION, NOVELTY = VARIETY_METRICS = tuple(
    f"{name}_at_{LENGTHS[0]}" for name in ("coverage", "concentration", "novelty")
)
STEPS = (0.0, 0.25, 0.5, 0.75, 1.0)


class Point(NamedTuple):
    """One model's accuracy and variety at one setting of `rules.variety`."""

    variety: float
    ndcg: float
    coverage: float
    concentration: float
    novelty: float


class Exposure:
    """Which items the shortest lists of these users held, at each cut."""

    def __init__(self, tested: pd.DataFrame, holdouts: Sequence[Holdout], answers: Sequence[Answers]) -> None:
        """`tested` has the columns cut and user."""
        lists = pd.concat(
            given.lists[given.lists["rank"] <= LENGTHS[0]].assign(cut=cut)
            for cut, given in enumerate(answers)
            if given.lists is not None
        ).merge(tested[["cut", "user"]])
        user, users = pd.factorize(lists["user"])
        self.users, self._cuts = len(users), []
        for cut, rows in lists.groupby("cut").indices.items():
            holdout, (item, items) = holdouts[int(str(cut))], pd.factorize(lists["item"].iloc[rows])
            listed = sparse.csr_array((np.ones(len(rows)), (item, user[rows])), (len(items), len(users)))
            self._cuts.append((listed, holdout.novelty(items), holdout.catalogue))

    def measures(self, counts: Array) -> dict[str, Array]:
        """Return the means over cuts for each row of `counts`, which says how often to count each user."""
        found = []
        for listed, novelty, catalogue in self._cuts:
            shown, lists = listed @ counts.T, counts @ (listed.sum(axis=0) > 0)
            coverage, concentration = (shown > 0).sum(axis=0) / catalogue, shown.max(axis=0) / lists.clip(1)
            found.append([coverage.clip(max=1), concentration, novelty @ shown / shown.sum(axis=0).clip(1)])
        return dict(zip(VARIETY_METRICS, np.mean(found, axis=0), strict=True))

    def values(self) -> dict[str, float]:
        if not self.users:
            return dict.fromkeys(VARIETY_METRICS, 0.0)
        return {name: float(value[0]) for name, value in self.measures(np.ones((1, self.users))).items()}


def curve(holdout: Holdout, varied: pd.DataFrame) -> list[Point]:
    """Return a point for each setting in the column `variety` of `varied`, the lists of `varied_users`."""
    tested = holdout.users.loc[holdout.varied_users]
    holdout = replace(
        holdout, users=tested, targets=holdout.targets[holdout.targets["user"].isin(tested.index)]
    )
    points = []
    for variety in sorted(set(varied["variety"])):
        answers = Answers(varied[varied["variety"] == variety], None)
        per_user = user_metrics(holdout, answers).assign(cut=0)
        ndcg = point_metrics(per_user).get(f"ndcg_at_{LENGTHS[0]}", 0.0)
        points.append(Point(variety, ndcg, *Exposure(per_user, [holdout], [answers]).values().values()))
    return points

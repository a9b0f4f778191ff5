"""What all cells of a study share: the log, its splits and the side files."""

from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from pipeline.config.feedback import ALL_TYPES, FeedbackSettings
from pipeline.config.settings import Settings
from pipeline.data.log import DAY, UNKNOWN, EventLog, iso_time
from pipeline.errors import InputError
from pipeline.evaluation.holdout import Holdout
from pipeline.evaluation.tuning import tuning_window
from pipeline.ranking.activity import activity_cuts
from pipeline.ranking.feedback import Feedback, with_funnel
from pipeline.studies.splits import last_session_split, random_split

Phase = Literal["tuning", "test"]
LEAST_USER_EVENTS, LEAST_ITEM_EVENTS = 20, 5


class Fold(NamedTuple):
    train: EventLog
    holdout: Holdout
    window: EventLog | None  # all that followed `train`, if the split is in time


@dataclass(frozen=True, eq=False)
class StudyData:
    snapshot: EventLog
    settings: Settings
    side: dict[str, pd.DataFrame] = field(default_factory=dict)  # trust and tags, where they were given

    @cached_property
    def log(self) -> EventLog:
        """The snapshot within the study's dates."""
        study, time = self.settings.study, self.snapshot.time
        since = time[0] if study.since is None else _start_of(study.since)
        until = time[-1] if study.until is None else _start_of(study.until) + DAY - 1
        if self.snapshot.earlier and min(since, until) < time[0]:
            raise InputError(
                f"The setting memory has room only for the events from {iso_time(time[0])} on, and the "
                "study's dates reach further back. Raise it, or choose the dates with the setting where."
            )
        log = self.snapshot.between(since - 1, until)
        if not len(log):
            span = f"{iso_time(time[0])} to {iso_time(time[-1])}"
            raise InputError(f"No event falls between --since and --until. The log runs from {span}.")
        return log if study.since is None else replace(log, earlier=None)

    @cached_property
    def feedback(self) -> FeedbackSettings:
        """The settings with the targets and `exclude_seen` decided once, for every fold."""
        settings = with_funnel(self.log, self.settings.feedback)
        exclude_seen = Feedback.given(self.log, settings).exclude_seen
        return settings.changed(
            {"exclude_seen": exclude_seen, "target_events": settings.target_events or ALL_TYPES}
        )

    def filtered(self, log: EventLog) -> EventLog:
        """Apply the paper's filter, if it is on. A guest's basket is no active user, however large."""
        if not self.settings.study.paper_filter:
            return log
        active = ((np.bincount(log.user) >= LEAST_USER_EVENTS) & ~log.is_guest)[log.user]
        return log.take(active & (np.bincount(log.item)[log.item] >= LEAST_ITEM_EVENTS))

    def folds(self, phase: Phase) -> list[Fold]:
        return self._test_folds if phase == "test" else self._tuning_folds

    def splitting(self, phase: Phase) -> dict[str, Any]:
        """Return every setting that shapes this phase's folds."""
        names = {"split", "cuts", "last_session_days", "paper_filter", "since", "until"}
        study = names | {"tuning_cuts"} if phase == "tuning" else names
        shaping = {"seed": True, "evaluation": {"window", "max_users"}, "study": study}
        return self.settings.model_dump(mode="json", include=shaping) | self.feedback.flat()  # type: ignore[arg-type]

    def side_for(self, name: str, train: EventLog) -> pd.DataFrame:
        """Return the side files for a fold.

        A tag on a held-out event was given no earlier, so is held out too.
        """
        table = self.side[name]
        return table[_holds(train, table) | ~_holds(self.snapshot, table)] if name == "tags" else table

    @cached_property
    def _test_splits(self) -> list[tuple[EventLog, EventLog]]:
        cuts, window = self.settings.study.cuts, self.settings.evaluation.window
        if self.settings.study.split == "time" and cuts * window > 0.8:
            raise InputError(
                "study.cuts × evaluation.window must be at most 0.8, to leave events to train on."
            )
        return self._splits(self.log, cuts, window)

    @cached_property
    def _test_folds(self) -> list[Fold]:
        if folds := self._folds(self._test_splits):
            return folds
        raise InputError(
            "No user has events both to train on and to test on. Try another --split or other dates, "
            "or leave out --paper-filter."
        )

    @cached_property
    def _tuning_folds(self) -> list[Fold]:
        """Split the first training log in the same way, for tuning. It holds no event that any test uses."""
        earlier, count = self._test_splits[0][0], self.settings.study.tuning_cuts
        window = tuning_window(self.log, earlier, self.settings.evaluation.window, count)
        return self._folds(self._splits(earlier, count, window))

    def _splits(self, log: EventLog, count: int, window: float) -> list[tuple[EventLog, EventLog]]:
        study = self.settings.study
        if study.split == "last-session":
            return [last_session_split(log, study.last_session_days)]
        if study.split == "random":
            return [random_split(log, window, self.settings.seed)]
        return [cut.split(log) for cut in activity_cuts(log, count, window)]

    def _folds(self, splits: list[tuple[EventLog, EventLog]]) -> list[Fold]:
        """Split a log into folds.

        Users with no history are not tested, as they would measure the fallback.
        """
        settings, folds = self.settings, []
        for past, future in splits:
            train = self.filtered(past)  # after the split, so that the future decides nothing
            is_tested = (train.users.lookup(future.users.ids) != UNKNOWN)[future.user]
            if settings.study.paper_filter:
                is_tested &= (train.items.lookup(future.items.ids) != UNKNOWN)[future.item]
            if (is_tested & ~future.is_guest[future.user]).any():
                holdout = Holdout.of(
                    train,
                    future.take(is_tested),
                    Feedback.given(self.log, self.feedback),
                    settings.evaluation.max_users,
                )
                folds.append(Fold(train, holdout, future if settings.study.split == "time" else None))
        return folds


def _start_of(day: date) -> int:
    return (day - date(1970, 1, 1)).days * DAY


def _holds(log: EventLog, pairs: pd.DataFrame) -> Any:
    user, item = log.users.lookup(pairs["user"]), log.items.lookup(pairs["item"])
    known = log.user.astype(np.int64) << 32 | log.item
    return np.isin(user.astype(np.int64) << 32 | item, known)  # UNKNOWN makes a key negative.

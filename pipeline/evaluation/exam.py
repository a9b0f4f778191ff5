"""The questions that held-out events ask of a model, and its answers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pipeline.data.log import UNKNOWN, EventLog

if TYPE_CHECKING:
    from pipeline.models.base import Recommender

LENGTHS = (10, 20, 30)


@dataclass(frozen=True)
class Answers:
    lists: pd.DataFrame | None  # user, item, rank
    predictions: pd.DataFrame | None  # user, item, prediction


@dataclass(frozen=True)
class Exam:
    users: pd.DataFrame  # indexed by user: group, and history (the number of training events)
    targets: pd.DataFrame  # user, item: what the lists should hold
    pairs: pd.DataFrame | None  # user, item, rating, timestamp
    catalogue: int
    counts: dict[str, int]  # where every held-out event went

    @classmethod
    def of(
        cls, train: EventLog, test: EventLog, exclude_seen: bool = True, max_users: int | None = None
    ) -> "Exam":
        """Users and items that `train` lacks are asked about too."""
        tested = _sample_users(test, max_users)
        last = tested.latest()
        user, item = train.users.lookup(last.users.ids), train.items.lookup(last.items.ids)
        history = np.where(user == UNKNOWN, 0, np.bincount(train.user)[user])
        user, item, catalogue = user[last.user].astype(np.int64), item[last.item], len(train.items)
        had = pd.Index(user * catalogue + item).isin(train.user.astype(np.int64) * catalogue + train.item)
        left_out = had & (user != UNKNOWN) & (item != UNKNOWN) & exclude_seen
        frame = last.to_frame()
        returning = history[history > 0]
        light = history <= (np.median(returning) if len(returning) else 0)
        group = np.select([history == 0, light], ["new", "light"], "heavy")
        return cls(
            users=pd.DataFrame({"group": group, "history": history}, pd.Index(last.users.ids, name="user")),
            targets=frame.loc[~left_out, ["user", "item"]],
            pairs=None if last.rating is None else frame,
            catalogue=catalogue,
            counts={
                "events": len(test),
                "of_users_not_sampled": len(test) - len(tested),
                "repeats_in_window": len(tested) - len(last),
                "already_had": int(left_out.sum()),
                "targets": int((~left_out).sum()),
                "targets_of_new_users": int((user == UNKNOWN).sum()),
                "targets_of_new_items": int((item == UNKNOWN).sum()),
            },
        )

    def ask(self, model: "Recommender[Any]", ranking: bool = True, rating: bool = True) -> Answers:
        lists = predictions = None
        if ranking and model.ranks:
            lists = model.recommend(self.users.index, n=max(LENGTHS))[["user", "item", "rank"]]
        if rating and model.rates and model.log.rating is not None and self.pairs is not None:
            predictions = model.predict(self.pairs.drop(columns="rating"))[["user", "item", "prediction"]]
        return Answers(lists, predictions)


def _sample_users(test: EventLog, max_users: int | None) -> EventLog:
    if max_users is None or len(test.users) <= max_users:
        return test
    # By hash, so that every system and every run tests the same users.
    chosen = np.argsort(pd.util.hash_array(test.users.ids))[:max_users]
    return test.take(np.isin(test.user, chosen))

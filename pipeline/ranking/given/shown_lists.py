"""The lists that a log says were shown, with the items that their users clicked first."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeline.data.list_ids import time_in
from pipeline.data.log import Array, Coded, EventLog, Vocabulary
from pipeline.kernels.order import offsets
from pipeline.models.histories import spans
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.state.impressions import CLICK_WINDOW
from pipeline.ranking.state.timelines import NEVER

MOST_ITEMS = 1000


class ShownLists(NamedTuple):
    """Lists in order of time. List l has the rows start[l]:start[l + 1], by position if that is known."""

    user: Array  # per list: the id
    time: Array  # per list: that of its first impression
    is_served: Array  # per list: whether temporec made it
    start: Array
    item: Array  # per row: the id
    position: Array  # per row: from 1, or NaN
    is_clicked: Array  # per row

    def rows(self, lists: slice) -> slice:
        return slice(self.start[lists.start], self.start[lists.stop])

    def take(self, lists: Array) -> "ShownLists":
        lengths = np.diff(self.start)[lists]
        rows = spans(self.start[lists], lengths)
        columns = self.item[rows], self.position[rows], self.is_clicked[rows]
        return ShownLists(
            self.user[lists], self.time[lists], self.is_served[lists], offsets(lengths), *columns
        )

    def sample(self, most: int, per_user: int) -> "ShownLists":
        """Return up to `most` lists. No user gets a second before all have one, and a hash draws them."""
        draw = pd.util.hash_array(pd.util.hash_array(self.user) ^ self.time.view(np.uint64))
        order = np.argsort(draw, kind="stable")
        turn = pd.Series(order).groupby(self.user[order]).cumcount().to_numpy()
        by_turn = np.argsort(turn, kind="stable")
        return self.take(np.sort(order[by_turn[turn[by_turn] < per_user][:most]]))


def shown_lists(log: EventLog, feedback: Feedback) -> ShownLists:
    """Return the lists in which some items were clicked, and some were not.

    Impressions of one user are one list if they share its id or, without one, their time. An event that
    shows interest is credited to the user's last impression of its item. Only a list's first click counts,
    as the later ones follow from what the user saw then.
    """
    ids = log.texts("list") or Coded(Vocabulary([""]), np.zeros(len(log), np.int32))
    events = pd.DataFrame({"user": log.user, "item": log.item, "time": log.time})
    position = log.numbers("position")
    shown = events.assign(id=ids.codes, position=np.nan if position is None else position)
    shown = shown[feedback.is_impression(log)]
    # A site may use one id for a widget, and not for each list in it.
    gap = shown.groupby(["user", "id"])["time"].diff()
    is_first = ~(gap < np.where(ids.vocabulary.ids == "", 1, CLICK_WINDOW)[shown["id"]])
    shown["moment"] = shown["time"].where(is_first, NEVER).groupby([shown["user"], shown["id"]]).cummax()
    shown["list"] = shown.groupby(["moment", "user", "id"]).ngroup()

    interest = events[feedback.weight(log) > 0]
    clicks = pd.merge_asof(interest, shown, on="time", by=["user", "item"], tolerance=CLICK_WINDOW - 1)
    clicks = clicks[clicks["time"] == clicks.groupby("list")["time"].transform("min")]
    shown = shown[shown["list"].isin(clicks["list"])].drop_duplicates(["list", "item"])
    pairs = clicks["list"].to_numpy(np.int64) << 32 | clicks["item"].to_numpy()
    shown["is_clicked"] = np.isin(shown["list"].to_numpy() << 32 | shown["item"].to_numpy(), pairs)
    by_list = shown.groupby("list")["is_clicked"]
    shown = shown[~by_list.transform("all") & (by_list.transform("size") <= MOST_ITEMS)]

    shown = shown.assign(draw=pd.util.hash_array(shown["item"].to_numpy() + (shown["list"].to_numpy() << 32)))
    shown = shown.sort_values(["list", "position", "draw"])
    # A caller's list starts at 1, wherever the site's numbers do.
    rank = shown.groupby("list")["position"].rank(method="min").to_numpy()
    first = shown.drop_duplicates("list")
    return ShownLists(
        log.users.ids[first["user"]],
        first["moment"].to_numpy(np.int64, copy=True),
        np.array([time_in(text) is not None for text in ids.vocabulary.ids[first["id"]]], bool),
        offsets(shown.groupby("list").size().to_numpy()),
        log.items.ids[shown["item"]],
        rank,
        shown["is_clicked"].to_numpy(),
    )

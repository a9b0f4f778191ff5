"""The targets in a window of events: what a recommender that knows their past should have listed."""

import numpy as np
import pandas as pd

from pipeline.data.log import Array, EventLog
from pipeline.ranking.earlier import past_of
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.state.impressions import CLICK_WINDOW
from pipeline.ranking.state.timelines import FOREVER, NEVER


def window_targets(past: EventLog, window: EventLog, feedback: Feedback) -> pd.DataFrame:
    """Return the events that a list could be right about, with `user` and `item` as in `window`, and `time`.

    `time` is that of `request_times`, and rises. `known_since` is the time of the user's first sign of
    interest. `hash` orders users at random, and is the same in any log.
    """
    first = np.full(len(window.users), FOREVER)
    interest = feedback.weight(window) > 0
    np.minimum.at(first, window.user[interest], window.time[interest])
    past_interest, is_seen = past_of(past, window, feedback)
    first[past_interest > 0] = NEVER

    wanted = feedback.is_target(window) & ~window.is_guest[window.user]
    if feedback.exclude_seen:
        wanted &= ~is_seen
        seen = pd.Series(np.where(feedback.is_seen(window), window.time, FOREVER))
        wanted &= (
            seen.groupby(window.user.astype(np.int64) << 32 | window.item).transform("min") == window.time
        )
    user, hashes = window.user[wanted], pd.util.hash_array(window.users.ids)
    columns = {"user": user, "item": window.item[wanted], "time": request_times(window, feedback)[wanted]}
    targets = pd.DataFrame(columns | {"known_since": first[user], "hash": hashes[user]})
    return targets.sort_values("time", kind="stable", ignore_index=True)


def request_times(log: EventLog, feedback: Feedback) -> Array:
    """Return each event's time, or for a click the time of the impression that led to it.

    A list is requested before it is shown. A reranker that knew the impression would learn to list whatever
    was shown last, and a backtest would reward it.
    """
    if not feedback.has_impressions:
        return log.time
    is_shown = feedback.is_impression(log)
    events = pd.DataFrame({"user": log.user, "item": log.item, "time": log.time, "is_shown": is_shown})
    events = events[is_shown | (feedback.weight(log) > 0)]
    events = events.sort_values(["time", "is_shown"], ascending=[True, False])
    shown_at = events["time"].where(events["is_shown"], NEVER)
    shown_at = shown_at.groupby([events["user"], events["item"]]).shift(fill_value=NEVER)
    shown_at = shown_at[~events["is_shown"] & (shown_at > events["time"] - CLICK_WINDOW)]
    times = log.time.copy()
    times[shown_at.index] = shown_at
    return times


def next_moments(targets: pd.DataFrame, per_user: int, most: int, seed: int) -> pd.DataFrame:
    """Return up to `most` rows of user and time: random moments of `targets` at which the user is known.

    No user gets a second before all have one. The draw goes by a hash, so a log that grows keeps its moments.
    """
    moments = targets.loc[
        targets["known_since"] < targets["time"], ["user", "time", "hash"]
    ].drop_duplicates()
    draw = pd.util.hash_array(
        moments["hash"].to_numpy() ^ pd.util.hash_array(moments["time"].to_numpy() + seed)
    )
    moments = moments.iloc[np.argsort(draw)]
    moments = moments.assign(turn=moments.groupby("user").cumcount()).sort_values(["turn", "hash"])
    return moments.loc[moments["turn"] < per_user, ["user", "time"]].head(most)

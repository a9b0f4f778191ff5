"""The targets in a window of events: what a recommender that knows their past should have listed."""

import numpy as np
import pandas as pd

from pipeline.data.log import EventLog
from pipeline.ranking.feedback import Feedback
from pipeline.ranking.state.timelines import FOREVER, NEVER


def window_targets(past: EventLog, window: EventLog, feedback: Feedback) -> pd.DataFrame:
    """Return the events that a list could be right about, with `user` and `item` as in `window`, and `time`.

    `known_since` is the time of the user's first sign of interest. `hash` orders users at random, and is the
    same in any log.
    """
    first = np.full(len(window.users), FOREVER)
    interest = feedback.weight(window) > 0
    np.minimum.at(first, window.user[interest], window.time[interest])
    user = past.users.lookup(window.users.ids)
    first[np.append(np.bincount(past.user, feedback.weight(past) > 0), 0)[user] > 0] = NEVER

    wanted = feedback.is_target(window) & ~window.is_guest[window.user]
    if feedback.exclude_seen:
        wanted &= ~feedback.has_seen(
            past, user[window.user], past.items.lookup(window.items.ids)[window.item]
        )
        seen = pd.Series(np.where(feedback.is_seen(window), window.time, FOREVER))
        wanted &= (
            seen.groupby(window.user.astype(np.int64) << 32 | window.item).transform("min") == window.time
        )
    user, hashes = window.user[wanted], pd.util.hash_array(window.users.ids)
    columns = {"user": user, "item": window.item[wanted], "time": window.time[wanted]}
    return pd.DataFrame(columns | {"known_since": first[user], "hash": hashes[user]})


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

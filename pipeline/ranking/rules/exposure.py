"""An item's exposure: how much of users' lists it takes up. `rules.variety` counts it against the item.

Popularity alone is a poor guide. An item that the model rates highly for everyone, but that has few recent
events, would rise in every list at once.
"""

import numpy as np
from scipy.special import softmax

from pipeline.data.log import UNKNOWN, Array, EventLog
from pipeline.models.top_n import Lists

_USERS_PER_SAMPLE = 256


def user_samples(log: EventLog) -> list[Array]:
    """Return two samples of users, as either kind may request lists: any users, and those seen last."""
    last_event = np.zeros(len(log.users), np.int64)
    np.maximum.at(last_event, log.user, np.arange(len(log)))
    users = np.flatnonzero(~log.is_guest)
    latest = users[np.argsort(last_event[users])[-_USERS_PER_SAMPLE:]]
    return [np.unique(log.user[log.some_users(_USERS_PER_SAMPLE)]), latest.astype(np.int32)]


def list_shares(lists: Lists, items: int) -> Array:
    """Return each item's probability, averaged over `lists`. Their scores must be log-odds."""
    has_list = lists.item[:, 0] != UNKNOWN
    item, chance = lists.item[has_list], softmax(lists.score[has_list], axis=1)
    is_listed = item != UNKNOWN
    return np.bincount(item[is_listed], chance[is_listed], items) / max(len(item), 1)


def log_exposure(in_lists: Array, log_popularity: Array) -> Array:
    """Return the log2 of each item's share of lists or of recent events, whichever is larger.

    The share of lists is as of the fit. That of events covers the items that have caught on since.
    """
    share = softmax(log_popularity * np.log(2))
    share[: len(in_lists)] = np.maximum(share[: len(in_lists)], in_lists)
    return np.asarray(np.log2(share.clip(min=1e-30)))

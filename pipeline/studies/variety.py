"""Novelty and diversity of the shortest lists. Both come from the training log, never from a model."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from pipeline.data.log import EventLog
from pipeline.evaluation.holdout import LENGTHS, novelty_of
from pipeline.evaluation.intervals import Estimate, estimates
from pipeline.kernels.sparse import row_lengths
from pipeline.kernels.threads import blocks
from pipeline.models.histories import Histories
from pipeline.models.sparse import interaction_matrix

VARIETY = ("novelty", "diversity")
_LISTS_PER_BLOCK = 64


def variety(train: EventLog, lists: pd.DataFrame) -> pd.DataFrame:
    """Return each user's novelty and diversity.

    Novelty is the mean of -log2(a listed item's share of the users), in bits. Diversity is 1 less the mean
    cosine between two listed items' sets of users, or NaN for a list of one.
    """
    top = lists[lists["rank"] <= LENGTHS[0]]
    row, users = pd.factorize(top["user"])
    item, size = train.items.lookup(top["item"]), np.bincount(row)
    audiences = interaction_matrix(Histories.of(train), len(train.items)).T.tocsr()
    audience = np.diff(audiences.indptr)[item]
    novelty = np.bincount(row, novelty_of(train)[item]) / size

    # The square of a sum of unit vectors is their number plus all the cosines between them.
    listed = csr_array((1 / np.sqrt(audience), (row, item)), (len(users), len(train.items)))
    cosines = -size.astype(float)
    for block in blocks(len(users), _LISTS_PER_BLOCK):
        cosines[block] += row_lengths(listed[block] @ audiences) ** 2
    diversity = 1 - cosines / np.where(size > 1, size * (size - 1), np.nan)
    return pd.DataFrame({"novelty": novelty, "diversity": diversity}, pd.Index(users, name="user"))


def mean_over_users(user: "pd.Series[str]", values: "pd.Series[float]") -> Estimate | None:
    """Return the mean of the values that are not NaN, with the interval that every metric gets."""
    if values.isna().all():
        return None
    # MAE is just such a mean, so its bootstrap serves.
    sums = {"rated": values.notna() * 1.0, "absolute_error": values.fillna(0), "squared_error": 0.0}
    return estimates(pd.DataFrame({"user": user, **sums}).reset_index(drop=True))["mae"]

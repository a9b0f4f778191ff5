"""Predicts the ratings of pairs of a user and an item."""

from typing import Any

import numpy as np
import pandas as pd

from pipeline.data.log import UNKNOWN
from pipeline.data.visitors import Visitors
from pipeline.errors import InputError
from pipeline.kernels.threads import blocks, run_jobs
from pipeline.ranking.live import LiveContext
from pipeline.ranking.scorer import Scorer
from pipeline.recommender import tables
from pipeline.recommender.inputs import event_log, pair_columns
from pipeline.recommender.timelines import OwnEvents

_USERS_PER_BLOCK = 256


def predicted_ratings(
    pairs: pd.DataFrame,
    events: Any,
    live: LiveContext,
    scorer: Scorer,
    threads: int | None,
    visitors: Visitors,
) -> pd.DataFrame:
    """Return each pair's rating, in the order given."""
    model = scorer.model
    if model.log.scale is None:
        raise InputError("This model was fitted on a log without ratings. Ask it to recommend instead.")
    users, items, time = pair_columns(pairs, model.now)
    own_events = OwnEvents(event_log(events, live.context.state.log), visitors)
    item = model.log.items.lookup(items)
    user, distinct = pd.factorize(np.array(users, dtype=object))
    order = np.argsort(user, kind="stable")
    sorted_users = user[order]
    prediction, known = np.empty(len(users)), np.zeros(len(users), dtype=bool)

    def answer(block: slice) -> None:
        with live.reading() as context:
            histories = scorer.histories(own_events.timelines(context.state, distinct[block].tolist()))
        at = order[slice(*np.searchsorted(sorted_users, [block.start, block.stop]))]
        row = user[at] - block.start
        known[at] = (histories.lengths[row] > 0) & (item[at] != UNKNOWN)
        for hook, part in ((model.predict, known[at]), (model.predict_unknown, ~known[at])):
            if part.any():
                rows, renumbered = np.unique(row[part], return_inverse=True)
                prediction[at[part]] = hook(histories.take(rows), renumbered, item[at[part]], time[at[part]])

    run_jobs(answer, blocks(len(distinct), _USERS_PER_BLOCK), threads)
    return tables.predictions(users, items, prediction.clip(*model.log.scale), known)

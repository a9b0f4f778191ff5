"""Feature tables as DataFrames, for tests that compare features' values."""

import numpy as np
import pandas as pd

from pipeline import DLDA
from pipeline.config.ranker import RankerSettings
from pipeline.ranking.components import Components
from pipeline.ranking.context import Context
from pipeline.ranking.feature_tables import feature_tables
from pipeline.ranking.scorer import Scorer


def context_and_scorer(log, feedback):
    model = DLDA(topics=4, sweeps=6, chains=1).model.fitted(feedback.interactions(log))
    return Context.of(log, feedback), Scorer(model, log)


def features_of(context, scorer, queries):
    """Return every candidate's features, by the query's time, its user and the item."""
    state, components = context.state, Components.chosen(RankerSettings(), context.state.feedback)
    (table,) = feature_tables(context, queries, [(scorer, components)])
    row, place = np.nonzero(table.candidates.item >= 0)
    users, items = (
        state.users.ids[queries.timelines.user[row]],
        state.items.ids[table.candidates.item[row, place]],
    )
    index = pd.MultiIndex.from_arrays([queries.now[row], users, items], names=["now", "user", "item"])
    return pd.DataFrame(table.values[:, row, place].T, index, components.features)

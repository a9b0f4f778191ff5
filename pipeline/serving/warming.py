"""Prepares a model for its first request."""

import uuid
from dataclasses import replace

import pandas as pd

from pipeline.data.log import Vocabulary
from pipeline.ranking.rules.finishing import load_kernels
from pipeline.tracking.pyfunc import Packaged


def warm(packaged: Packaged) -> None:
    """Load the kernels and build the indexes before the swap, so that no request waits for them."""
    model = packaged.model
    last = model.log.take(slice(-1, None))
    user, item, moment = last.users.ids[0], last.items.ids[0], last.to_frame()["timestamp"][0]
    model.update(last)  # It has this one, so nothing changes.
    # Ids that it lacks, and a history that differs from the trained one, take paths of their own.
    users = [user, uuid.uuid4().hex]
    for known in (model.log.users, model.log.items):
        known.lookup(users)
    fresh = replace(last, time=last.time + 1)
    for events in (None, fresh, replace(fresh, users=Vocabulary(users[1:]))):
        if model.ranks:
            model.recommend(users, events=events, explain=True, reasons=True)
            model.recommend(users[1:], events=events, at=moment)
        if model.rates and model.log.rating is not None:
            model.predict(pd.DataFrame({"user": users, "item": item}), events=events)
    if model.ranks:
        # The last item may be new, and then its list does not come from the index.
        model.similar_items([item, model.log.items.ids[model.log.item[0]]])
        for scenario in model.scenarios:
            model.recommend(users, scenario=scenario)
        load_kernels()

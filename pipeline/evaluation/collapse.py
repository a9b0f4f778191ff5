"""Tests a champion on new events. If it predicts them no better than chance, they are probably garbled."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from pipeline.data.log import UNKNOWN, EventLog
from pipeline.evaluation.holdout import Answers, Holdout
from pipeline.evaluation.metrics import user_metrics

if TYPE_CHECKING:
    from pipeline.recommender.recommender import Recommender

# Recall, as it does not fall with the number of a user's targets, which in one night is small.
_LENGTH = 20
_METRIC = f"recall_at_{_LENGTH}"
_MOST_USERS = 2000
# The lead over chance that the backtest promises must be this many standard errors, or a loss says nothing.
_CLEAR_LEAD = 4
_MOST_SURGE = 5


def champion_figures(
    champion: "Recommender", backtest: Mapping[str, float], events: EventLog, activity_ratio: float
) -> dict[str, float]:
    """Return the champion's recall on later `events`, and how much of its usual lead over chance is left.

    Only users and items that it knows count, so newcomers and launches cost it nothing. A sale adds events
    that no model predicts, so the lead is multiplied by `activity_ratio`, the growth in events per day.
    The result is empty if the events are too few to tell.
    """
    known = champion.model.log
    is_known_user = known.users.lookup(events.users.ids) != UNKNOWN
    is_known_item = known.items.lookup(events.items.ids) != UNKNOWN
    events = events.take(is_known_user[events.user] & is_known_item[events.item]).without_guests()
    if _METRIC not in backtest or not champion.feedback.is_target(events).any():
        return {}
    holdout = Holdout.of(champion.log, events, champion.feedback, _MOST_USERS, champion.rules)
    users, usual, chance = holdout.targets["user"].unique(), backtest[_METRIC], _LENGTH / holdout.catalogue
    if (usual - chance) * np.sqrt(len(users)) <= _CLEAR_LEAD * np.sqrt(usual):
        return {}
    lists = champion.recommend(users, _LENGTH, variety=0, **holdout.as_of_the_cut)
    recall = float(user_metrics(holdout, Answers(lists, None))[_METRIC].sum()) / len(users)
    kept = (recall - chance) / (usual - chance) * min(max(activity_ratio, 1), _MOST_SURGE)
    return {"champion_lead_kept": kept, "champion_recall": recall, "backtest_recall": usual}

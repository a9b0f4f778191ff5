"""The other half of promotion: the cuts never test the model that ships, so it is checked apart."""

from copy import copy
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pipeline.config.rules import RuleSettings
from pipeline.evaluation.holdout import LENGTHS, Answers, Holdout

if TYPE_CHECKING:
    from pipeline.recommender.recommender import Recommender

_PROBES = 200
_OTHER_ITEMS = 300
# Chance is 0.5, and sound models score about 0.9.
_LEAST_AGREEMENT = 0.6
_MOST_ERROR = 1.15


def fault_of(model: "Recommender", holdout: Holdout, earlier: Answers) -> str | None:
    """Return what is wrong with a model that was trained on `holdout`'s events too, or None.

    It is compared with the `earlier` answers, which the last cut's model gave.
    """
    if earlier.lists is not None and (fault := _list_fault(model, holdout, earlier.lists)):
        return fault
    if earlier.predictions is not None and holdout.pairs is not None:
        return _prediction_fault(model, holdout.pairs.merge(earlier.predictions, on=["user", "item"]))
    return None


def _list_fault(model: "Recommender", holdout: Holdout, earlier: pd.DataFrame) -> str | None:
    users = holdout.users.sample(frac=1, random_state=0).sort_values("history", key=np.sign, kind="stable")
    probes = users.index[-_PROBES:]
    others = np.random.default_rng(0).permutation(holdout.items)[:_OTHER_ITEMS]
    # The model's own order is checked. Past a limit per group, a list no longer shows that order.
    model, top = copy(model), min([LENGTHS[0], *filter(None, holdout.rules.max_per.values())])
    model.rules = RuleSettings()
    favourites = earlier[earlier["user"].isin(probes) & (earlier["rank"] <= top)]
    allowed = [*others, *favourites["item"].unique()]
    lists = model.recommend(probes, n=len(allowed), allow=allowed)
    if not np.isfinite(lists["score"]).all():
        return "its scores are not finite"
    if lists.empty:
        may_have_seen_all = model.exclude_seen and len(model.log) >= len(probes) * len(set(allowed))
        return None if may_have_seen_all else "its lists are empty"
    if not _beats_chance(holdout, earlier):
        return None  # Lists that were noise at the last cut give nothing to be in line with.
    if len(lists) > len(probes) * LENGTHS[0] and (lists.groupby("user")["score"].nunique() == 1).all():
        return "it gives every item the same score"
    lists = lists.merge(favourites[["user", "item"]], how="left", indicator=True)
    is_favourite = lists["_merge"] == "both"
    is_other = ~is_favourite & lists["item"].isin(others)
    others_ahead = is_other.groupby(lists["user"]).cumsum()
    all_others = is_other.groupby(lists["user"]).transform("sum")
    comparable = is_favourite & (all_others >= LENGTHS[0])
    agreement = 1 - (others_ahead / all_others)[comparable].mean()
    if comparable.sum() >= _PROBES and agreement < _LEAST_AGREEMENT:
        return f"it ranks the last cut's top items above only {agreement:.0%} of random items"
    return None


def _beats_chance(holdout: Holdout, lists: pd.DataFrame) -> bool:
    wanted = holdout.targets.groupby("user").size()
    by_chance = lists["user"].map(wanted).sum() / holdout.catalogue
    return bool(len(lists.merge(holdout.targets)) > 2 * by_chance + 10)


def _prediction_fault(model: "Recommender", pairs: pd.DataFrame) -> str | None:
    pairs = pairs[pairs["user"].isin(pairs["user"].drop_duplicates().head(5 * _PROBES))]
    now = model.predict(pairs[["user", "item", "timestamp"]])["prediction"].to_numpy()
    before, truth = pairs["prediction"].to_numpy(), pairs["rating"].to_numpy()
    if not np.isfinite(now).all():
        return "its predictions are not finite"
    if len(pairs) < LENGTHS[-1] or np.ptp(truth) == 0:
        return None
    if np.ptp(now) == 0 and np.ptp(before) > 0:
        return "it predicts one rating for every pair"
    error, earlier_error = (float(np.sqrt(np.mean((guess - truth) ** 2))) for guess in (now, before))
    if error > _MOST_ERROR * earlier_error:
        return (
            f"its RMSE on ratings that it has seen is {error:.4f}, "
            f"and the last cut's model reached {earlier_error:.4f} without seeing them"
        )
    return None

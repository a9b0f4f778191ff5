"""What each user adds to the metrics on a holdout. Every metric is a ratio of such sums."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from pipeline.data.log import Array
from pipeline.evaluation.holdout import LENGTHS, Answers, Holdout
from pipeline.models.ndcg import ndcg
from pipeline.ranking.given.shown_lists import ShownLists

LIST_METRICS = tuple(f"{name}_at_{n}" for name in ("ndcg", "precision", "recall", "f") for n in LENGTHS)
NEXT = "next/"  # the prefix of the same for the next item or basket, at the shortest length
NEXT_METRICS = tuple(NEXT + name for name in LIST_METRICS if name.endswith(f"_{LENGTHS[0]}"))
GIVEN = "given/"  # the prefix of those for the order of a shown list
GIVEN_METRICS = (f"{GIVEN}ndcg", f"{GIVEN}hit_rate_at_1")
RATING_METRICS = ("mae", "rmse")
HIT_RATE = f"hit_rate_at_{LENGTHS[0]}"  # the share of users whose list held any target


def user_metrics(holdout: Holdout, answers: Answers) -> pd.DataFrame:
    """Return a row for each tested user: who they are, and what they add to each metric's sums."""
    parts = [holdout.users]
    if answers.lists is not None:
        parts.append(_ranking_sums(holdout.targets, answers.lists, LENGTHS))
    if answers.next_lists is not None:
        parts.append(_ranking_sums(holdout.next_targets, answers.next_lists, LENGTHS[:1]).add_prefix(NEXT))
    if answers.given is not None and holdout.shown:
        parts.append(_order_sums(holdout.shown, answers.given["score"].to_numpy()).add_prefix(GIVEN))
    if answers.predictions is not None and holdout.pairs is not None:
        parts.append(_rating_sums(holdout.pairs, answers.predictions))
    return pd.concat(
        [part.reindex(holdout.users.index, fill_value=0) for part in parts], axis=1
    ).reset_index()


def user_metrics_by_cut(holdouts: Sequence[Holdout], answers: Sequence[Answers]) -> pd.DataFrame:
    """Return `user_metrics` for several cuts. A user has a row for each cut that tests them."""
    per_user = [
        user_metrics(*pair).assign(cut=cut) for cut, pair in enumerate(zip(holdouts, answers, strict=True))
    ]
    return pd.concat(per_user, ignore_index=True).fillna(0)  # A cut may have no ratings.


def _ranking_sums(targets: pd.DataFrame, lists: pd.DataFrame, lengths: Sequence[int]) -> pd.DataFrame:
    if lists.duplicated(["user", "item"]).any():
        raise ValueError("A list holds an item twice.")
    wanted = targets.groupby("user").size()
    found = lists[lists["rank"] <= max(LENGTHS)].merge(targets, on=["user", "item"])
    hits = np.zeros((len(wanted), max(LENGTHS)))
    hits[wanted.index.get_indexer(pd.Index(found["user"])), found["rank"].to_numpy(int) - 1] = 1
    per_user = pd.DataFrame({"ranked": 1.0}, index=wanted.index)
    for n in lengths:
        per_user[f"precision_at_{n}"] = hits[:, :n].sum(axis=1) / n
        per_user[f"recall_at_{n}"] = hits[:, :n].sum(axis=1) / wanted
        per_user[f"ndcg_at_{n}"] = ndcg(hits, wanted.to_numpy(), n)
    per_user[HIT_RATE] = hits[:, : LENGTHS[0]].max(axis=1)
    return per_user


def _order_sums(shown: ShownLists, score: Array) -> pd.DataFrame:
    """Return each user's mean over their lists. Items with equal scores come in a random order."""
    number = np.arange(len(shown.time)).repeat(np.diff(shown.start))
    order = np.lexsort((np.random.default_rng(0).random(len(score)), -score, number))
    place, is_clicked = np.arange(len(score)) - shown.start[number], shown.is_clicked[order]
    gain = np.bincount(number, is_clicked / np.log2(place + 2))
    best = np.bincount(number, (place < np.bincount(number, is_clicked)[number]) / np.log2(place + 2))
    per_list = pd.DataFrame(
        {"ranked": 1.0, "ndcg": gain / best, "hit_rate_at_1": 1.0 * is_clicked[place == 0]}
    )
    return per_list.groupby(shown.user).mean()


def _rating_sums(pairs: pd.DataFrame, predictions: pd.DataFrame) -> pd.DataFrame:
    both = pairs.merge(predictions, on=["user", "item"], how="left", validate="one_to_one")
    error = both["prediction"] - both["rating"]
    if not np.isfinite(error).all():
        raise ValueError(f"{(~np.isfinite(error)).sum()} test pairs have no prediction.")
    sums = pd.DataFrame({"rated": 1.0, "absolute_error": error.abs(), "squared_error": error**2})
    return sums.groupby(both["user"]).sum()


def summed_columns(per_user: pd.DataFrame) -> list[str]:
    return [column for column in per_user.columns if column not in ("user", "group", "history", "cut")]


def metrics_of(sums: Mapping[Any, Any]) -> dict[str, Any]:
    """Compute the metrics from sums over users, which may be numbers or arrays of bootstrap draws."""
    metrics: dict[str, Any] = {}
    with np.errstate(invalid="ignore", divide="ignore"):
        for prefix, n in product(("", NEXT), LENGTHS):
            if f"{prefix}ndcg_at_{n}" in sums:
                precision, recall, gain = (
                    np.divide(sums[f"{prefix}{name}_at_{n}"], sums[f"{prefix}ranked"])
                    for name in ("precision", "recall", "ndcg")
                )
                f = 2 * precision * recall / np.maximum(precision + recall, 1e-300)
                found = {"precision": precision, "recall": recall, "f": f, "ndcg": gain}
                metrics |= {f"{prefix}{name}_at_{n}": value for name, value in found.items()}
        for prefix in ("", NEXT):
            if prefix + HIT_RATE in sums:
                metrics[prefix + HIT_RATE] = np.divide(sums[prefix + HIT_RATE], sums[f"{prefix}ranked"])
        if f"{GIVEN}ranked" in sums:
            metrics |= {name: np.divide(sums[name], sums[f"{GIVEN}ranked"]) for name in GIVEN_METRICS}
        if "rated" in sums:
            metrics["mae"] = np.divide(sums["absolute_error"], sums["rated"])
            metrics["rmse"] = np.sqrt(np.divide(sums["squared_error"], sums["rated"]))
    return metrics


def point_metrics(per_user: pd.DataFrame) -> dict[str, float]:
    """Return the metrics over these rows, less those for which no row has data."""
    metrics = metrics_of(per_user[summed_columns(per_user)].sum().to_dict())
    return {name: float(value) for name, value in metrics.items() if np.isfinite(value)}


def loss(metric: str, metrics: Mapping[str, float]) -> float:
    """Return `metric` with the sign by which lower is better, or infinity if `metrics` lack it."""
    if metric not in metrics:
        return np.inf
    return metrics[metric] if metric in RATING_METRICS else -metrics[metric]


def metric_label(metric: str) -> str:
    if metric.startswith(NEXT):
        return f"Next-item {metric_label(metric.removeprefix(NEXT))}"
    if metric.startswith(GIVEN):
        return f"Given-list {metric_label(metric.removeprefix(GIVEN))}"
    name, _, length = metric.partition("_at_")
    label = name.upper() if name in ("ndcg", "mae", "rmse", "f") else name.replace("_", " ").capitalize()
    return f"{label}@{length}" if length else label

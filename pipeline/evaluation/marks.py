"""Each user's marks on an exam. Every metric is a ratio of their sums."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pipeline.evaluation.exam import LENGTHS, Answers, Exam

RATING_METRICS = ("mae", "rmse")


def mark(exam: Exam, answers: Answers) -> pd.DataFrame:
    """One row per tested user: who they are, and what they add to each metric's sums."""
    parts = [exam.users]
    if answers.lists is not None:
        parts.append(_ranking_marks(exam, answers.lists))
    if answers.predictions is not None and exam.pairs is not None:
        parts.append(_rating_marks(exam.pairs, answers.predictions))
    return pd.concat([part.reindex(exam.users.index, fill_value=0) for part in parts], axis=1).reset_index()


def mark_all(exams: Sequence[Exam], answers: Sequence[Answers]) -> pd.DataFrame:
    """The marks on several cuts. A user has a row for each cut that tests them."""
    marks = [mark(*sitting).assign(cut=cut) for cut, sitting in enumerate(zip(exams, answers, strict=True))]
    return pd.concat(marks, ignore_index=True)


def _ranking_marks(exam: Exam, lists: pd.DataFrame) -> pd.DataFrame:
    if lists.duplicated(["user", "item"]).any():
        raise ValueError("A list holds an item twice.")
    wanted = exam.targets.groupby("user").size()
    hits = lists.merge(exam.targets, on=["user", "item"])
    hits["gain"] = 1 / np.log2(hits["rank"].astype(float) + 1)
    best_gain = np.cumsum(1 / np.log2(np.arange(max(LENGTHS)) + 2))
    marks = pd.DataFrame({"ranked": 1.0}, index=wanted.index)
    for n in LENGTHS:
        found = hits[hits["rank"] <= n].groupby("user")["gain"].agg(["size", "sum"])
        found = found.reindex(wanted.index, fill_value=0)
        marks[f"precision_at_{n}"] = found["size"] / n
        marks[f"recall_at_{n}"] = found["size"] / wanted
        marks[f"ndcg_at_{n}"] = found["sum"] / best_gain[wanted.clip(upper=n).to_numpy() - 1]
    return marks


def _rating_marks(pairs: pd.DataFrame, predictions: pd.DataFrame) -> pd.DataFrame:
    both = pairs.merge(predictions, on=["user", "item"], how="left", validate="one_to_one")
    error = both["prediction"] - both["rating"]
    if not np.isfinite(error).all():
        raise ValueError(f"{(~np.isfinite(error)).sum()} test pairs have no prediction.")
    sums = pd.DataFrame({"rated": 1.0, "absolute_error": error.abs(), "squared_error": error**2})
    return sums.groupby(both["user"]).sum()


def summed_columns(marks: pd.DataFrame) -> list[str]:
    return [column for column in marks.columns if column not in ("user", "group", "history", "cut")]


def metrics_of(sums: Mapping[Any, Any]) -> dict[str, Any]:
    """The metrics from sums of marks, which may be numbers or arrays of bootstrap draws."""
    metrics = {}
    with np.errstate(invalid="ignore", divide="ignore"):
        for n in LENGTHS if "ranked" in sums else ():
            precision, recall, ndcg = (
                np.divide(sums[f"{name}_at_{n}"], sums["ranked"]) for name in ("precision", "recall", "ndcg")
            )
            metrics[f"precision_at_{n}"], metrics[f"recall_at_{n}"] = precision, recall
            metrics[f"f_at_{n}"] = 2 * precision * recall / np.maximum(precision + recall, 1e-300)
            metrics[f"ndcg_at_{n}"] = ndcg
        if "rated" in sums:
            metrics["mae"] = np.divide(sums["absolute_error"], sums["rated"])
            metrics["rmse"] = np.sqrt(np.divide(sums["squared_error"], sums["rated"]))
    return metrics


def point_metrics(marks: pd.DataFrame) -> dict[str, float]:
    """The metrics over these rows, less those that no row can tell."""
    metrics = metrics_of(marks[summed_columns(marks)].sum().to_dict())
    return {name: float(value) for name, value in metrics.items() if np.isfinite(value)}

"""Answers as DataFrames, in the caller's own ids."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.data.log import UNKNOWN, Array, Vocabulary
from pipeline.models.top_n import Lists

_TEXT = pd.StringDtype("pyarrow", na_value=np.nan)


class Tables:
    """Text columns are taken straight from Arrow arrays, which is several times quicker than via objects."""

    def __init__(self, items: Vocabulary) -> None:
        self._items = _arrow(items.ids)
        self._sources = _arrow(["fallback", "model"])

    def lists(
        self,
        names: tuple[str, str],
        askers: list[str],
        blocks: Sequence[tuple[Lists, Array, list[str]]],
        explain: bool,
    ) -> pd.DataFrame:
        """Each block holds lists, whether the model knew each asker, and an explanation per listed item."""
        blocks = blocks or [(Lists(np.empty((0, 1), np.int32), np.empty((0, 1))), np.empty(0, bool), [])]
        item = np.concatenate([lists.item for lists, _, _ in blocks])
        score = np.concatenate([lists.score for lists, _, _ in blocks])
        known = np.concatenate([known for _, known, _ in blocks])
        listed = item != UNKNOWN
        row, place = np.nonzero(listed)
        columns = {
            names[0]: _column(_arrow(askers).take(row)),
            names[1]: _column(self._items.take(item[listed])),
            "rank": place + 1,
            "score": score[listed].astype(np.float64),
            "source": self._source(known[row]),
        }
        if explain:
            columns["explanation"] = _column(_arrow([text for _, _, texts in blocks for text in texts]))
        return pd.DataFrame(columns, copy=False)

    def predictions(
        self, users: list[str], items: list[str], prediction: Array, known: Array
    ) -> pd.DataFrame:
        columns = {
            "user": _column(_arrow(users)),
            "item": _column(_arrow(items)),
            "prediction": prediction,
            "source": self._source(known),
        }
        return pd.DataFrame(columns, copy=False)

    def _source(self, known: Array) -> Any:
        return _column(self._sources.take(known.view(np.int8)))


def _arrow(texts: Any) -> Any:
    return pa.array(texts, pa.large_string())


def _column(texts: Any) -> Any:
    return _TEXT.__from_arrow__(texts)  # type: ignore[attr-defined]

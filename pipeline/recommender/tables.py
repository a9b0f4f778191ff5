"""Answers as DataFrames, in the caller's own ids."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.internals import create_dataframe_from_blocks
from pandas.arrays import ArrowStringArray

from pipeline.data.log import UNKNOWN, Array
from pipeline.models.top_n import Lists
from pipeline.ranking.reasons import Reason

_TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
_LARGE_STRING = pa.large_string()
_SOURCES = np.array(["fallback", "model"], object)


class Answered(NamedTuple):
    """A block of lists, with one entry for each listed item."""

    item: Array
    score: Array
    rank: Array
    known: Array  # whether the list is the model's, and not the fallback
    lengths: Array  # per query
    explanations: list[str]
    reasons: Sequence[Reason] = ()

    @classmethod
    def of(cls, lists: Lists, ids: Array, known: Array, explanations: list[str]) -> "Answered":
        listed = lists.item != UNKNOWN
        row, place = listed.nonzero()
        score, lengths = lists.score[listed].astype(np.float64), np.bincount(row, minlength=len(listed))
        return cls(ids[lists.item[listed]], score, place + 1, known[row], lengths, explanations)


def lists(
    names: tuple[str, str], query_ids: list[str], blocks: Sequence[Answered], explain: bool
) -> pd.DataFrame:
    """Return the lists as a table. `names` are its columns for the query's id and for the listed item."""
    return frame(list_columns(names, query_ids, blocks, explain))


def list_columns(
    names: tuple[str, str], query_ids: list[str], blocks: Sequence[Answered], explain: bool
) -> dict[str, Array]:
    if not blocks:
        nothing = Lists(np.empty((0, 1), np.int32), np.empty((0, 1)))
        blocks = [Answered.of(nothing, np.empty(0, object), np.empty(0, bool), [])]
    *arrays, explanations, _ = zip(*blocks, strict=True)
    item, score, rank, known, lengths = blocks[0][:5] if len(blocks) == 1 else map(np.concatenate, arrays)
    query_id = np.array(query_ids, object).repeat(lengths)
    columns = {names[0]: query_id, names[1]: item, "rank": rank, "score": score, "source": _source(known)}
    if explain:
        columns["explanation"] = np.array([text for texts in explanations for text in texts], object)
    return columns


def reason_columns(blocks: Sequence[Answered]) -> dict[str, Array]:
    reasons = np.array([reason for block in blocks for reason in block.reasons], object)
    return dict(zip(Reason._fields, reasons.reshape(-1, len(Reason._fields)).T, strict=True))


def stacked(parts: Mapping[str, dict[str, Array]], name: str) -> pd.DataFrame:
    """Return several tables' columns as one table, whose first column `name` says which each row is from."""
    lengths = [len(columns["rank"]) for columns in parts.values()]
    return frame({name: np.array(list(parts), object).repeat(lengths)} | joined(list(parts.values())))


def joined(parts: Sequence[dict[str, Array]]) -> dict[str, Array]:
    """Return the parts' rows as one table. Only some may have a column, such as titles or reasons."""
    return {
        name: np.concatenate([part.get(name, np.full(len(part["rank"]), "", object)) for part in parts])
        for name in dict.fromkeys(name for part in parts for name in part)
    }


def predictions(users: list[str], items: list[str], prediction: Array, known: Array) -> pd.DataFrame:
    ids = {"user": np.array(users, object), "item": np.array(items, object)}
    return frame(ids | {"prediction": prediction, "source": _source(known)})


def frame(columns: dict[str, Array]) -> pd.DataFrame:
    """Return the columns as a DataFrame. Its constructor would take a quarter of one list's time."""
    blocks = [
        (_text(column) if column.dtype == object else column[None], np.array([place]))
        for place, column in enumerate(columns.values())
    ]
    index = pd.RangeIndex.from_range(range(len(next(iter(columns.values())))))
    found: pd.DataFrame = create_dataframe_from_blocks(blocks, index, _names(*columns).view())
    return found


@cache
def _names(*names: str) -> pd.Index:
    return pd.Index(names)


def _source(known: Array) -> Array:
    return _SOURCES.take(known.view(np.int8))


def _text(texts: Array) -> Any:
    """Convert texts to a pandas array through Arrow, which is several times quicker than pandas is."""
    return ArrowStringArray(pa.chunked_array([texts], _LARGE_STRING), dtype=_TEXT)  # type: ignore[call-arg]

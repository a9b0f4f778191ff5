"""What every format is reduced to: named columns of text, in blocks."""

import datetime as dt
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.reading import DataSettings
from pipeline.data.columns import Head, Layout
from pipeline.data.ids import binary_id
from pipeline.data.log import Array
from pipeline.data.sources.limits import Limits

BLOCK_ROWS = 100_000
HEAD_ROWS = 100
_LISTS = (list, tuple, np.ndarray)


@dataclass(frozen=True)
class Job:
    """One reading of one source."""

    layout: Layout
    settings: DataSettings
    limits: Limits
    notes: list[str] = field(default_factory=list)  # what was passed over, for the summary
    applied: set[str] = field(default_factory=set)  # the settings for one kind of source that found it

    @property
    def encoding(self) -> str:
        """Return the encoding that the settings give for this source."""
        return (self.layout.keeps_all and self.settings.catalogue.encoding) or self.settings.encoding


@dataclass(frozen=True)
class Block:
    columns: list[pa.Array]  # text, with "" for a missing cell
    rows: Array  # each row's number in its file
    malformed: dict[int, str] = field(default_factory=dict)
    short: dict[int, int] = field(
        default_factory=dict
    )  # of those, the ones that only end early: their widths


@dataclass(frozen=True)
class Table:
    name: str
    names: list[str]
    blocks: Callable[[list[int]], Iterator[Block]]  # reads the columns at these positions
    head: Head
    sample: list[list[str]] | None = None  # the first rows, if there is no header to go by


def numbered(blocks: Iterable[list[pa.Array]]) -> Iterator[Block]:
    first = 1
    for columns in blocks:
        yield Block(columns, np.arange(first, first + len(columns[0])))
        first += len(columns[0])


def cell_text(value: Any) -> str:
    """Return a typed value as a clean text file would hold it. A list becomes a JSON array of text."""
    if isinstance(value, str):
        return value
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    if isinstance(value, float | np.floating):
        if value != value:
            return ""
        if float(value).is_integer():
            # Where floats are further apart than 1, the exponent marks the digits as unsure.
            return str(int(value)) if np.spacing(np.abs(value)) <= 1 else f"{value:.16e}"
    if isinstance(value, Decimal) and value.is_finite():
        return str(int(value)) if value == value.to_integral_value() else f"{value:f}"
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, bytes | memoryview):
        return binary_id(bytes(value))
    if isinstance(value, _LISTS):
        entries = [text for text in map(cell_text, _entries(value)) if text]
        return json.dumps(entries, ensure_ascii=False) if entries else ""
    return str(value)


def _entries(values: Iterable[Any]) -> Iterator[Any]:
    """Yield the values in a list and in the lists inside it, apart from objects."""
    for value in values:
        if isinstance(value, _LISTS):
            yield from _entries(value)
        elif not isinstance(value, dict):
            yield value


def values_text(values: Iterable[Any]) -> pa.Array:
    texts = [cell_text(value) for value in values]
    try:
        return pa.array(texts, pa.string())
    except UnicodeEncodeError:  # JSON can hold half a surrogate pair.
        return pa.array([text.encode(errors="backslashreplace") for text in texts], pa.string())


def arrow_text(array: pa.Array) -> pa.Array:
    """The same as `values_text`, without leaving Arrow for the usual types."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    if pa.types.is_timestamp(kind):
        wall = pc.floor_temporal(array.cast(pa.timestamp(kind.unit)), unit="microsecond")
        text = wall.cast(pa.timestamp("us"), safe=False).cast(pa.string())
        text = pc.binary_join_element_wise(text, "Z", "") if kind.tz else text
    elif pa.types.is_float32(kind) or pa.types.is_float64(kind):
        values = np.asarray(array)
        whole = np.isfinite(values) & (values == np.floor(values))
        if (np.spacing(np.abs(values[whole])) > 1).any():
            return values_text(values)
        integers = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(pa.string())
        text = pc.if_else(whole, integers, pa.array(values, mask=whole | np.isnan(values)).cast(pa.string()))
    elif pa.types.is_integer(kind) or pa.types.is_date(kind) or kind in (pa.string(), pa.large_string()):
        text = array.cast(pa.string())
    elif _holds_vectors(array):
        start = np.r_[0, np.cumsum(array.value_lengths().fill_null(0))]
        lists = pa.LargeListArray.from_arrays(start, arrow_text(array.flatten()))
        text = pc.binary_join_element_wise('["', pc.binary_join(lists, '", "'), '"]', "")
        text = pc.if_else(np.diff(start) > 0, text, "")
    else:
        return values_text(array.to_pylist())
    return text.fill_null("")


def _holds_vectors(array: pa.Array) -> bool:
    """Tell whether the cells are lists of floats, none of which is missing."""
    is_list = isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)
    if not is_list or array.type.value_type not in (pa.float32(), pa.float64()):
        return False
    return not pc.any(array.flatten().is_null(nan_is_null=True)).as_py()


def series_text(series: "pd.Series[Any]") -> pa.Array:
    # A column of objects may mix types, and times with and without zones.
    if series.dtype == object or isinstance(series.dtype, pd.PeriodDtype | pd.SparseDtype):
        return values_text(series)
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes = series.cat.codes.to_numpy()
        return (
            series_text(pd.Series(series.cat.categories)).take(pa.array(codes, mask=codes < 0)).fill_null("")
        )
    return arrow_text(pa.array(series))

"""Ids and times that arrive as values, not as text in a file."""

import unicodedata
from collections.abc import Iterable
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from pipeline.errors import InputError

if TYPE_CHECKING:
    from pipeline.data.log import Array

# Past this, a float no longer tells one whole number from the next.
_EXACT_FLOATS = 2**53


def as_ids(values: Iterable[Any]) -> list[str]:
    """Text is trimmed and its accents composed, as in a log, and the integer 7 means "7"."""
    ids = []
    for value in values:
        if isinstance(value, str):
            ids.append(unicodedata.normalize("NFC", value.strip()))
        elif _is_whole(value):
            ids.append(str(int(value)))
        else:
            raise InputError(f"An id must be text or a whole number, not {value!r}.")
    return ids


def _is_whole(value: Any) -> bool:
    if isinstance(value, Integral):
        return not isinstance(value, bool)
    return isinstance(value, Real) and float(value).is_integer() and abs(float(value)) < _EXACT_FLOATS


def as_times(values: Iterable[Any]) -> "Array":
    """Microseconds since 1970 for a column of times in any spelling that a log may use."""
    import pandas as pd
    import pyarrow as pa

    from pipeline.config.reading import DataSettings
    from pipeline.data.sources.table import series_text
    from pipeline.data.times import UNREADABLE, microseconds, parse_times

    series = pd.Series(values if hasattr(values, "dtype") else list(values))
    if series.dtype.kind == "M" and not series.hasnans:
        return microseconds(series)
    times, _ = parse_times(pa.chunked_array([series_text(series)]), DataSettings())
    if (bad := times == UNREADABLE).any():
        raise InputError(f"{series.iloc[bad.argmax()]!r} is not a time. Give ISO 8601 or Unix time.")
    return times

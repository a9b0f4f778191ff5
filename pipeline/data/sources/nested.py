"""Objects and lists inside a record, as columns and rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.data.log import Array
from pipeline.data.platforms import named
from pipeline.data.sources.table import Block, Job, values_text

Keys = tuple[str, ...]
_MAX_DEPTH = 6


def record_paths(value: Any, above: Keys = ()) -> Iterator[Keys]:
    """The keys that lead to each value, so that {"user": {"id": 7}} has a column user.id."""
    if isinstance(value, dict) and len(above) < _MAX_DEPTH:
        for key, inner in value.items():
            yield from record_paths(inner, (*above, key))
    elif isinstance(value, list):
        for inner in value:
            yield from () if isinstance(inner, list) else record_paths(inner, above)
    elif above:
        yield above


def type_paths(kind: pa.DataType, above: Keys) -> Iterator[Keys]:
    """The same for a column of Parquet."""
    if pa.types.is_struct(kind):
        for field in kind:
            yield from type_paths(field.type, (*above, field.name))
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        yield from type_paths(kind.value_type, above)
    else:
        yield above


def value_at(value: Any, path: Keys) -> Any:
    """A list, if the path leads through one."""
    for step, key in enumerate(path):
        if isinstance(value, list):
            return [value_at(inner, path[step:]) if isinstance(inner, dict) else None for inner in value]
        value = value.get(key) if isinstance(value, dict) else None
    return value


def variant_records(record: Any) -> list[Any]:
    """Return a product's record once for each variant that it lists with an id, or else as it is."""
    lists = (
        [key for key, value in record.items() if isinstance(value, list)] if isinstance(record, dict) else []
    )
    for key in named("nested_variants", lists):
        if record[key] and all(isinstance(each, dict) and named("variant_key", each) for each in record[key]):
            return [record | {key: each} for each in record[key]]
    return [record]


def ranking_as_impressions(record: Any) -> Any:
    """Return a Metarank ranking in the form of its interactions, and any other record as it is."""
    items = record.get("items") if isinstance(record, dict) and record.get("event") == "ranking" else None
    if not isinstance(items, list):
        return record
    others = {key: value for key, value in record.items() if key != "items"}
    shown = {"item": value_at(items, ("id",)), "position": list(range(1, len(items) + 1))}
    return others | shown | {"type": "impression", "ranking": record.get("id")}


def spread(columns: list[Any], rows: Array, malformed: dict[int, str], job: Job) -> Block:
    """Return a block with a row for each item, where a log's record lists several.

    Each column is a list of values or an array of text. A log's second column is its items. In a catalogue
    a list is one cell, and any other list is blank.
    """
    if job.layout.keeps_all:
        return Block([_text(column, no_cell=(dict,)) for column in columns], rows, malformed)
    items = columns[1] if job.layout.is_log and isinstance(columns[1], list) else []
    if not any(isinstance(cell, list) for cell in items):
        return Block([_text(column) for column in columns], rows, malformed)
    counts = [max(len(cell), 1) if isinstance(cell, list) else 1 for cell in items]
    job.limits.check_rows("A list of items", sum(counts))
    owner = np.repeat(np.arange(len(rows)), counts)

    def cells(column: list[Any]) -> list[Any]:
        pairs = zip(column, counts, strict=True)
        return [v for c, n in pairs for v in (c if isinstance(c, list) and len(c) == n else [c] * n)]

    text = [_text(cells(column)) if isinstance(column, list) else column.take(owner) for column in columns]
    return Block(text, rows[owner], {int(np.searchsorted(owner, at)): row for at, row in malformed.items()})


def _text(column: Any, no_cell: tuple[type, ...] = (dict, list)) -> pa.Array:
    if not isinstance(column, list):
        return column
    return values_text(None if isinstance(cell, no_cell) else cell for cell in column)

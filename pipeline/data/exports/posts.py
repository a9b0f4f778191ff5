"""Gives posted items the columns `available` and `hidden`, from the names that files use for them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from pipeline.data.exports.stock import AVAILABLE, HIDDEN, as_cells, hidden_of, stock_of


def implied_cells(records: Sequence[Mapping[str, str]]) -> Iterator[tuple[int, str, str]]:
    """Yield a record's index, a column and a cell, wherever a record implies a cell that it does not give."""
    by_keys = defaultdict(list)
    for index, record in enumerate(records):
        by_keys[frozenset(record)].append(index)
    for keys, indices in by_keys.items():
        columns = {key: pa.chunked_array([[records[at][key] for at in indices]]) for key in sorted(keys)}
        implied = {AVAILABLE: stock_of(columns, len(indices), []), HIDDEN: hidden_of(columns, len(indices))}
        for name in sorted(implied.keys() - keys):
            cells = zip(indices, as_cells(implied[name]).to_pylist(), strict=True)
            yield from ((index, name, cell) for index, cell in cells if cell)

"""Gives posted items the columns `available`, `hidden` and `variant_of`, from the names that files use."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from pipeline.data.exports.stock import AVAILABLE, HIDDEN, as_cells, hidden_of, stock_of
from pipeline.data.exports.variants import VARIANT_OF
from pipeline.data.platforms import named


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
        # A name such as `product_id` or `parent` says too little in a record that stands alone.
        if VARIANT_OF not in keys and (links := named("posted_variant_of", columns)):
            yield from ((at, VARIANT_OF, records[at][links[0]]) for at in indices)

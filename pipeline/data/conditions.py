"""What rules ask of a catalogue. Each answer is per row, and then once more for an item that has no row."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.reading import DataSettings
from pipeline.data.catalogue import Catalogue
from pipeline.data.cleaning import clean_numbers
from pipeline.data.log import UNKNOWN, Array
from pipeline.data.names import listed
from pipeline.data.times import matches
from pipeline.data.where import columns_in, rows_meeting
from pipeline.errors import InputError

# A request may bring a condition, and must not hold a server for long.
_SECONDS = 5.0


def numbers_in(catalogue: Catalogue, column: str) -> Array:
    """Return the column's numbers, with NaN for a cell that holds none."""
    return clean_numbers(_cells(catalogue, column))


def meeting(catalogue: Catalogue, condition: str, setting: str) -> Array:
    names = _names(catalogue)
    used = [names[at] for at in columns_in(condition, names, setting)]
    columns = {name: _cells(catalogue, name) for name in used}
    return rows_meeting(condition, columns, len(catalogue) + 1, DataSettings(), setting, _SECONDS)


def groups_of(catalogue: Catalogue, column: str, setting: str) -> Array:
    """A number for each value of the column, whatever its case, and UNKNOWN for a blank."""
    if not catalogue.has(column):
        raise InputError(
            f"{setting} names the column {column!r:.60}, which the catalogue lacks. "
            f"Its columns are {listed(_names(catalogue))}."
        )
    cells = _cells(catalogue, column)
    group = np.asarray(pc.utf8_lower(cells).combine_chunks().dictionary_encode().indices)
    return np.where(matches(cells, r"^(|\\N|NULL)$"), UNKNOWN, group).astype(np.int32)


def _names(catalogue: Catalogue) -> list[str]:
    return list(dict.fromkeys(["item", *catalogue.columns, *catalogue.roles]))


def _cells(catalogue: Catalogue, name: str) -> pa.ChunkedArray:
    text = pa.array(catalogue.ids.ids, pa.large_string()) if name == "item" else catalogue.text(name)
    return pa.chunked_array([text, pa.array([""], text.type)])

"""The users' attributes that a source gives: a table of any columns, with a row for each user."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.data.attributes import MAX_ATTRIBUTES, Attributes, attribute_name
from pipeline.data.column_types import MONEY, NUMBER, PLAIN_FRACTION, TIME, Column
from pipeline.data.forgotten import Forgotten
from pipeline.data.ids import tidy, without_float
from pipeline.data.inference import inferred_type
from pipeline.data.log import UNKNOWN, Array, Vocabulary
from pipeline.data.times import matches
from pipeline.data.writing import replacing
from pipeline.errors import InputError

FORMAT = 1
_KEY = b"temporec"
_VALUES = pa.large_list(pa.large_string())


@dataclass(frozen=True, eq=False)
class AttributeTable:
    """Its first column has the users' ids. Each other cell is a list of texts, as in `Attributes`."""

    table: pa.Table

    @classmethod
    def of(cls, users: Array, columns: dict[str, pa.ChunkedArray]) -> "AttributeTable":
        """Make one from clean ids and a file's cells. Of several rows for one user, the last counts."""
        if len(columns) > MAX_ATTRIBUTES:
            raise InputError(f"A table of users may have {MAX_ATTRIBUTES} attributes, not {len(columns):,}.")
        lists = {attribute_name(name): _lists(name, cells) for name, cells in columns.items()}
        table = pa.table([pa.array(users, pa.large_string()), *lists.values()], ["user", *lists])
        return cls(table.filter(~pd.Index(users).duplicated(keep="last")))

    def __len__(self) -> int:
        return len(self.table)

    @property
    def names(self) -> list[str]:
        return list(self.table.column_names[1:])

    @cached_property
    def users(self) -> Vocabulary:
        return Vocabulary(self.table.column(0).to_pylist())

    def attributes(self, user: str) -> Attributes:
        if not len(self) or (row := self.users.lookup([user])[0]) == UNKNOWN:
            return {}
        return {name: tuple(column[row].as_py()) for name, column in self._columns.items()}

    def without(self, forgotten: Forgotten) -> "AttributeTable":
        """Return the table less these users, or itself if it has none of them."""
        gone = forgotten.among(self.users.ids)
        return AttributeTable(self.table.filter(~gone)) if gone.any() else self

    def save(self, path: Path) -> None:
        table = self.table.replace_schema_metadata({_KEY: json.dumps({"format": FORMAT})})
        with replacing(path) as file:
            pq.write_table(table, file, compression="zstd")

    @classmethod
    def load(cls, path: Path) -> "AttributeTable":
        try:
            with pq.ParquetFile(path) as file:
                table = file.read()
            version = json.loads((table.schema.metadata or {})[_KEY])["format"]
        except (OSError, pa.ArrowException, KeyError):
            raise InputError(
                f"The users' attributes in {path} are missing or damaged. Run again with --user-attributes."
            ) from None
        if version > FORMAT:
            raise InputError(f"{path} is from a later temporec. Use the version that wrote it.")
        return cls(table)

    @cached_property
    def _columns(self) -> dict[str, pa.ChunkedArray]:
        return dict(zip(self.names, self.table.columns[1:], strict=True))


NO_ATTRIBUTES = AttributeTable.of(np.zeros(0, object), {})


def _lists(name: str, cells: pa.ChunkedArray) -> pa.Array:
    """Return each cell's values. Types are told as in a catalogue, so 30.0 is 30 and `1.200,5` is 1200.5."""
    column = Column(cells, inferred_type(name, cells))
    lists = [[tidy(text) for text in own] for own in column.lists]
    if column.type.kind in (NUMBER, MONEY, TIME):
        # A cell stays as it is written if it does not fit the type, or is plain: 1.10 may be a version.
        values = np.where(matches(column.cells, PLAIN_FRACTION), column.texts, column.values)
        pairs = zip(lists, values, strict=True)
        lists = [own if value is None else [without_float(str(value))] for own, value in pairs]
    return pa.array(lists, _VALUES).take(column.codes)

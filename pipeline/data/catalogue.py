"""What is known of the items apart from their events: a table of any columns, with a row for each id."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.data.names import folded
from pipeline.data.vocabulary import UNKNOWN, Vocabulary
from pipeline.data.writing import replacing
from pipeline.errors import InputError
from pipeline.kernels import Array

FORMAT = 1
_KEY = b"temporec"
_TEXT = pa.large_string()


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Cells are text, as a CSV file would hold them. In a table of changes, a null cell changes nothing."""

    ids: Vocabulary
    columns: Mapping[str, pa.Array]  # by folded name
    # Where the title, category or text has another name in the source, that name.
    roles: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        ids: Sequence[str] | Array,
        columns: Mapping[str, Sequence[str | None] | pa.Array],
        roles: Mapping[str, str] | None = None,
    ) -> "Catalogue":
        """From clean ids. Of several rows for one id, each column has the last cell that is not null."""
        distinct, codes = Vocabulary.encode(ids)
        merged = {}
        for name, cells in columns.items():
            text = cells.cast(_TEXT) if isinstance(cells, pa.Array) else pa.array(cells, _TEXT)
            given, last = np.flatnonzero(text.is_valid()), np.full(len(distinct), UNKNOWN)
            np.maximum.at(last, codes[given], given)
            merged[folded(name)] = _taken(text, last)
        return cls(distinct, merged, {role: folded(name) for role, name in (roles or {}).items()})

    def __len__(self) -> int:
        return len(self.ids)

    def name_of(self, name: str) -> str:
        """The key in `columns` for a role, or for a name in any case."""
        return self.roles.get(folded(name), folded(name))

    def has(self, name: str) -> bool:
        return self.name_of(name) in self.columns

    def text(self, name: str, rows: Array | None = None) -> pa.Array:
        """These rows of a column, or all. Blank where a row is UNKNOWN, or there is no such column."""
        column = self.columns[self.name_of(name)] if self.has(name) else pa.nulls(len(self), _TEXT)
        return (column if rows is None else _taken(column, rows)).fill_null("")

    def column(self, name: str, rows: Array | None = None) -> Array:
        """The same as `text`, as an array of strings."""
        return np.asarray(self.text(name, rows).to_numpy(zero_copy_only=False))

    @classmethod
    def of_titles(cls, titles: Mapping[str, str]) -> "Catalogue":
        return cls.of(list(titles), {"title": list(titles.values())} if titles else {})

    def title(self, item: str) -> str:
        return str(self.titles([item])[0])

    def titles(self, items: Iterable[str]) -> Array:
        """Blank for one that has none."""
        return np.asarray(self._titles[self.ids.lookup(items)])

    @cached_property
    def _titles(self) -> Array:
        """Each row's, and then a blank for UNKNOWN."""
        return np.append(self.column("title"), "")

    def changed(self, changes: "Catalogue") -> "Catalogue":
        """With the cells of `changes` laid over it. Rows keep their places, and new ones follow."""
        rows = self.ids.lookup(changes.ids.ids)
        is_new = rows == UNKNOWN
        ids = Vocabulary(np.append(self.ids.ids, changes.ids.ids[is_new])) if is_new.any() else self.ids
        rows[is_new] = np.arange(len(self), len(ids))
        blanks = pa.nulls(len(ids) - len(self), _TEXT)
        columns = {n: pa.concat_arrays([c, blanks]) if len(blanks) else c for n, c in self.columns.items()}
        roles = {role: name for role, name in changes.roles.items() if not self.has(role)} | dict(self.roles)
        role_of = {name: role for role, name in changes.roles.items()}
        for name, cells in changes.columns.items():
            name = role_of.get(name, name)
            name = roles.get(name, name)
            source = np.full(len(ids), UNKNOWN)
            source[rows] = np.arange(len(rows))
            laid = _taken(cells, source)
            columns[name] = pc.coalesce(laid, columns[name]) if name in columns else laid
        return Catalogue(ids, columns, roles)

    def filled_from(self, other: "Catalogue | None") -> "Catalogue":
        """With the cells of `other` where this has none."""
        return self.changed(other).changed(self) if other else self

    def digest(self) -> str:
        """A hash of the content, whatever file it came from."""
        content = [self.ids.ids.tolist(), {name: self.text(name).to_pylist() for name in self.columns}]
        return hashlib.sha256(json.dumps([*content, self.roles], sort_keys=True).encode()).hexdigest()[:20]

    def save(self, path: Path) -> None:
        about = json.dumps({"format": FORMAT, "roles": self.roles})
        table = pa.table({"item": pa.array(self.ids.ids, _TEXT), **self.columns}, metadata={_KEY: about})
        with replacing(path) as file:
            pq.write_table(table, file, compression="zstd")

    @classmethod
    def load(cls, path: Path) -> "Catalogue":
        try:
            with pq.ParquetFile(path) as file:
                table = file.read()
            about = json.loads((table.schema.metadata or {})[_KEY])
        except (OSError, pa.ArrowException, KeyError):
            raise InputError(f"The catalogue {path} is missing or damaged. Run again with --items.") from None
        if about["format"] != FORMAT:
            raise InputError(f"The catalogue {path} is from a later temporec. Use the version that wrote it.")
        columns = {name: table[name].combine_chunks() for name in table.column_names[1:]}
        return cls(Vocabulary(table["item"].to_pylist()), columns, about["roles"])


EMPTY = Catalogue(Vocabulary([]), {})


def _taken(column: pa.Array, rows: Array) -> pa.Array:
    return column.take(pa.array(rows, mask=rows == UNKNOWN))

"""What is known of the items apart from their events: a table of any columns, with a row for each id."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.data.column_types import BLANK, LIST, NUMBER, TEXT, Column, ColumnType
from pipeline.data.inference import declared_type, holds_lists, inferred_type
from pipeline.data.names import folded
from pipeline.data.vocabulary import UNKNOWN, Vocabulary
from pipeline.data.writing import replacing
from pipeline.errors import InputError
from pipeline.kernels import Array
from pipeline.migrations.catalogues import current_description

FORMAT = 2
_KEY = b"temporec"
_TEXT = pa.large_string()
_OF_LABELS = (BLANK, NUMBER, TEXT, LIST)  # the types of ids and categories


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Cells are text, as a CSV file would hold them, and each column has one type that says what they mean.

    In a table of changes, a null cell changes nothing.
    """

    ids: Vocabulary
    columns: Mapping[str, pa.Array]  # by folded name
    # Where the title, category or text has another name in the source, that name.
    roles: Mapping[str, str] = field(default_factory=dict)
    # The types that are settled. Any other column's is decided from its cells, when it is first needed.
    types: Mapping[str, ColumnType] = field(default_factory=dict)
    # The pinned name of the model that is to compute the items' vectors from their texts.
    embedding_model: str | None = None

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

    def type_of(self, name: str) -> ColumnType:
        """Return the type of a column, which need not exist yet."""
        name = self.name_of(name)
        return self.types.get(name) or self.typed(name).type

    def typed(self, name: str) -> Column:
        """Return a column with its type. It has one more row, a blank, for an item that has no row."""
        name = self.name_of(name)
        if name in self._typed:
            return self._typed[name]
        cells = pa.array(self.ids.ids, _TEXT) if name == "item" else self.text(name)
        found = self.types.get(name) or self._inferred(name, cells)
        column = Column(pa.concat_arrays([cells, pa.array([""], _TEXT)]), found)
        if name == "item" or name in self.columns:  # A post may ask for any name.
            self._typed[name] = column
        return column

    @cached_property
    def _typed(self) -> dict[str, Column]:
        return {}

    def is_prose(self, name: str) -> bool:
        """Return whether the column is the title or the description, which are text whatever they hold."""
        return self.name_of(name) in (self.name_of("title"), self.name_of("text"))

    def _inferred(self, name: str, cells: pa.Array) -> ColumnType:
        found = ColumnType(TEXT) if self.is_prose(name) else inferred_type(name, cells)
        is_label = name in ("item", self.name_of("category"))
        if (name == "item" and found.kind == LIST) or (is_label and found.kind not in _OF_LABELS):
            return ColumnType(TEXT)
        return found

    def declared(self, types: Mapping[str, str]) -> "Catalogue":
        """Return it with these types, such as {"price": "money"}, in place of those that it has."""
        stated = {self.name_of(name): declared_type(text, self.text(name)) for name, text in types.items()}
        return replace(self, types={**self.types, **stated}) if stated else self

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
        """Return it with the cells of `changes` laid over it.

        Rows keep their places, and new ones follow. A column keeps its type, unless `changes` declares one.
        """
        rows = self.ids.lookup(changes.ids.ids)
        is_new = rows == UNKNOWN
        ids = Vocabulary(np.append(self.ids.ids, changes.ids.ids[is_new])) if is_new.any() else self.ids
        rows[is_new] = np.arange(len(self), len(ids))
        blanks = pa.nulls(len(ids) - len(self), _TEXT)
        columns = {n: pa.concat_arrays([c, blanks]) if len(blanks) else c for n, c in self.columns.items()}
        roles = {role: name for role, name in changes.roles.items() if not self.has(role)} | dict(self.roles)
        role_of = {name: role for role, name in changes.roles.items()}
        types = {**self.types, **{name: own for name, own in changes.types.items() if own.is_declared}}
        for name, cells in changes.columns.items():
            given = changes.types.get(name)
            name = role_of.get(name, name)
            name = roles.get(name, name)
            source = np.full(len(ids), UNKNOWN)
            source[rows] = np.arange(len(rows))
            laid = _taken(cells, source)
            columns[name] = pc.coalesce(laid, columns[name]) if name in columns else laid
            if (kept := self._type_after(name, cells, given)).kind != BLANK:
                types[name] = kept
        changed = Catalogue(ids, columns, roles, types, self.embedding_model)
        for name, column in list(self._typed.items()):  # A post of stock need not have prices read again.
            is_same = columns.get(name) is self.columns.get(name) and types.get(name) == self.types.get(name)
            if is_same and ids is self.ids and roles == self.roles:
                changed._typed[name] = column
        return changed

    def _type_after(self, name: str, cells: pa.Array, given: ColumnType | None) -> ColumnType:
        """Return the type of a column once it has taken these `cells`, which may have a `given` type."""
        own = self.type_of(name)
        if given and (given.is_declared or (name not in self.columns and not own.is_declared)):
            return given
        if name not in self.columns and not own.is_declared:
            return ColumnType(BLANK)
        # Text is a list of one value, so every condition on the column keeps its meaning.
        may_widen = own.kind == TEXT and not own.is_declared and not self.is_prose(name)
        return ColumnType(LIST) if may_widen and holds_lists(cells.fill_null("")) else own

    def filled_from(self, other: "Catalogue | None") -> "Catalogue":
        """With the cells of `other` where this has none."""
        return self.changed(other).changed(self) if other else self

    def digest(self) -> str:
        """A hash of the content, whatever file it came from."""
        content = [self.ids.ids.tolist(), {name: self.text(name).to_pylist() for name in self.columns}]
        if declared := {name: found for name, found in self.types.items() if found.is_declared}:
            content.append(declared)
        if self.embedding_model:
            content.append(self.embedding_model)
        return hashlib.sha256(json.dumps([*content, self.roles], sort_keys=True).encode()).hexdigest()[:20]

    def save(self, path: Path) -> None:
        types = {name: self.type_of(name) for name in (*self.columns, *self.types)}
        stored = {name: found._asdict() for name, found in types.items() if found.kind != BLANK}
        about = json.dumps(
            {"format": FORMAT, "roles": self.roles, "types": stored, "embedding_model": self.embedding_model}
        )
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
        if about["format"] > FORMAT:
            raise InputError(f"The catalogue {path} is from a later temporec. Use the version that wrote it.")
        columns = {name: table[name].combine_chunks() for name in table.column_names[1:]}
        types = {name: ColumnType(**stored) for name, stored in current_description(about)["types"].items()}
        ids = Vocabulary(table["item"].to_pylist())
        return cls(ids, columns, about["roles"], types, about.get("embedding_model"))


EMPTY = Catalogue(Vocabulary([]), {})


def _taken(column: pa.Array, rows: Array) -> pa.Array:
    return column.take(pa.array(rows, mask=rows == UNKNOWN))

"""Converts what a model learned between a typed record and named arrays, which need no pickle.

A record is a dataclass or NamedTuple. Its fields are arrays, sparse matrices, numbers or records, or None.
"""

from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
from scipy.sparse import csr_array

from pipeline.data.log import Array

Arrays = dict[str, Array]
Record = TypeVar("Record")


class Nothing(NamedTuple):
    """This is the record of a model that works from the log alone."""


def to_arrays(value: Any, name: str = "") -> Arrays:
    """Return a record's arrays by name. Field `b` of field `a` is `a.b`, and a None is left out."""
    if isinstance(value, csr_array):
        parts = {"weight": value.data, "source": value.indices, "start": value.indptr, "shape": value.shape}
    elif (names := _field_names(type(value))) is not None:
        parts = {field: getattr(value, field) for field in names}
    else:
        return {} if value is None else {name: np.asarray(value)}
    return {k: v for field, part in parts.items() for k, v in to_arrays(part, _joined(name, field)).items()}


def from_arrays(record: type[Record], arrays: Arrays, name: str = "") -> Record:
    """Rebuild a record from what `to_arrays` returned, by the annotations of its type."""
    found: Record = _built(record, arrays, name)
    return found


def _built(kind: Any, arrays: Arrays, name: str) -> Any:
    if get_origin(kind) in (Union, UnionType):
        if not any(key == name or key.startswith(f"{name}.") for key in arrays):
            return None
        (kind,) = (option for option in get_args(kind) if option is not NoneType)
    if kind is csr_array:
        weight, source, start = (arrays[_joined(name, part)] for part in ("weight", "source", "start"))
        shape = arrays[_joined(name, "shape")]
        return csr_array((weight, source, start), shape=(shape[0], shape[1]))
    if (names := _field_names(kind)) is not None:
        hints = get_type_hints(kind)
        return kind(**{field: _built(hints[field], arrays, _joined(name, field)) for field in names})
    return kind(arrays[name]) if kind in (int, float, bool) else arrays[name]


def _field_names(kind: Any) -> list[str] | None:
    if is_dataclass(kind):
        return [field.name for field in fields(kind)]
    return list(kind._fields) if hasattr(kind, "_fields") else None


def _joined(name: str, field: str) -> str:
    return f"{name}.{field}" if name else field

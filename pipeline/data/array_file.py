"""A file of named arrays, which processes map and share until they change them."""

import json
import mmap
import struct
import zlib
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, NamedTuple

import numpy as np

from pipeline.data.writing import replacing
from pipeline.kernels import Array

FORMAT = 1
_PREFIX = struct.Struct("<III")  # the format, the length of the JSON that follows, and that JSON's checksum
_ALIGNMENT, _READ_BYTES = 64, 1 << 20


class Growing(NamedTuple):
    """An array that is read back half as long again, so that appending to it need not copy it.

    The added zeros are a hole in the file, which takes neither disk nor memory.
    """

    array: Array


Contents = dict[str, Array | Growing]


class _Entry(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    start: int  # in bytes, from the end of the header
    length: int  # of the bytes that were written
    checksum: int


def write_arrays(path: Path, contents: Mapping[str, Array | Growing], about: Any) -> None:
    """Write arrays of numbers or texts, and any JSON `about` them. The file appears whole or not at all."""
    entries, parts, end = {}, [], 0
    for name, value in contents.items():
        array = value.array if isinstance(value, Growing) else value
        shape = (len(array) * 3 // 2,) if isinstance(value, Growing) else array.shape
        parts.append(part := _as_bytes(array))
        entries[name] = _Entry(array.dtype.str, shape, end, len(part), zlib.crc32(part))
        end += _aligned(len(part) if array.dtype == object else int(np.prod(shape)) * array.itemsize)
    header = json.dumps({"about": about, "arrays": entries}).encode()
    first = _aligned(_PREFIX.size + len(header))
    with replacing(path) as file:
        file.write(_PREFIX.pack(FORMAT, len(header), zlib.crc32(header)) + header)
        for entry, part in zip(entries.values(), parts, strict=True):
            file.seek(first + entry.start)
            file.write(part)
        file.truncate(first + end)


def write_array(file: IO[bytes], array: Array) -> None:
    """Write one array in NumPy's format. Given the file itself, NumPy would not say that a disk is full."""
    np.save(SimpleNamespace(write=file.write), array, allow_pickle=False)


def size_of(contents: Contents) -> int:
    """Return about how many bytes of disk these arrays take."""
    return sum((value.array if isinstance(value, Growing) else value).nbytes for value in contents.values())


def read_about(path: Path) -> Any:
    """Return what was written about the arrays, without reading them. Damage raises ValueError."""
    with path.open("rb") as file:
        return _header(file)["about"]


def map_arrays(path: Path) -> tuple[dict[str, Array], Any]:
    """Return the arrays and what was written about them. Damage raises ValueError.

    Changes to the arrays stay in this process. The file may be deleted or replaced, but not written over.
    """
    arrays = {}
    with path.open("rb") as file:
        header = _header(file)
        first, mapped = _aligned(file.tell()), mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        for name, values in header["arrays"].items():
            entry = _Entry(*values)
            start, dtype = first + entry.start, np.dtype(entry.dtype)
            if _checksum(file, start, entry.length) != entry.checksum:
                raise ValueError(f"{name} fails its checksum")
            if dtype.hasobject:
                arrays[name] = np.array(json.loads(mapped[start : start + entry.length]), object)
            else:
                size = int(np.prod(entry.shape))
                arrays[name] = np.frombuffer(mapped, dtype, size, start).reshape(entry.shape)
    return arrays, header["about"]


def _header(file: IO[bytes]) -> dict[str, Any]:
    version, length, checksum = _PREFIX.unpack(file.read(_PREFIX.size).ljust(_PREFIX.size))
    if version != FORMAT or _checksum(file, _PREFIX.size, length) != checksum:
        raise ValueError("its header is damaged, or of another format")
    file.seek(_PREFIX.size)
    header: dict[str, Any] = json.loads(file.read(length))
    return header


def _checksum(file: IO[bytes], start: int, length: int) -> int:
    """Read the file and not its map, which would count every page towards this process's memory."""
    file.seek(start)
    checksum = 0
    for done in range(0, length, _READ_BYTES):
        checksum = zlib.crc32(file.read(min(_READ_BYTES, length - done)), checksum)
    return checksum


def _as_bytes(array: Array) -> memoryview:
    if array.dtype == object:
        return memoryview(json.dumps(array.tolist()).encode())
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT

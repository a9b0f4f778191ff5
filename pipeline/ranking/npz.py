"""NumPy's .npz files, laid out so that processes can share their arrays through a memory map."""

import mmap
import struct
import zipfile
from math import prod
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from pipeline.data.log import Array
from pipeline.data.writing import replacing
from pipeline.models.learned import Arrays

_ENTRY = struct.Struct("<26x2H")  # a zip entry's header, which ends in the lengths of its name and extras
_ZIP64_EXTRA = 20
_PADDING = struct.Struct("<2H")  # an extra's id and length


def write_arrays(path: Path, arrays: Arrays) -> None:
    """An array that is mostly zeros, such as topics' counts, is compressed. The others are aligned."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            entry = zipfile.ZipInfo(f"{name}.npy")
            if np.count_nonzero(array) < array.size / 4:
                entry.compress_type = zipfile.ZIP_DEFLATED
            start = file.tell() + _ENTRY.size + len(entry.filename.encode()) + _ZIP64_EXTRA + _PADDING.size
            gap = -start % npy.ARRAY_ALIGN
            entry.extra = _PADDING.pack(0xD935, gap) + bytes(gap)
            with archive.open(entry, "w", force_zip64=True) as member:
                npy.write_array(member, array, (1, 0), allow_pickle=False)


def read_arrays(path: Path, mapped: bool = False) -> Arrays:
    """Changes to a `mapped` array stay in this process. Its file may be replaced, but not written over."""
    with path.open("rb") as file, np.load(file) as archive:
        if not mapped:
            return dict(archive)
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        return {
            name: archive[name] if entry.compress_type else _view(file, content, entry.header_offset)
            for name, entry in zip(archive.files, archive.zip.infolist(), strict=True)
        }


def _view(file: IO[bytes], content: mmap.mmap, entry: int) -> Array:
    file.seek(entry + _ENTRY.size + sum(_ENTRY.unpack_from(content, entry)))
    npy.read_magic(file)
    shape, is_fortran, dtype = npy.read_array_header_1_0(file)
    flat = np.frombuffer(content, dtype, prod(shape), file.tell())
    # Format 1 did not align its arrays, so those are copied.
    return np.require(flat.reshape(shape, order="F" if is_fortran else "C"), requirements="A")

"""Files, folders, globs and archives. A file's first bytes tell its format, whatever its name says."""

import bz2
import codecs
import glob
import gzip
import io
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO, Any, TextIO

import pyarrow as pa

from pipeline.data.secrets import redact
from pipeline.data.sources import sql
from pipeline.data.sources.delimited import delimited_table
from pipeline.data.sources.records import json_table, parquet_table
from pipeline.data.sources.table import Block, Job, Table
from pipeline.data.sources.workbook import check_extent, workbook_table
from pipeline.errors import InputError

_PACKED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
}
# Arrow unpacks these, but cannot seek in them.
_STREAMED = {b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}
_VERSIONED = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_MAX_NESTING = 3
_LITTER = re.compile(r"(^|/)([._]|~\$)[^/]*(/|$)|(^|/)(thumbs\.db|desktop\.ini)$", re.IGNORECASE)
_PAPERS = re.compile(r"(readme|license|manifest)(\..*)?|.*\.(md|crc|md5|sha256|pdf|html)", re.IGNORECASE)
_BESIDE_RATINGS = re.compile(r"(movies|tags|links|users|items|genome-\w+)\.(csv|dat)")
_JSON = re.compile(r'\s*((```|//|#).*\n\s*)*(\{\s*["}]|\[\s*([{\]"]|-?\d+\s*[,\]]))')


def _refuse_versioned(parts: Iterable[str]) -> None:
    if kind := next((_VERSIONED[part] for part in parts if part in _VERSIONED), None):
        raise InputError(
            f"The source is part or all of a {kind} table, whose files also hold deleted and replaced rows. "
            "Export its current rows to plain Parquet, or read it through a database."
        )


def data_files(names: list[str], job: Job) -> list[str]:
    """Of the paths inside a folder or an archive, those that hold rows."""
    _refuse_versioned(part for name in names for part in name.split("/"))
    names = sorted(name for name in names if not _LITTER.search(name))
    leaves = {name: PurePosixPath(name).name for name in names}
    # As MovieLens ships: ratings beside titles and tags.
    bundle = job.layout.is_log and not {"ratings.csv", "ratings.dat"}.isdisjoint(leaves.values())
    kept = []
    for name, leaf in leaves.items():
        if _PAPERS.fullmatch(leaf) or (bundle and _BESIDE_RATINGS.fullmatch(leaf)):
            job.notes.append(f"Passed over {name}")
        else:
            kept.append(name)
    return kept


def local_tables(source: str, job: Job) -> Iterator[Table]:
    if not source.strip():
        raise InputError("The source is blank. Give a file, a folder, an address or `demo`.")
    with _explained(redact(source), job):
        path = Path(source).expanduser()
        if path.exists():
            matched = [path]
        else:
            matched = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
            matched = [match for match in matched if not _LITTER.search(match.name)]
        if not matched:
            raise InputError(
                f"There is no file or folder {redact(source)}. Check the path (from {Path.cwd()})."
            )
        files: dict[Path, None] = {}
        for match in matched:
            if match.is_dir():
                inside = [file.relative_to(match).as_posix() for file in match.rglob("*") if file.is_file()]
                files |= dict.fromkeys(match / name for name in data_files(inside, job))
            else:
                files[match] = None
        above = {folder for file in files for folder in file.absolute().parents}
        _refuse_versioned(mark for mark in _VERSIONED for folder in above if (folder / mark).is_dir())
        job.limits.check_size(source, sum(file.stat().st_size for file in files if file.suffix != ".parquet"))
    if not files:
        raise InputError(f"The folder {source} is empty: it holds no data files. Check the path.")
    for file in files:
        yield from file_tables(str(file), file, job)


def file_tables(name: str, path: Path, job: Job) -> Iterator[Table]:
    with _explained(name, job), path.open("rb") as stream:
        if not stream.seekable():  # A pipe can be read only once.
            with tempfile.NamedTemporaryFile() as copy:
                while chunk := stream.read(1 << 20):
                    job.limits.check_size(name, copy.tell() + copy.write(chunk))
                copy.flush()
                yield from file_tables(name, Path(copy.name), job)
        elif stream.read(15) == b"SQLite format 3":
            yield from sql.database_tables(f"sqlite:///{path}", job)
        else:
            yield from _stream_tables(name, stream, path.stat().st_size, job, depth=0)


def _stream_tables(name: str, stream: IO[bytes], packed: int, job: Job, depth: int) -> Iterator[Table]:
    if depth > _MAX_NESTING:
        raise InputError(f"{name} is packed more than {_MAX_NESTING} times over. Unpack it first.")
    stream.seek(0)
    magic = stream.read(8)
    stream.seek(0)
    if unpack := next((unpack for mark, unpack in _PACKED.items() if magic.startswith(mark)), None):
        with unpack(stream) as unpacked:
            yield from _stream_tables(name, unpacked, packed, job, depth + 1)
        return
    if codec := _STREAMED.get(magic[:4]):
        with tempfile.TemporaryFile() as copy, pa.CompressedInputStream(stream, codec) as unpacked:
            while chunk := unpacked.read(1 << 20):
                job.limits.check_size(name, copy.tell() + copy.write(chunk), packed)
            yield from _stream_tables(name, copy, packed, job, depth + 1)
    elif depth and magic.startswith((b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0")):
        # These formats jump about in their file, which is slow in a packed stream.
        with tempfile.TemporaryFile() as copy:
            while chunk := stream.read(1 << 20):
                job.limits.check_size(name, copy.tell() + copy.write(chunk), packed)
            yield from _binary_tables(name, copy, magic, job, depth)
    elif magic.startswith((b"PK\x03\x04", b"PK\x05\x06", b"PAR1", b"\xd0\xcf\x11\xe0")):
        yield from _binary_tables(name, stream, magic, job, depth)
    else:
        is_utf8 = codecs.lookup(job.encoding).name == "utf-8" or _holds_utf8(name, stream, packed, job)
        stream.seek(0)
        with io.TextIOWrapper(stream, "utf-8-sig" if is_utf8 else job.encoding) as text:
            yield from _opened(name, _text_table(name, text, packed, job), job)


def _holds_utf8(name: str, stream: IO[bytes], packed: int, job: Job) -> bool:
    """Tell whether a file is UTF-8, which text in another encoding almost never is by chance.

    A setting that was meant for one of a run's files then leaves the others ungarbled.
    """
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        while chunk := stream.read(1 << 20):
            job.limits.check_size(name, stream.tell(), packed)
            decoder.decode(chunk)
            if b"\0" in chunk or b"\x1b" in chunk:  # UTF-16 and ISO 2022 can pass for UTF-8.
                return False
        decoder.decode(b"", final=True)
    except UnicodeError:
        return False
    return True


def _binary_tables(name: str, stream: IO[bytes], magic: bytes, job: Job, depth: int) -> Iterator[Table]:
    if magic.startswith(b"PAR1"):
        yield from _opened(name, parquet_table(name, stream, job), job)
        return
    if magic.startswith(b"PK"):
        with zipfile.ZipFile(stream) as archive:
            members = {member.filename: member for member in archive.infolist() if not member.is_dir()}
            packed = stream.seek(0, io.SEEK_END)
            job.limits.check_size(name, sum(member.file_size for member in members.values()), packed)
            if {"[Content_Types].xml", "content.xml"}.isdisjoint(members):
                for inner in data_files(list(members), job):
                    if members[inner].flag_bits & 1:
                        raise InputError(f"{name} is locked with a password. Unpack it first.")
                    with archive.open(members[inner]) as member:
                        yield from _stream_tables(f"{name}/{inner}", member, packed, job, depth + 1)
                return
            check_extent(name, archive)
    stream.seek(0)
    yield from _opened(name, workbook_table(name, stream, job), job)


def _text_table(name: str, text: TextIO, packed: int, job: Job) -> Table | None:
    start = text.read(1 << 16)
    if start.count("\0") > len(start) / 4:
        raise UnicodeError
    text.buffer.seek(0)
    size = job.limits.scan(name, text.buffer, packed)
    text.seek(0)
    if start.lstrip().lower().startswith(("<!doctype", "<html", "<?xml")):
        raise InputError(f"{name} is a web page or XML, not a table. Check the address, or export it as CSV.")
    if _JSON.match(start):
        return json_table(name, text, size, start, job)
    return delimited_table(name, text, job)


def _opened(name: str, table: Table | None, job: Job) -> Iterator[Table]:
    if table is None:
        job.notes.append(f"{name} is empty")
        return

    def blocks(positions: list[int]) -> Iterator[Block]:
        with _explained(name, job):
            yield from table.blocks(positions)

    def head(at: int) -> list[str]:
        with _explained(name, job):
            return table.head(at)

    yield replace(table, blocks=blocks, head=head)


@contextmanager
def _explained(name: str, job: Job) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        key = "catalogue.encoding" if job.layout.keeps_all else "encoding"
        raise InputError(
            f"{name} is not {job.encoding} text. Save it as UTF-8, or name its encoding, "
            f"as in --set {key}=cp1252 or --set {key}=utf-16."
        ) from None
    except (
        OSError,
        EOFError,
        NotImplementedError,
        zlib.error,
        lzma.LZMAError,
        zipfile.BadZipFile,
        pa.ArrowException,
    ) as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(
                f"Cannot read {name}: {error.strerror}. Check the path and who may read it."
            ) from None
        raise InputError(
            f"{name} is damaged or cut short (truncated): {error}. Copy or export it again."
        ) from None

"""Refuses input that is too large, where possible before any of it is held in memory."""

from collections.abc import Sequence
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.reading import DataSettings
from pipeline.errors import InputError

# Real logs pack to between a third and a fiftieth of their size.
MAX_PACKING = 200
_ALWAYS_UNPACKED = 100_000_000
_HEADER_LINES = 100


class Limits:
    """One source's allowance, shared by all its files."""

    def __init__(self, settings: DataSettings) -> None:
        self.max_rows, self.max_field = settings.max_rows, settings.max_field_length
        self.max_bytes = int(settings.max_unpacked_gb * 1e9)
        self.rows = self.held = self.unpacked = 0

    def check_rows(self, name: str, more: int) -> None:
        if self.rows + more > self.max_rows:
            raise InputError(
                f"{name} takes the source past the limit of {self.max_rows:,} rows. "
                "Read a window of it, or raise max_rows."
            )

    def count_rows(self, name: str, more: int) -> None:
        self.check_rows(name, more)
        self.rows += more

    def check_size(self, name: str, size: int, packed: int | None = None) -> None:
        if self.unpacked + size > self.max_bytes:
            raise InputError(
                f"{name} takes the source past the limit of {self.max_bytes / 1e9:g} GB unpacked. "
                "Export fewer columns or rows, or raise max_unpacked_gb."
            )
        if packed is not None and size > max(_ALWAYS_UNPACKED, MAX_PACKING * packed):
            raise InputError(
                f"{name} unpacks to over {MAX_PACKING} times its size, which is past the limit. "
                "If it really is a log, unpack it first."
            )

    def check_field(self, name: str, length: int) -> None:
        if length > self.max_field:
            raise InputError(
                f"{name} has a field or line longer than the limit of {self.max_field:,} characters. "
                "Leave that column out of the export, or raise max_field_length."
            )

    def scan(self, name: str, stream: IO[bytes], packed: int) -> int:
        """Passes over a text file before it is parsed, and returns its size. Each line counts as a row."""
        size = lines = 0
        while chunk := stream.read(1 << 20):
            size += len(chunk)
            lines += chunk.count(b"\n") or chunk.count(b"\r")
            self.check_size(name, size, packed)
            self.check_rows(name, lines - _HEADER_LINES)
        self.unpacked += size
        return size

    def hold(self, name: str, columns: Sequence[pa.Array]) -> None:
        """Counts a block of rows that is about to be kept."""
        self.count_rows(name, len(columns[0]))
        for column in columns:
            self.held += pc.sum(pc.binary_length(column)).as_py() or 0
            self.check_field(name, pc.max(pc.utf8_length(column)).as_py() or 0)
        self.check_size(name, self.held - self.unpacked)

"""Looks up column names and cells in `platforms.toml`, the table of what shop platforms write."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from importlib.resources import files

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.names import plain
from pipeline.kernels import Array

_TABLE = tomllib.loads(files("pipeline.data").joinpath("platforms.toml").read_text("utf-8"))
PATTERNS: dict[str, list[str]] = _TABLE["names"]
_WORDS: dict[str, list[str]] = _TABLE["words"]
_LOGS: dict[str, dict[str, str]] = _TABLE["logs"]


def named(kind: str, names: Iterable[str]) -> list[str]:
    """Return the `names` that the table lists for a kind of column, the surest first."""
    plains = {name: plain(name[:100]) for name in names}
    found = (name for pattern in PATTERNS[kind] for name in plains if re.fullmatch(pattern, plains[name]))
    return list(dict.fromkeys(found))


def all_say(cells: Sequence[str], kind: str) -> bool:
    """Tell whether there are cells that are not blank, and each is one of the table's words of this kind."""
    filled = [cell for cell in cells if cell.strip()]
    return bool(filled) and bool(says(pa.chunked_array([filled]), kind).all())


def log_column(role: str, names: Sequence[str]) -> list[int]:
    """Return where a role's column is, if this is the header of a platform's log."""
    plains = [plain(name[:100]) for name in names]

    def positions(pattern: str) -> list[int]:
        return [at for at, name in enumerate(plains) if re.fullmatch(pattern, name)]

    fitting = (log for log in _LOGS.values() if role in log and all(map(positions, log.values())))
    return next((positions(log[role]) for log in fitting), [])


def says(cells: pa.ChunkedArray, *kinds: str) -> Array:
    """Tell for each cell whether it is one of the table's words of these kinds."""
    coded = cells.dictionary_encode().combine_chunks()
    words = pc.replace_substring_regex(
        pc.utf8_lower(coded.dictionary), r"^https?://schema\.org/|[^\pL\pN]", ""
    )
    wanted = pa.array([word for kind in kinds for word in _WORDS[kind]], words.type)
    return np.asarray(np.asarray(pc.is_in(words, wanted), dtype=bool)[np.asarray(coded.indices)])


def is_word(cell: str, kind: str) -> bool:
    """Tell whether one cell is among the table's words of this kind."""
    return re.sub(r"^https?://schema\.org/|[\W_]", "", cell[:100].lower()) in _WORDS[kind]

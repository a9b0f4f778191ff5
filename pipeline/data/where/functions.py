"""What SQLite lacks for conditions: case in every alphabet, and the comparison of times in any spelling."""

import re
import sqlite3
from functools import lru_cache
from typing import Any

import pyarrow as pa

from pipeline.data.column_types import spelled_times
from pipeline.data.events import as_time
from pipeline.errors import InputError

# A time as a column holds it, or its year or month. These sort as text.
_HELD_TIME = re.compile(r"\d{4}(-\d\d){0,2}|\d{4}-\d\d-\d\d (?!00:00:00$)\d\d:\d\d:\d\d(\.(?!0{6})\d{6})?")
_MOST_LIKE_STEPS = 10**8  # One match cannot be interrupted, so it must be short.


def add_functions(database: sqlite3.Connection) -> None:
    database.create_collation("time", lambda *pair: _order(*(held_time(text) or text for text in pair)))
    database.create_collation("nocase", lambda left, right: _order(left.casefold(), right.casefold()))
    database.create_function("lower", 1, lambda text: None if text is None else str(text).lower())
    database.create_function("upper", 1, lambda text: None if text is None else str(text).upper())
    database.create_function("like", 2, _like)
    database.create_function("like", 3, _like)


@lru_cache(maxsize=1000)
def held_time(text: str) -> str | None:
    """Return a time in the spelling of a column of times, or None if the text is no time."""
    if _HELD_TIME.fullmatch(text):
        return text
    try:
        return str(spelled_times(pa.array([as_time(text)]))[0])
    except InputError:
        return None


def _order(left: str, right: str) -> int:
    return (left > right) - (left < right)


def _like(pattern: Any, text: Any, escape: Any = "") -> bool | None:
    if pattern is None or text is None or escape is None:
        return None
    pattern, text = str(pattern), str(text)
    if len(pattern) * len(text) > _MOST_LIKE_STEPS:
        raise OverflowError  # SQLite reports this as text that is too big.
    return bool(_like_expression(pattern, str(escape)).fullmatch(text))


@lru_cache(maxsize=100)
def _like_expression(pattern: str, escape: str) -> re.Pattern[str]:
    pieces, letters = [""], iter(pattern)
    for letter in letters:
        if letter == escape:
            pieces[-1] += re.escape(next(letters, ""))
        elif letter == "%":
            pieces.append("")
        else:
            pieces[-1] += "." if letter == "_" else re.escape(letter)
    # Each piece between two % takes its first match and keeps it, so that no pattern backtracks for long.
    middle = "".join(f"(?>.*?{piece})" for piece in pieces[1:-1])
    last = f".*{pieces[-1]}" if len(pieces) > 1 else ""
    return re.compile(pieces[0] + middle + last, re.IGNORECASE | re.DOTALL)

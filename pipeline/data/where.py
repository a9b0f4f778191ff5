"""Which rows meet a SQL condition. SQLite judges it in memory, and may only read the one table."""

import math
import re
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.reading import DataSettings
from pipeline.data.cleaning import clean_numbers, is_missing, without_currency
from pipeline.data.events import as_time
from pipeline.data.log import Array
from pipeline.data.names import folded, listed, looks_like_date
from pipeline.data.times import UNREADABLE, matches, parse_times
from pipeline.errors import InputError

_MAX_TEXT = 10_000_000
# SQLite turns a number into text to compare it with such a column, and `_compare_times` then reads both.
_TIME = "TEXT COLLATE time"
# A time as such a column holds it, or its year or month. These sort as text.
_HELD_TIME = re.compile(r"\d{4}(-\d\d){0,2}|\d{4}-\d\d-\d\d (?!00:00:00$)\d\d:\d\d:\d\d(\.(?!0{6})\d{6})?")
_DATE = r"(?:'\d{4}-\d\d|(?:date|datetime)\s*\(|current_(?:date|timestamp))"
_TEXT = r"'(?:[^']|'')*'"


def columns_in(condition: str, names: Sequence[str], setting: str = "where") -> list[int]:
    """The positions of the columns that a condition names. Raises InputError if it is not valid."""
    distinct = {folded(name): at for at, name in reversed(list(enumerate(names))) if name.strip()}
    used: set[str] = set()
    with _database(dict.fromkeys(distinct, ""), setting, names) as database:
        _select(database, condition, used)
    return sorted(distinct[name] for name in used & distinct.keys())


def rows_meeting(
    condition: str,
    columns: Mapping[str, pa.ChunkedArray],
    length: int,
    settings: DataSettings,
    setting: str = "where",
    seconds: float = math.inf,
) -> Array:
    """Per row, whether it meets the condition.

    Args:
        condition: SQL as it would follow WHERE.
        columns: The columns that it names, as text. A blank is NULL, and numbers compare as numbers.
            Times compare with ISO 8601 and with Unix time, however the column spells them.
        length: The number of rows.
        settings: How dates are written.
        setting: The name that messages give the condition.
        seconds: How long it may take.
    """
    kinds, values, codes = {}, [], []
    group = np.zeros(length, np.int64)
    for name, column in columns.items():
        encoded = column.dictionary_encode().combine_chunks()
        text = pc.utf8_trim_whitespace(encoded.dictionary)
        kinds[name], typed = _typed(text, settings, _compares_with_date(condition, name))
        if kinds[name] == _TIME and _calculates_with(condition, name):
            raise InputError(
                f"{setting} calculates with {name!r}, which holds times and not numbers. Compare it with a "
                f"time such as '2024-02-01' or 1706745600, or take its Unix seconds with "
                "CAST(strftime('%s', ...) AS INTEGER)."
            )
        values.append(typed)
        codes.append(np.asarray(encoded.indices))
        group = pd.factorize(group * len(typed) + codes[-1])[0]
    # Rows that are alike in these columns are judged once.
    first = np.unique(group, return_index=True)[1]
    rows = zip(range(len(first)), *(v[c[first]] for v, c in zip(values, codes, strict=True)), strict=True)
    with _database(kinds, setting, list(columns)) as database:
        database.executemany(f"INSERT INTO source VALUES (?{', ?' * len(kinds)})", rows)
        deadline = time.monotonic() + seconds
        database.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
        return np.isin(group, _select(database, condition, set()))


def _typed(text: pa.Array, settings: DataSettings, numbers_are_times: bool) -> tuple[str, Array]:
    """Return a column's SQL type and its values. Ids such as 007 keep a column text."""
    values = np.array(text.to_pylist(), dtype=object)
    plain = without_currency(text)
    numbers, missing = clean_numbers(pa.chunked_array([plain])), is_missing(pa.chunked_array([text]))
    is_number, is_truth = ~np.isnan(numbers), matches(pc.utf8_lower(text), "^(true|false)$")
    if is_truth.any() and (is_truth | missing | np.isin(numbers, (0, 1))).all():
        values[:], values[missing] = matches(text, "^[tT1]").tolist(), None
        return "NUMERIC", values
    if 2 * is_number.sum() >= (~missing).sum() and not matches(plain, r"^-?0\d|^\d{19}").any():
        if numbers_are_times:
            return _TIME, _held_times(text, settings)
        # SQLite turns digits into integers itself, and so loses none.
        fractions = is_number & ~matches(text, r"^-?\d+$")
        values[fractions], values[missing] = numbers[fractions], None
        return "NUMERIC", values
    if 2 * sum(map(looks_like_date, values[:100])) > len(values[:100]):
        return _TIME, _held_times(text, settings)
    values[matches(text, r"^(\\N)?$")] = None
    return "TEXT", values


def _held_times(text: pa.Array, settings: DataSettings) -> Array:
    """Return each time in the one spelling that SQLite's date functions read, or None."""
    times, _ = parse_times(pa.chunked_array([text]), settings.model_copy(update={"timezone": "UTC"}))
    return np.array(_spelled(pa.array(times, mask=times == UNREADABLE)), dtype=object)


def _spelled(times: pa.Array) -> list[Any]:
    # Midnight is the bare date, so that it equals '2024-01-02' and is not after it.
    spelled = times.cast(pa.timestamp("us")).cast(pa.string())
    return list(pc.replace_substring_regex(spelled, r"( 00:00:00)?\.0+$", "").to_pylist())


def _compare_times(left: str, right: str) -> int:
    left, right = _as_held(left), _as_held(right)
    return (left > right) - (left < right)


@lru_cache(maxsize=1000)
def _as_held(text: str) -> str:
    """Return a time in the spelling of a column of times, and any other text as it is."""
    if _HELD_TIME.fullmatch(text):
        return text
    try:
        return str(_spelled(pa.array([as_time(text)]))[0])
    except InputError:
        return text


def _compares_with_date(condition: str, name: str) -> bool:
    column = _mention(name)
    before = rf"{column}\s*(?:[<>=!]+|(?:not\s+)?(?:between|in\s*\())\s*{_DATE}"
    after = rf"{_DATE}[^']*'\s*[<>=!]+\s*{column}"
    return bool(re.search(f"{before}|{after}", condition, re.IGNORECASE))


def _calculates_with(condition: str, name: str) -> bool:
    column = _mention(name)
    as_unix = rf"{column}\s*,\s*'unixepoch'"
    as_number = rf"{column}\s*(?:[+*%]|-(?!-)|/(?!\*)|as\s+(?:big)?int)|[-+*/%]\s*{column}"
    # These functions give a time as text, which SQLite holds to be greater than any number.
    as_text = rf"\b(?:strftime|date|datetime|coalesce|ifnull|min|max)\s*\([^()]*{column}[^()]*\)"
    as_number += rf"|(?:^|\(|\b(?:and|or|not)\b)\s*{as_text}\s*(?:[<>=!]+|(?:not\s+)?between)\s*\d"
    code = re.sub(rf"{_TEXT}|--.*|/\*(?s:.*?)\*/", " ", condition)
    return bool(re.search(as_unix, condition, re.IGNORECASE) or re.search(as_number, code, re.IGNORECASE))


def _mention(name: str) -> str:
    """Return a pattern for a column's name in a condition, with or without quotes."""
    return rf"""["`\[]?(?<!\w){re.escape(name)}(?!\w)["`\]]?"""


@contextmanager
def _database(kinds: Mapping[str, str], setting: str, names: Sequence[str]) -> Iterator[sqlite3.Connection]:
    declared = "".join(f", {_quoted(name)} {kind}" for name, kind in kinds.items())
    try:
        with closing(sqlite3.connect(":memory:")) as database:
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_TEXT)
            database.create_collation("time", _compare_times)
            database.execute("PRAGMA temp_store = MEMORY")
            database.execute(f"CREATE TABLE source (` ` INTEGER PRIMARY KEY{declared})")
            yield database
    except (sqlite3.Error, UnicodeError) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
            raise InputError(f"{setting} takes too long to judge. Simplify it.") from None
        raise InputError(
            f"{setting} is not a SQL condition on the columns: {error}. They are {listed(names)}. "
            """Put text in 'single' quotes, and a name with spaces or dots in "double" ones."""
        ) from None


def _select(database: sqlite3.Connection, condition: str, used: set[str]) -> list[int]:
    """The rows that meet the condition. The columns that it reads are added to `used`."""
    selects = iter([sqlite3.SQLITE_OK])

    def authorize(action: int, table: Any, column: Any, *_: Any) -> int:
        if action == sqlite3.SQLITE_READ and table == "source":
            used.add(column)
            return sqlite3.SQLITE_OK
        if action == sqlite3.SQLITE_SELECT:
            return next(selects, sqlite3.SQLITE_DENY)
        return sqlite3.SQLITE_OK if action == sqlite3.SQLITE_FUNCTION else sqlite3.SQLITE_DENY

    def respelled(part: re.Match[str]) -> str:
        # SQLite would take a misspelled name in double quotes for text.
        if part[0].startswith('"'):
            return _quoted(part[0][1:-1].replace('""', '"'))
        if part[0].lower() in ("'true'", "'false'"):  # Such a column holds 1 and 0, as in Parquet.
            return part[0][1:-1]
        # Times are held with a space and no zone, and a bare date is its midnight.
        return re.sub(r"^'(\d{4}-\d\d-\d\d)[T ]([\d:.]+)Z?'$", r"'\1 \2'", part[0]).replace(" 00:00:00'", "'")

    condition = re.sub(rf'{_TEXT}|"(?:[^"]|"")*"', respelled, condition.strip().rstrip(";"))
    database.set_authorizer(authorize)
    return [row[0] for row in database.execute(f"SELECT ` ` FROM source WHERE ({condition}\n)")]


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"

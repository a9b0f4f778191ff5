"""Which rows meet a SQL condition. SQLite judges it in memory, and may only read the one table."""

import math
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.config.reading import ORDERS, UNITS, DataSettings
from pipeline.data import clock
from pipeline.data.column_types import LIST, TEXT, TIME, Column, ColumnType
from pipeline.data.inference import Cure, inferred_type
from pipeline.data.log import Array
from pipeline.data.names import folded, listed
from pipeline.data.tallies import sampled
from pipeline.data.where.functions import add_functions
from pipeline.data.where.now import at_moment, tokens
from pipeline.errors import InputError

_MAX_TEXT = 10_000_000
Given = Mapping[str, tuple[str, ...]]


def columns_in(condition: str, names: Sequence[str], setting: str = "where") -> list[int]:
    """Return the positions of the columns that a condition names. Raises InputError if it is not valid."""
    distinct = {folded(name): at for at, name in reversed(list(enumerate(names))) if name.strip()}
    used: set[str] = set()
    with _database(dict.fromkeys(distinct, ""), setting, names) as database:
        _select(database, f"SELECT ` ` FROM source WHERE ({_respelled(condition)}\n)", used, {})
    return sorted(distinct[name] for name in used & distinct.keys())


def rows_meeting(
    condition: str,
    chunks: Callable[[], Iterable[Mapping[str, pa.ChunkedArray]]],
    sizes: Sequence[int],
    settings: DataSettings,
    setting: str = "where",
) -> Iterator[Array]:
    """Yield for each chunk of a log whether each of its rows meets the condition.

    Args:
        condition: SQL as it would follow WHERE.
        chunks: Goes through the chunks, and gives the text of the columns that the condition names.
        sizes: The number of rows in each chunk.
        settings: The data settings.
        setting: The name that messages give the condition.
    """
    unit = settings.time_format if settings.time_format in UNITS else None
    samples = {name: sampled(chunk[name] for chunk in chunks()) for name in next(iter(chunks()))}
    types = {name: _type_in_a_log(name, sample, settings) for name, sample in samples.items()}
    condition = at_moment(condition, clock.now())
    for chunk, size in zip(chunks(), sizes, strict=True):
        typed = {}
        for name, sample in samples.items():
            # The checks look at a column's cells, so each chunk's come with those that stand for all.
            typed[name] = Column(pa.chunked_array([*sample.chunks, *chunk[name].chunks]), types[name], unit)
            typed[name].codes = typed[name].codes[len(sample) :]
        yield typed_rows_meeting(condition, typed, size, setting, _cure_in_a_log)


def typed_rows_meeting(
    condition: str,
    columns: Mapping[str, Column],
    length: int,
    setting: str,
    cure: Cure,
    seconds: float = math.inf,
    given: Given | None = None,
) -> Array:
    """Return whether each row meets the condition.

    Args:
        condition: SQL as it would follow WHERE.
        columns: The columns that it names.
        length: The number of rows.
        setting: The name that messages give the condition.
        cure: Tells the user how to give a column another type.
        seconds: How long it may take.
        given: The texts of each parameter that it has, such as `:user_0`.
    """
    values, group = _evaluated(condition, "({}\n) IS TRUE", columns, length, setting, cure, seconds, given)
    return np.asarray(np.array(values, bool)[group])


def typed_numbers(
    expression: str,
    columns: Mapping[str, Column],
    length: int,
    setting: str,
    cure: Cure,
    seconds: float,
    given: Given,
) -> Array:
    """Return the number that an expression gives for each row, or NaN for NULL. See `typed_rows_meeting`."""
    values, group = _evaluated(expression, "({}\n)", columns, length, setting, cure, seconds, given)
    if odd := [value for value in values if isinstance(value, str | bytes)]:
        shown = "text" if any(given.values()) else f"{odd[0]!r:.60}"  # It might be a visitor's.
        raise InputError(f"{setting} must give a number for each item, and gives {shown}.")
    return np.asarray(np.array(values, np.float64)[group])


def _evaluated(
    expression: str,
    form: str,
    columns: Mapping[str, Column],
    length: int,
    setting: str,
    cure: Cure,
    seconds: float,
    given: Given | None,
) -> tuple[list[Any], Array]:
    """Return the values of an expression within the SQL `form`, and each row's place among them."""
    from pipeline.data.where.bindings import Bindings  # Its parser is slow to import.

    checked = Bindings(_respelled(expression), columns, setting, cure, given or {})
    # SQLite would divide whole numbers without their remainder.
    sql = "".join(" * 1.0 / " if token == "/" else token for token in tokens(checked.condition))
    group = np.zeros(length, np.int64)
    for column in columns.values():
        group = pd.factorize(group * len(column.cells) + column.codes)[0]
    # Rows that are alike in these columns are judged once.
    first = np.unique(group, return_index=True)[1]
    values = [view.values[columns[view.column].codes[first]] for view in checked.views.values()]
    kinds = {name: view.sql_type for name, view in checked.views.items()}
    with _database(kinds, setting, list(columns)) as database:
        rows = zip(range(len(first)), *values, strict=True)
        database.executemany(f"INSERT INTO source VALUES (?{', ?' * len(kinds)})", rows)
        deadline = time.monotonic() + seconds
        database.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
        query = f"SELECT {form.format(sql)} FROM source ORDER BY ` `"
        try:
            return _select(database, query, set(), checked.parameters), group
        except sqlite3.Error as error:
            if not given or getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
                raise
            # SQLite's own message may quote a value.
            raise InputError(f"{setting} cannot be judged with this visitor's values.") from None


@contextmanager
def _database(kinds: Mapping[str, str], setting: str, names: Sequence[str]) -> Iterator[sqlite3.Connection]:
    declared = "".join(f", {_quoted(name)} {kind}" for name, kind in kinds.items())
    try:
        with closing(sqlite3.connect(":memory:")) as database:
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_TEXT)
            add_functions(database)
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


def _select(
    database: sqlite3.Connection, query: str, used: set[str], parameters: Mapping[str, Any]
) -> list[Any]:
    """Return the first column of a query's result. The columns that it reads are added to `used`."""
    selects = iter([sqlite3.SQLITE_OK])

    def authorize(action: int, table: Any, column: Any, *_: Any) -> int:
        if action == sqlite3.SQLITE_READ and table == "source":
            used.add(column)
            return sqlite3.SQLITE_OK
        if action == sqlite3.SQLITE_SELECT:
            return next(selects, sqlite3.SQLITE_DENY)
        return sqlite3.SQLITE_OK if action == sqlite3.SQLITE_FUNCTION else sqlite3.SQLITE_DENY

    database.set_authorizer(authorize)
    return [row[0] for row in database.execute(query, parameters)]


def _respelled(condition: str) -> str:
    """Return the condition without comments or a closing semicolon, and with its names in backticks."""
    # SQLite would take a misspelled name in double quotes for text.
    parts = [
        _quoted(token[1:-1].replace('""', '"')) if token[0] == '"' and len(token) > 1 else token
        for token in tokens(condition)
    ]
    return "".join(parts).strip().rstrip(";")


def _type_in_a_log(name: str, cells: pa.ChunkedArray, settings: DataSettings) -> ColumnType:
    """Return the type of a log's column. A log has no lists, and `time_format` says how its dates read."""
    found = inferred_type(name, cells)
    if found.kind == TIME and settings.time_format:
        return found._replace(form=settings.time_format)
    return ColumnType(TEXT) if found.kind == LIST else found


def _cure_in_a_log(name: str, types: Sequence[str]) -> str:
    kind, _, form = types[0].partition(":")
    if kind == TIME and form in ORDERS:
        return "Choose with --set time_format=day-first or --set time_format=month-first."
    if kind == TIME:
        days = f"date('1899-12-30', {_quoted(name)} || ' days')"
        return f"If so, use {days}." if form else "Export its times as ISO 8601."
    if form:
        return "Export them without separators of thousands, and with a decimal point."
    return f"To convert it, use CAST({_quoted(name)} AS {'TEXT' if kind == TEXT else 'REAL'})."


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"

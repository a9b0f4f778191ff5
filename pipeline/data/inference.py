"""Decides a column's type from its name and its cells, as far as no declaration does."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from pipeline.config.reading import ORDERS, DataSettings
from pipeline.data.amounts import amount_in
from pipeline.data.cleaning import says_missing
from pipeline.data.column_types import (
    AMBIGUOUS,
    BLANK,
    BOOLEAN,
    LIST,
    MARKS,
    MONEY,
    NUMBER,
    PLAIN_FRACTION,
    TEXT,
    TIME,
    Column,
    ColumnType,
    array_members,
    distinct_cells,
    stock_word,
    truth_word,
)
from pipeline.data.names import looks_like_date
from pipeline.data.times import UNREADABLE, matches, parse_times
from pipeline.errors import InputError
from pipeline.kernels import Array

# Given a column's name and the types that would do, it says how the user can choose one.
Cure = Callable[[str, Sequence[str]], str]

STOCK_NAME = re.compile("stock(?!.?(code|id|no))|qty|quantity|inventory|availab")
_PRICE_NAME = re.compile("(price|cost|msrp|preis|prix|precio|preco|prezzo|prijs)(?!.?(id|code))")
_PLAIN_TRUTHS = ("true", "false", "yes", "no", "y")
_SAMPLE = 1000
_CODE = r"^-?0\d+$|^\d{19,}$"  # 007, or more digits than a number holds
_MONTH_AND_YEAR = re.compile(r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d{4}", re.IGNORECASE)
_SERIAL_DAYS = 100_000  # A spreadsheet's day numbers lie below this, and Unix times far above.


def inferred_type(name: str, column: pa.Array | pa.ChunkedArray) -> ColumnType:
    """Return the type that most of the column's cells fit."""
    cells, codes = distinct_cells(column)
    if not (sample := _sample(cells, codes)):
        return ColumnType(MONEY if name == "price" else BLANK)
    kind = _kind(name, cells, sample)
    return ColumnType(kind, _form(kind, cells))


def declared_type(declaration: str, column: pa.Array | pa.ChunkedArray) -> ColumnType:
    """Return the type that is declared as `money` or `money:comma`. The cells decide what it leaves open."""
    kind, _, form = declaration.partition(":")
    cells, codes = distinct_cells(column)
    amounts = [amount for cell in _sample(cells, codes) if (amount := amount_in(cell))]
    units = [amount for amount in amounts if amount.unit and not (kind == MONEY and amount.has_currency)]
    has_units = kind in (NUMBER, MONEY) and 2 * len(units) >= len(amounts) > 0
    return ColumnType(kind, form or _form(kind, cells), True, has_units)


def holds_lists(cells: pa.Array) -> bool:
    """Return whether any cell is an array, or has `|` between its values."""
    arrays = cells.filter(matches(cells, r"^\[")).to_pylist()
    return bool(matches(cells, r"\|").any()) or any(array_members(cell) is not None for cell in arrays)


def ambiguity(name: str, column: Column, cure: Cure) -> str:
    """Return why a column can be read in two ways, and how to choose one."""
    kind, cells = column.type.kind, column.cells.filter(~column.is_missing).to_pylist()
    if kind == TIME:
        why = f"Its dates, such as {cells[0]!r:.40}, are ambiguous: the day or the month may come first."
        return f"{why} {cure(name, ['time:day-first', 'time:month-first'])}"
    example = next((cell for cell in cells if (amount := amount_in(cell)) and amount.separator), "1.299")
    why = f"Its numbers, such as {example!r}, are ambiguous: the decimal mark may be a point or a comma."
    return f"{why} {cure(name, [f'{kind}:point', f'{kind}:comma'])}"


def _sample(cells: pa.Array, codes: Array) -> list[str]:
    """Return the cells of some evenly spaced rows that have a value."""
    given = codes[~says_missing(cells)[codes]]
    return list(cells.take(given[:: len(given) // _SAMPLE + 1]).to_pylist())


def _kind(name: str, cells: pa.Array, sample: list[str]) -> str:
    def are_most(count: int) -> bool:
        return 2 * count >= len(sample)

    if any(array_members(cell) is not None for cell in sample):
        return LIST
    if 2 * sum(map(_is_date, sample)) > len(sample):
        return TIME
    amounts = [amount for cell in sample if (amount := amount_in(cell))]
    bare = [amount for amount in amounts if not amount.unit]
    priced = [amount for amount in amounts if amount.has_currency]
    # In other columns, letters beside a number are more often a size or a model than a currency.
    is_sure = any(not (amount.unit.isascii() and amount.unit.isalpha()) for amount in priced)
    is_sure |= any(amount.mark or amount.unit.islower() or len(amount.unit) == 3 for amount in priced)
    if (_PRICE_NAME.search(name) or (is_sure and 2 * len(priced) >= len(bare))) and are_most(
        len(bare) + len(priced)
    ):
        return MONEY
    words = _truth_words(sample)
    if (
        words
        and 2 * (words + len(bare)) > len(sample)
        and all(amount.digits in ("0", "1") for amount in bare)
    ):
        return NUMBER if bare and STOCK_NAME.search(name) else BOOLEAN
    has_codes = matches(cells, _CODE).any() and not STOCK_NAME.search(name)
    if bare and are_most(len(bare) + words) and not has_codes:
        return NUMBER
    return LIST if holds_lists(cells) else TEXT


def _is_date(cell: str) -> bool:
    if looks_like_date(cell):
        return True
    if len(cell) > 50 or not _MONTH_AND_YEAR.search(cell):
        return False
    return bool(re.match(r"(\w+,? )?(\w{3,9}\.? +\d\d?\w*,? |\d\d?\w*\.? \w{3,9},? )\d", cell))


def _truth_words(sample: list[str]) -> int:
    """Count the cells that say yes or no, or tell of stock.

    Most such words count only beside an opposite, as `F` may be a gender and `ja` a language.
    """
    counts = Counter(cell.lower() for cell in sample)
    truths = {word: truth for word in counts if (truth := truth_word(word)) is not None}
    words = [word for word in truths if word in _PLAIN_TRUTHS or 1 - truths[word] in truths.values()]
    return sum(count for word, count in counts.items() if word in words or stock_word(word) is not None)


def _form(kind: str, cells: pa.Array) -> str | None:
    if kind == TIME:
        return _time_format(cells)
    return _decimal_mark(cells, kind == MONEY) if kind in (NUMBER, MONEY) else None


def _decimal_mark(cells: pa.Array, is_money: bool) -> str | None:
    """Return the name of the mark that the cells show. It matters only for digits such as 1.299."""
    is_plain = matches(cells, PLAIN_FRACTION)
    others = cells.filter(matches(cells, "[.,]") & ~is_plain).to_pylist()
    amounts = [amount for cell in others if (amount := amount_in(cell))]
    shown = Counter(amount.mark for amount in amounts if amount.mark) + Counter({".": int(is_plain.sum())})
    either_way = [amount for amount in amounts if amount.separator]
    marks: set[str | None] = {mark for mark, count in shown.items() if 10 * count > shown.total()}
    if not marks:
        marks = {amount.likely_mark() for amount in either_way if amount.has_currency}
    if not marks and either_way:
        separators = {amount.separator for amount in either_way}
        # Programs write numbers with a point. A price seldom has three decimals, so it proves nothing there.
        marks = {"." if separators == {"," if is_money else "."} else None}
    if len(marks) == 1 and None not in marks:
        return next(name for name, mark in MARKS.items() if mark in marks)
    return AMBIGUOUS if either_way else None


def _time_format(cells: pa.Array) -> str | None:
    """Return the order of day and month, or `excel` for a spreadsheet's day numbers."""
    numbers = cells.filter(matches(cells, r"^\d+(\.\d+)?$")).cast(pa.float64())
    if 2 * len(numbers) >= (~says_missing(cells)).sum() > 0 and np.median(numbers) < _SERIAL_DAYS:
        return "excel"
    try:
        times, understood = parse_times(pa.chunked_array([cells]), DataSettings())
    except InputError:
        return AMBIGUOUS
    return next((order for order in ORDERS if order in understood and (times != UNREADABLE).any()), None)

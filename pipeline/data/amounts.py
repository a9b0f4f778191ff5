"""Reads numbers and prices as shops write them, such as `1.299,00 zł` or `¥1,980`."""

import re
import unicodedata
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from price_parser import Price

_LONGEST = 60
_PARTS = re.compile(r"(\D*?)((?<![^\W\d])[.,]\d+|\d(?:[\d.,' ]*\d)?)(\D*)")
_SCIENTIFIC = re.compile(r"[-+]?\d+(\.\d+)?[eE][-+]?\d\d?")
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_UNGROUPED = re.compile(r"\d*(?:([.,])\d+)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,' ])(?:\d{2,3}\1)*\d{3}(?:(?!\1)([.,])\d+)?")
# What may stand beside a number and leave it a number, as in `10+`, `from 5`, `49,-` or `7 in stock`.
_FILLER = re.compile(
    r"^(from|ab)\b|\b(in stock|left|available|pcs)$|\([^()]*\)$|[\s.,:/+>–—-]", re.IGNORECASE
)
_THREE_DECIMALS = re.compile("BHD|IQD|JOD|KWD|LYD|OMR|TND|KD|BD")
_OTHER_MARK = {".": ",", ",": "."}


class Amount(NamedTuple):
    """A number as a cell writes it."""

    digits: str  # with their separators
    is_negative: bool
    unit: str  # whatever else the cell holds
    mark: str | None  # the decimal mark, if the digits show which it is
    separator: str | None  # the one separator of digits such as 1.299, which can be read in two ways

    @property
    def has_currency(self) -> bool:
        return is_currency(self.unit)

    def likely_mark(self) -> str | None:
        """Return the decimal mark to take where the column shows none, or None if it is an open question."""
        if self.separator and self.has_currency:
            has_three = _THREE_DECIMALS.fullmatch(self.unit)
            return self.separator if has_three else _OTHER_MARK[self.separator]
        return None if self.separator == "," else "."

    def value(self, column_mark: str | None) -> float | None:
        """Return the number. The column's decimal mark settles only digits that can be read in two ways."""
        mark = self.mark or column_mark or self.likely_mark()
        digits = f"0{self.digits}"
        value = _price(digits, mark).amount_float if mark else None
        return -value if value and self.is_negative else value


def amount_in(cell: str) -> Amount | None:
    """Return the cell's amount, or None unless it holds exactly one well-formed number."""
    if len(cell) > _LONGEST:
        return None
    cell = unicodedata.normalize("NFKC", cell).replace("−", "-").replace("’", "'").replace("元", "¥")
    if _SCIENTIFIC.fullmatch(cell):
        cell = f"{float(cell):.20f}"
    if not (parts := _PARTS.fullmatch(cell)):
        return None
    before, digits, after = parts.groups()
    mark = separator = None
    if found := _EITHER_WAY.fullmatch(digits):
        separator = found[1]
    elif found := _UNGROUPED.fullmatch(digits):
        mark = found[1]
    elif found := _GROUPED.fullmatch(digits):
        mark = found[2] or _OTHER_MARK.get(found[1])
    else:
        return None
    unit = _FILLER.sub("", before.strip()) + _FILLER.sub("", after.strip())
    return Amount(digits, "-" in before, unit, mark, separator)


def unambiguous(number: str) -> str:
    """Return a program's spelling of a number so that no column takes its point for a separator."""
    return f"{number}0" if _EITHER_WAY.fullmatch(number.removeprefix("-")) else number


@lru_cache(maxsize=1000)
def is_currency(unit: str) -> bool:
    """Return whether `unit` is a currency's sign or code and nothing else, as `kr`, `US$` and `$MXN` are."""
    if re.fullmatch(r"[A-Z]{0,3}[^\w\s][A-Z]{0,3}", unit):
        return any(unicodedata.category(letter) == "Sc" for letter in unit)
    spellings = [unit, f"{unit}.", *([unit.upper(), unit.capitalize()] if len(unit) > 2 else [])]
    return any(_price(f"1 {spelling}").currency == spelling for spelling in spellings)


def _price(text: str, decimal_mark: str | None = None) -> "Price":
    from price_parser import Price  # Most commands read no price, and need not wait for its tables.

    return Price.fromstring(text, decimal_separator=decimal_mark)

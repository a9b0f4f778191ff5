"""The one rule for ids, whether they come from a file, a flag, a request or a notebook.

An id is text, trimmed and with its accents composed. A whole number that a program wrote as a float, such
as 12.0 or 1e+05, is that number, unless the log holds an id that is written just so.
"""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Protocol
from uuid import UUID

from pipeline.errors import InputError

# In UTF-8. A row of a PostgreSQL index holds 2,704 bytes: an id, and the names of its log and a column.
MAX_ID_BYTES = 2000
TOO_LONG = f"is longer than {MAX_ID_BYTES:,} bytes"
INVISIBLE = "\0\ufeff\u200b "
# As Python, Java and R write whole floats. R uses an exponent only for round numbers.
FLOAT = r"^(0|-?[1-9]\d*)\.0+$|^-?[1-9]\.\d+E\d\d?$|^-?[1-9](\.\d{1,3})?e\+(0[5-9]|10)$"
# What programs write in place of an id. \N is NULL in a database's dump.
NO_ID = ("", r"\N", "undefined", "(not set)", "[object Object]")
# Databases, pandas, Go and spreadsheets write these for a missing value, and nobody names an id so.
NULL_MARKS = (
    *("NULL", "(NULL)", "(null)", "[NULL]", "<null>", "<nil>", "<NA>", "NaN", "NaT", "#N/A"),
    "00000000-0000-0000-0000-000000000000",
)
# In any case, these may be ids or stand for none. The rest of their column tells: see `missing`.
NULL_WORDS = ("null", "none", "nil", "nan", "na", "n/a")
MISSING_WORDS = (*NULL_WORDS, "unknown", "missing", "(none)", "(blank)", "(empty)", "-", "--", "?", "-1", "0")
GUEST_WORDS = (*MISSING_WORDS, "guest", "anonymous")
FAULTS = {
    "lost digits in a spreadsheet or a float column": r"^-?\d([.,]\d+)?[eE]\+\d\d$|^-?\d\.\d+E(1[5-9]|2\d)$",
    "is a list, and not one id": r"""^\[(\s*["'{].*|[^\]]*,.*)\]$|^\{.*[,:].*\}$""",
}
# Past this, a float no longer tells one whole number from the next.
_EXACT_FLOATS = 2**53
_FLOAT = re.compile(FLOAT, re.ASCII)
_FAULTS = {why: re.compile(pattern) for why, pattern in FAULTS.items()}


class KnownIds(Protocol):
    """A set of ids, such as a vocabulary, that tells how it spells each one."""

    def spelling(self, text: str) -> str: ...


def tidy(text: str) -> str:
    text = text.strip().strip(INVISIBLE).strip()
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def without_float(text: str) -> str:
    """12 for 12.0, and 100000 for 1e+05. Any other id is returned as it is."""
    if text.isalnum() or not (match := _FLOAT.match(text)):
        return text
    if match[1]:
        return match[1]
    number = Decimal(text)
    return str(int(number)) if abs(number) < _EXACT_FLOATS and number == int(number) else text


def binary_id(value: bytes) -> str:
    """The text that the bytes hold, or else a UUID or hexadecimal digits."""
    text = value.decode(errors="replace")
    if "\ufffd" not in text and not re.search(r"[\0-\x08\x0e-\x1f]", text):
        return text
    return str(UUID(bytes=value)) if len(value) == 16 else value.hex()


def id_fault(text: str) -> str | None:
    """Why this text cannot be an id."""
    if len(text.encode(errors="replace")) > MAX_ID_BYTES:
        return TOO_LONG
    return None if text.isalnum() else next((why for why, form in _FAULTS.items() if form.match(text)), None)


def as_id(value: Any, known: KnownIds | None = None) -> str:
    """The id that a value stands for: the integer 7 means "7". With `known`, it is spelled as there."""
    if isinstance(value, str):
        text = tidy(value)
    elif type(value) is int or _is_whole(value):
        text = str(int(value))
    elif isinstance(value, bytes | UUID):
        text = tidy(binary_id(value)) if isinstance(value, bytes) else str(value)
    else:
        raise InputError(f"An id must be text or a whole number, not {value!r:.60}.")
    return text if known is None else known.spelling(text)


def as_ids(values: Iterable[Any], known: KnownIds | None = None) -> list[str]:
    return [as_id(value, known) for value in values]


def _is_whole(value: Any) -> bool:
    if isinstance(value, Integral):
        return not isinstance(value, bool)
    if isinstance(value, Decimal):
        return value.is_finite() and value == value.to_integral_value()
    return isinstance(value, Real) and float(value).is_integer() and abs(float(value)) < _EXACT_FLOATS

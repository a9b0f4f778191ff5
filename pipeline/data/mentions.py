"""Takes forgotten users out of what was written for people: tables of rows, reports, messages and logs.

An id such as 7 is also a count or a line number, so only the forms in which temporec writes ids are sought.
"""

import ast
import html
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from pipeline.data.forgotten import Forgotten
from pipeline.data.log import Array

# They may overlap, as an apostrophe in a sentence looks like the start of one.
_QUOTED = re.compile(r"""(?<!\w)(?=('(?:[^'\\]|\\.){1,2100}'|"(?:[^"\\]|\\.){1,2100}"))""")
_NAMED = re.compile(r"For user (.+), from |^User (.+) has \d+ sessions|--user[ =]'?(.+?)'?(?: --version|$)")
_SEPARATORS = re.compile(r"""::|[,;|\t"'\[\]{}]""")
_TABLE, _ROW, _CELL = (
    re.compile(rf"<{tag}\b[^>]*>(.*?)</{tag}>", re.DOTALL) for tag in ("table", "tr", "td")
)
_PARAGRAPH = re.compile(r"(<p\b[^>]*>)(.*?)</p>(\s*<img[^>]*>)?", re.DOTALL)


def rows_of(rows: pd.DataFrame, forgotten: Forgotten) -> Array:
    """Per row of a table of text: whether its `user` is one of them, or its unparsed `text` holds one."""
    found = np.zeros(len(rows), bool)
    if forgotten and "user" in rows:
        codes, users = pd.factorize(rows["user"].fillna(""))
        found |= forgotten.among(users.tolist())[codes]
    if forgotten and "text" in rows:
        found |= np.array([_holds(text, forgotten) for text in rows["text"].fillna("").tolist()], bool)
    return found


def without_in_text(text: str, forgotten: Forgotten) -> str:
    """Without the lines that name one of them, nor those indented below such a line."""
    kept, depth = [], None
    for line in text.splitlines(keepends=True):
        indent = len(line) - len(line.lstrip(" "))
        if depth is None or indent <= depth:
            depth = indent if any(_names(part, forgotten) for part in _messages(line)) else None
        if depth is None:
            kept.append(line)
    return "".join(kept)


def without_in_page(page: str, forgotten: Forgotten) -> str:
    """The same for a report, where their rows go too, and a picture that such a line introduces."""

    def row(match: re.Match[str]) -> str:
        cells = map(html.unescape, _CELL.findall(match[1]))
        return "" if any(_holds(cell, forgotten) for cell in cells) else match[0]

    def table(match: re.Match[str]) -> str:
        return _ROW.sub(row, match[0]) if re.search(r"<th[^>]*>(user|text)</th>", match[0]) else match[0]

    def paragraph(match: re.Match[str]) -> str:
        text = html.unescape(match[2])
        left = without_in_text(text, forgotten)
        return match[0] if left == text else f"{match[1]}{html.escape(left)}</p>"

    return _PARAGRAPH.sub(paragraph, _TABLE.sub(table, page))


def _holds(cell: str, forgotten: Forgotten) -> bool:
    """A cell may hold a whole row that could not be parsed."""
    parts = (cell, *_SEPARATORS.split(cell), *cell.split())
    return any(forgotten.is_quoted(part) for part in parts if part)


def _names(line: str, forgotten: Forgotten) -> bool:
    named = (
        "".join(groups).replace("'\"'\"'", "'") for groups in _NAMED.findall(line)
    )  # as a shell reads it
    if any(map(forgotten.is_quoted, named)):
        return True
    for match in _QUOTED.finditer(line):
        text = match[1][1:-1]
        if "\\" in text:
            with suppress(SyntaxError, ValueError):
                text = ast.literal_eval(match[1])
        is_row = line.endswith("text=", 0, match.start())
        if _holds(text, forgotten) if is_row else forgotten.is_quoted(text):
            return True
    return False


def _messages(line: str) -> Iterator[str]:
    """Airflow logs a line as JSON, or quotes a message whole, with its line breaks spelled out."""
    with suppress(ValueError):
        yield from _strings(json.loads(line) if line.startswith("{") else None)
    yield line
    if "\\'" in line:
        yield line.replace("\\'", "'").replace("\\\\", "\\")


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings(part)

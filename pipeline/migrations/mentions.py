"""Takes forgotten users out of the reports, errors and logs of releases up to 0.2.0.

Later releases write no user's id into these. An id such as 7 is also an item or a count, so it is sought only
in the phrases and the column in which those releases named a user.
"""

import ast
import html
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

_LITERAL = r"""('(?:[^'\\]|\\.){1,2100}'|"(?:[^"\\]|\\.){1,2100}")"""
_USER = re.compile(rf"(?:\buser=|The user |ids such as ){_LITERAL}")
_UNPARSED = re.compile(rf"\(text={_LITERAL}")
_FIRST_ROW = re.compile(r"Its first row is (.*)")
_UNQUOTED = re.compile(
    r"For user (.+), from |^User (.+) has \d+ sessions|--user[ =]'?(.+?)'?(?: --version|$)"
)
_TABLE, _ROW, _HEADER, _CELL = (
    re.compile(rf"<{tag}\b[^>]*>(.*?)</{tag}>", re.DOTALL) for tag in ("table", "tr", "th", "td")
)
_PARAGRAPH = re.compile(r"(<p\b[^>]*>)(.*?)</p>(\s*<img[^>]*>)?", re.DOTALL)


class Forgotten(Protocol):
    """The part of the list of forgotten users that is needed here."""

    def is_quoted(self, text: str) -> bool: ...

    def may_be_in(self, row: str) -> bool: ...


def without_in_text(text: str, forgotten: Forgotten) -> str:
    """Return the text without the lines that name a forgotten user, and those indented below them."""
    kept, depth = [], None
    for line in text.splitlines(keepends=True):
        indent = len(line) - len(line.lstrip(" "))
        if depth is None or indent <= depth:
            depth = indent if any(_names(part, forgotten) for part in _messages(line)) else None
        if depth is None:
            kept.append(line)
    return "".join(kept)


def without_in_page(page: str, forgotten: Forgotten) -> str:
    """Return a report without the users' rows, the lines that name them and those lines' pictures."""

    def row(names: list[str], match: re.Match[str]) -> str:
        cells = dict(zip(names, map(html.unescape, _CELL.findall(match[1])), strict=False))
        is_theirs = forgotten.is_quoted(cells.get("user", "")) or forgotten.may_be_in(cells.get("text", ""))
        return "" if is_theirs else match[0]

    def table(match: re.Match[str]) -> str:
        return _ROW.sub(partial(row, _HEADER.findall(match[0])), match[0])

    def paragraph(match: re.Match[str]) -> str:
        text = html.unescape(match[2])
        left = without_in_text(text, forgotten)
        return match[0] if left == text else f"{match[1]}{html.escape(left)}</p>"

    return _PARAGRAPH.sub(paragraph, _TABLE.sub(table, page))


def _lists_one(message: str, forgotten: Forgotten) -> bool:
    """Return whether a message of a project's own suite lists a forgotten user."""
    values, found, _ = message.partition(' breaks {"column": "user"')
    return bool(found) and forgotten.may_be_in(values)


def _names(line: str, forgotten: Forgotten) -> bool:
    # In a command, an apostrophe is written as a shell reads it.
    users = ["".join(groups).replace("'\"'\"'", "'") for groups in _UNQUOTED.findall(line)]
    users += map(_unquoted, _USER.findall(line))
    rows = [*map(_unquoted, _UNPARSED.findall(line)), *_FIRST_ROW.findall(line)]
    return (
        any(map(forgotten.is_quoted, users))
        or any(map(forgotten.may_be_in, rows))
        or _lists_one(line, forgotten)
    )


def _unquoted(literal: str) -> str:
    if "\\" in literal:
        with suppress(SyntaxError, ValueError):
            return str(ast.literal_eval(literal))
    return literal[1:-1]


def _messages(line: str) -> Iterator[str]:
    """Yield the messages in a line of a log, which Airflow may have quoted or written as JSON."""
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

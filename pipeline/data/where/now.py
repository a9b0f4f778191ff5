"""Puts a given moment in place of "now" in a SQL condition."""

import re
from datetime import datetime, timedelta

_FUNCTIONS = {"date", "time", "datetime", "julianday", "unixepoch", "strftime", "timediff"}
_KEYWORDS = {"current_timestamp": "datetime", "current_date": "date", "current_time": "time"}
_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?(?:\*/|\Z)|'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`|\[[^\]]*\]|\w+|\s+|.""",
    re.DOTALL,
)


def tokens(condition: str) -> list[str]:
    """Split SQL into words, signs, spaces and whatever is in quotes. A comment becomes a space."""
    return [" " if token.startswith(("--", "/*")) else token for token in _TOKEN.findall(condition)]


def at_moment(condition: str, now: int) -> str:
    """Return the condition with the time `now`, in microseconds, wherever SQLite would read the clock."""
    time = datetime(1970, 1, 1) + timedelta(microseconds=int(now))
    moment = f"'{time.isoformat(' ', 'milliseconds')}'"
    parts: list[str] = []
    calls: list[tuple[str, int]] = []  # For each open bracket: the word before it, and its place in `parts`.
    previous = ""
    for token in tokens(condition):
        word = token.lower()
        if word == "(":
            calls.append((previous, len(parts)))
        elif word == ")" and calls:
            function, start = calls.pop()
            arguments = [part for part in parts[start + 1 :] if not part.isspace()]
            if function == "strftime" and len(arguments) == 1:
                parts.append(f", {moment}")
            elif function in _FUNCTIONS and not arguments:
                parts.append(moment)
        elif word in _KEYWORDS:
            token = f"{_KEYWORDS[word]}({moment})"
        elif word == "'now'" and any(function in _FUNCTIONS for function, _ in calls):
            token = moment
        parts.append(token)
        previous = previous if word.isspace() else word
    return "".join(parts)


def reads_the_clock(condition: str) -> bool:
    return at_moment(condition, 0) != "".join(tokens(condition))

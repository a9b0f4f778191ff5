"""What steps tell the person who is watching: the task's log, or the terminal under `temporec run`."""

import sys
import textwrap
from typing import TextIO

terminal: TextIO | None = None
# What the command prints once the run has ended. It names a user, so it is never stored.
conclusion = ""


def say(*lines: str) -> None:
    """Write lines to the task's log, and to the terminal if there is one. They must name no user."""
    for line in lines:
        say_apart(line, line)


def say_apart(stored: str, shown: str) -> None:
    """Write `stored` to the task's log, and `shown`, which may name users, to the terminal."""
    print(stored, flush=True)
    if terminal:
        print(textwrap.indent(shown, "    "), file=terminal, flush=True)


def bar_stream() -> TextIO:
    return terminal or sys.stderr

"""What steps tell the person who is watching: the task's log, or the terminal under `temporec run`."""

import sys
import textwrap
from typing import TextIO

terminal: TextIO | None = None


def say(*lines: str) -> None:
    for line in lines:
        print(line, flush=True)
        if terminal:
            print(textwrap.indent(line, "    "), file=terminal, flush=True)


def bar_stream() -> TextIO:
    return terminal or sys.stderr

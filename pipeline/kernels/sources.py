"""Finds the source files on which a module's compiled code depends."""

import hashlib
import re
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parents[2]


@cache
def digest_of_imports(file: str) -> str:
    """Return a hash of this package's files that `file` imports, directly or indirectly."""
    found: set[Path] = set()
    waiting = [Path(file)]
    while waiting:
        new = set(_imports(waiting.pop())) - found
        found |= new
        waiting += new
    return hashlib.sha256(b"".join(_text(path) for path in sorted(found))).hexdigest()[:10]


@cache
def _text(path: Path) -> bytes:
    """Return a file's bytes, or none for code in a model version's zip file, which never changes."""
    return path.read_bytes() if path.is_file() else b""


@cache
def _imports(path: Path) -> list[Path]:
    lines = re.findall(r"^from (pipeline[\w.]*) import (.*)", _text(path).decode(), re.MULTILINE)
    modules = [
        module + last
        for module, names in lines
        for last in ["", *(f".{n}" for n in re.findall(r"\w+", names))]
    ]
    return [file for module in modules if (file := _ROOT / f"{module.replace('.', '/')}.py").is_file()]

"""The folder that holds all local state."""

import os
from pathlib import Path

from filelock import FileLock

HOME_VARIABLE = "TEMPOREC_HOME"
STORE_VARIABLE = "TEMPOREC_STORE"


def home_path() -> Path:
    return Path(os.environ.get(HOME_VARIABLE) or ".temporec").expanduser().resolve()


def home(*folders: str) -> Path:
    """A folder in the home, made if it is missing."""
    root = home_path()
    if not root.exists():
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not any(root.iterdir()):
        (root / ".gitignore").write_text("*\n")
    folder = root.joinpath(*folders)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def local_lock(purpose: str) -> FileLock:
    """Held against other processes of this machine, and freed if the holder dies."""
    return FileLock(home("locks") / f"{purpose}.lock")


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step with one that only its owner can read."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.touch(mode=0o600)
    draft.write_text(text)
    draft.replace(path)

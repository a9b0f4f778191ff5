"""The files in which a server keeps its models' live state, so that a restart need not replay the events."""

import hashlib
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import FileLock

from pipeline.data.forgotten import Forgotten
from pipeline.home import home_path, local_lock

FOLDER = "checkpoints"
_UNUSED_SECONDS = 600  # Another process may still answer from a version that this one has replaced.


def checkpoint_folder(name: str) -> Path:
    return home_path() / FOLDER / name


def checkpoint_lock(name: str) -> FileLock:
    """Return the lock under which a name's checkpoints are written and erased."""
    return local_lock(f"checkpoints-{name}")


def file_name(model: object, forgotten: Forgotten) -> str:
    """Return the name of a checkpoint, which differs for any other model, list of forgotten users or code."""
    about = repr([model, forgotten.key * bool(forgotten), _digest_of_code()])
    return f"{len(forgotten)}-{hashlib.sha256(about.encode()).hexdigest()[:24]}"


def erase_checkpoints(name: str) -> None:
    """Delete all of a name's checkpoints, after waiting for one that is being written."""
    with checkpoint_lock(name), suppress(FileNotFoundError):
        shutil.rmtree(checkpoint_folder(name))


def unneeded_checkpoints(name: str, forgotten: Forgotten, used: Collection[Path]) -> set[Path]:
    """Return the files that may hold forgotten users, and the old ones that are not `used`."""
    files = set(checkpoint_folder(name).glob("*"))
    unneeded = {path for path in files if not path.name.startswith(f"{len(forgotten)}-")}
    if not used:  # A server that cannot load its models yet will want their files once it can.
        return unneeded
    for path in files.difference(used):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _UNUSED_SECONDS:
                unneeded.add(path)
    return unneeded


@cache
def _digest_of_code() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()

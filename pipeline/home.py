"""The folder that holds all local state."""

import os
import stat
from pathlib import Path

from filelock import FileLock

HOME_VARIABLE = "TEMPOREC_HOME"
STORE_VARIABLE = "TEMPOREC_STORE"
EVENT_STORE_VARIABLE = "TEMPOREC_EVENT_STORE"
_ENTRIES = (
    *("airflow", "artifacts", "downloads", "exports", "locks", "logs", "reports", "snapshots", "tmp", "work"),
    *("catalogues", "events", "forgotten", "users", "artifact-root.txt", "mlflow.db", "passwords.json"),
    *("registry.cache", "checkpoints"),
)
_HARMLESS = {".gitignore", ".DS_Store", "lost+found", "mlflow.db-journal"}


def home_path() -> Path:
    return Path(os.environ.get(HOME_VARIABLE) or ".temporec").expanduser().resolve()


def home(*folders: str) -> Path:
    """A folder in the home, made if it is missing."""
    root = home_path()
    if not root.exists() or not any(root.iterdir()):
        (private_folder(root) / ".gitignore").write_text("*\n")
    return private_folder(root, *folders)


def private_folder(root: Path, *folders: str) -> Path:
    """A folder in a home or a local store, made if it is missing, that other users cannot enter.

    A root that holds other things too is left as it is, and only temporec's entries in it are closed.
    """
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = root.joinpath(*folders)
    folder.mkdir(parents=True, exist_ok=True)
    entries = {path.name for path in root.iterdir()} - _HARMLESS
    ours = entries & {*_ENTRIES, *folders[:1]}
    if entries != ours or not _close(root):
        for name in ours:
            _close(root / name)
    return folder


def _close(path: Path) -> bool:
    """False for what is not ours to close: a link, a folder like /tmp, or another user's."""
    try:
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode) or mode & stat.S_ISVTX:
            return False
        # The setgid bit is how a folder is shared with a group on purpose.
        others = stat.S_IRWXO if mode & stat.S_ISGID else stat.S_IRWXO | stat.S_IRWXG
        if mode & others:
            path.chmod(stat.S_IMODE(mode) & ~others)
    except OSError:
        return False
    return True


def local_lock(purpose: str) -> FileLock:
    """Held against other processes of this machine, and freed if the holder dies."""
    return FileLock(home("locks") / f"{purpose}.lock")


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step with one that only its owner can read."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.touch(mode=0o600)
    draft.write_text(text)
    draft.replace(path)

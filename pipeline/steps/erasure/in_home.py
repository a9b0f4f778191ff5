"""Erasure in the folders of the home that all names share: logs, caches and scratch files."""

import shutil
from collections.abc import Iterator
from functools import partial

from pipeline.data import named
from pipeline.data.forgotten import Forgotten
from pipeline.home import home_path
from pipeline.shop.checkpoints import checkpoint_folder, erase_checkpoints
from pipeline.steps.erasure import documents
from pipeline.steps.removal import Removal
from pipeline.store import Store
from pipeline.tracking import runs
from pipeline.tracking.holdings import Holdings


def removals(held: Holdings, forgotten: Forgotten) -> Iterator[Removal]:
    root = home_path()
    for path in sorted([*root.glob("logs/**/*.log"), *root.glob("airflow/logs/**/*.log")]):
        if (content := documents.cleaned(path, forgotten)) is not None:
            # In place, as a process may have it open to append.
            yield Removal(f"their mentions in {path.relative_to(root)}", partial(path.write_bytes, content))
    sources = {run.data.params.get(key, "").lower() for run in held.runs for key in ("data", "history")}
    caches = [named.cache_folder(root / "downloads", name) for name in sources & set(named.SETS)]
    caches.append(root / "migrated")
    if not any(map(runs.is_busy, Store().list("work"))):
        caches += root.glob("tmp/*")
    for path in caches:
        if path.exists():
            remove = partial(shutil.rmtree, path) if path.is_dir() else path.unlink
            yield Removal(f"the cached or scratch files in {path.relative_to(root)}", remove)


def checkpoints(name: str) -> Iterator[Removal]:
    """Yield the removal of servers' checkpoints. Even with none, it waits for one that is being written."""
    has_any = any(checkpoint_folder(name).glob("*"))
    yield Removal("the checkpoints of servers" * has_any, partial(erase_checkpoints, name))

"""Arrays that one task of a run leaves for another. They are large, and removed when the run finishes."""

import numpy as np

from pipeline.models.learned import Arrays
from pipeline.steps.context import SCRATCH, RunContext


def save(run: RunContext, name: str, arrays: Arrays) -> None:
    with run.store.writing(_key(run, name)) as path:
        np.savez(path, allow_pickle=False, **arrays)


def load(run: RunContext, name: str) -> Arrays:
    with run.store.reading(_key(run, name)) as path, np.load(path) as archive:
        return dict(archive)


def load_if_any(run: RunContext, name: str) -> Arrays | None:
    return load(run, name) if run.store.exists(_key(run, name)) else None


def _key(run: RunContext, name: str) -> str:
    return run.key(SCRATCH, f"{name}.npz")

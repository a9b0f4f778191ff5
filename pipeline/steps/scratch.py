"""Arrays that one task of a run leaves for another. They are large, and removed when the run finishes."""

import numpy as np

from pipeline.data.array_file import write_array
from pipeline.models.learned import Arrays
from pipeline.steps.context import SCRATCH, RunContext


def save(run: RunContext, name: str, arrays: Arrays) -> None:
    """Write the arrays' names and then each array, in NumPy's format. A zip file would be slow to read."""
    with run.store.writing(_key(run, name)) as path, path.open("wb") as file:
        for array in (np.array(list(arrays), str), *arrays.values()):
            write_array(file, array)


def load(run: RunContext, name: str) -> Arrays:
    with run.store.reading(_key(run, name)) as path, path.open("rb") as file:
        return {key: np.load(file) for key in np.load(file).tolist()}


def load_if_any(run: RunContext, name: str) -> Arrays | None:
    return load(run, name) if run.store.exists(_key(run, name)) else None


def _key(run: RunContext, name: str) -> str:
    return run.key(SCRATCH, f"{name}.arrays")

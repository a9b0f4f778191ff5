"""Cells' results in the store, under all that decides them. So a rerun resumes, and studies share cells."""

import hashlib
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import BaseModel

import pipeline
from pipeline.steps import planning
from pipeline.steps.work import Work
from pipeline.studies.bench import Bench
from pipeline.studies.cells import SIDE_FILES, Cell, Result

# The code that a result can depend on. A change to a report, say, keeps the cells.
_CODE = (
    "config/*.py",
    "data/log.py",
    "models/**/*.py",
    "evaluation/*.py",
    "studies/bench.py",
    "studies/cells.py",
)


class _Record(BaseModel):
    format: Literal[1] = 1
    figures: dict[str, float]
    reason: str


@dataclass(frozen=True)
class Shelf:
    work: Work
    bench: Bench

    def digest(self, cell: Cell) -> str:
        side = self.bench.side.get(SIDE_FILES.get(cell.kind, ""))
        side_hash = (
            None if side is None else int(pd.util.hash_pandas_object(side, index=False).to_numpy().sum())
        )
        data = self.work.plan.snapshot, side_hash, self.bench.splitting(cell.phase)
        return planning.digest(*data, cell.kind, cell.recipe, cell.task, cell.phase, cell.repeat, _code())[
            :24
        ]

    def holds(self, cell: Cell) -> bool:
        return self.work.store.exists(self._key(cell, "json"))

    def write(self, cell: Cell, result: Result) -> None:
        """The record comes last, so a cell that was cut short is run again."""
        if result.marks is not None:
            with self.work.store.writing(self._key(cell, "parquet")) as path:
                result.marks.to_parquet(path)
        self.work.store.write(self._key(cell, "json"), _Record(figures=result.figures, reason=result.reason))

    def read(self, cell: Cell) -> Result:
        record = self.work.store.read(self._key(cell, "json"), _Record)
        if record.reason:
            return Result(reason=record.reason)
        with self.work.store.reading(self._key(cell, "parquet")) as path:
            return Result(pd.read_parquet(path), record.figures)

    def _key(self, cell: Cell, suffix: str) -> str:
        return f"work/{self.work.name}/cells/{self.digest(cell)}.{suffix}"


@cache
def _code() -> list[str]:
    code = hashlib.sha256()
    for pattern in _CODE:
        for path in sorted(Path(pipeline.__file__).parent.glob(pattern)):
            code.update(path.read_bytes())
    return [code.hexdigest(), *map(version, ("numpy", "numba", "gensim"))]

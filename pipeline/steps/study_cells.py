"""Stores each cell's result under a hash of its inputs, so that a rerun resumes and studies share cells."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd
from pydantic import BaseModel

from pipeline.steps import planning
from pipeline.steps.code import study_code
from pipeline.steps.context import RunContext
from pipeline.studies.cells import SIDE_FILES, Cell, Result
from pipeline.studies.folds import StudyData


class _Record(BaseModel):
    format: Literal[1] = 1
    figures: dict[str, float]
    reason: str


@dataclass(frozen=True)
class CellStore:
    run: RunContext
    data: StudyData

    def digest(self, cell: Cell) -> str:
        side = self.data.side.get(SIDE_FILES.get(cell.kind, ""))
        side_hash = (
            None if side is None else int(pd.util.hash_pandas_object(side, index=False).to_numpy().sum())
        )
        events = self.run.plan.snapshot, self.run.tested_from
        data = *events, self.run.plan.catalogue, side_hash, self.data.splitting(cell.phase)
        return planning.digest(
            *data, cell.kind, cell.recipe, cell.task, cell.phase, cell.repeat, study_code()
        )[:24]

    def holds(self, cell: Cell) -> bool:
        return self.run.store.exists(self._key(cell, "json"))

    def write(self, cell: Cell, result: Result) -> None:
        """Store a cell's result. Its record comes last, so a cell that was cut short is run again."""
        if result.per_user is not None:
            with self.run.store.writing(self._key(cell, "parquet")) as path:
                result.per_user.to_parquet(path)
        self.run.store.write(self._key(cell, "json"), _Record(figures=result.figures, reason=result.reason))

    def read(self, cell: Cell) -> Result:
        record = self.run.store.read(self._key(cell, "json"), _Record)
        if record.reason:
            return Result(reason=record.reason)
        with self.run.store.reading(self._key(cell, "parquet")) as path:
            return Result(pd.read_parquet(path), record.figures)

    def _key(self, cell: Cell, suffix: str) -> str:
        return f"work/{self.run.name}/cells/{self.digest(cell)}.{suffix}"

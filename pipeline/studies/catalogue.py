"""What each study needs to have run, and the report that it makes of that."""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import TYPE_CHECKING

from pipeline.studies.cells import Cell, Result, obstacle
from pipeline.studies.design import Design
from pipeline.studies.folds import Phase, StudyData
from pipeline.studies.systems import Tuned, trials

if TYPE_CHECKING:
    from pipeline.studies.report import Report

Results = Callable[[Cell], Result]


def fits(data: StudyData, phase: Phase, result: Results) -> list[list[Cell]]:
    """Return a phase's cells that can run, grouped by the fit that they share.

    The test phase reads the results of the tuning phase.
    """
    kind = data.settings.study.kind
    if kind == "activity":
        return []
    data.folds("test")  # A log that cannot be tested on is refused before any tuning.
    cells: Iterable[Cell]
    if phase == "tuning":
        tuned = import_module(f"pipeline.studies.{kind}").TUNED
        cells = (trial for system, task in tuned for trial in trials(data, system, task))
    else:
        cells = (point.cell for point in _design(data, _unless_barred(data, result)).points)
    groups: dict[str, list[Cell]] = {}
    for cell in dict.fromkeys(cell for cell in cells if not obstacle(data, cell)):
        groups.setdefault(cell.fit, []).append(cell)
    return list(groups.values())


def report(data: StudyData, result: Results) -> "Report":
    from pipeline.studies import activity, report

    if data.settings.study.kind == "activity":
        return activity.report(data)
    result = _unless_barred(data, result)
    return report.report(data, _design(data, result), result)


def _design(data: StudyData, result: Results) -> Design:
    design: Design = import_module(f"pipeline.studies.{data.settings.study.kind}").design(
        data, Tuned(data, result)
    )
    return design


def _unless_barred(data: StudyData, result: Results) -> Results:
    return lambda cell: Result(reason=reason) if (reason := obstacle(data, cell)) else result(cell)

"""What each study needs to have run, and the report that it makes of that."""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import TYPE_CHECKING

from pipeline.studies.bench import Bench, Phase
from pipeline.studies.cells import Cell, Result, obstacle
from pipeline.studies.design import Design
from pipeline.studies.systems import Tuned, trials

if TYPE_CHECKING:
    from pipeline.studies.report import Report

Results = Callable[[Cell], Result]


def fits(bench: Bench, phase: Phase, result: Results) -> list[list[Cell]]:
    """A phase's cells that can run, grouped by the fit that they share. Testing reads tuning's results."""
    kind = bench.settings.study.kind
    if kind == "activity":
        return []
    bench.folds("test")  # A log that cannot be tested on is refused before any tuning.
    cells: Iterable[Cell]
    if phase == "tuning":
        tuned = import_module(f"pipeline.studies.{kind}").TUNED
        cells = (trial for system, task in tuned for trial in trials(bench, system, task))
    else:
        cells = (point.cell for point in _design(bench, _unless_barred(bench, result)).points)
    groups: dict[str, list[Cell]] = {}
    for cell in dict.fromkeys(cell for cell in cells if not obstacle(bench, cell)):
        groups.setdefault(cell.fit, []).append(cell)
    return list(groups.values())


def report(bench: Bench, result: Results) -> "Report":
    from pipeline.studies import activity, report

    if bench.settings.study.kind == "activity":
        return activity.report(bench)
    result = _unless_barred(bench, result)
    return report.report(bench, _design(bench, result), result)


def _design(bench: Bench, result: Results) -> Design:
    design: Design = import_module(f"pipeline.studies.{bench.settings.study.kind}").design(
        bench, Tuned(bench, result)
    )
    return design


def _unless_barred(bench: Bench, result: Results) -> Results:
    return lambda cell: Result(reason=reason) if (reason := obstacle(bench, cell)) else result(cell)

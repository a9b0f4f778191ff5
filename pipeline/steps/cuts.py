"""Does a step at several cuts in one task, as `temporec run` does."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from pipeline.config.memory import FIXED_GB
from pipeline.config.models import BUILT_IN
from pipeline.config.plugins import ranking_plugins
from pipeline.data.window import EVENT_BYTES, ITEM_BYTES, USER_BYTES
from pipeline.kernels.threads import run_jobs
from pipeline.steps.context import RunContext

Result = TypeVar("Result")


def at_each_cut(
    step: Callable[[RunContext, str], Result], run: RunContext, cuts: Sequence[str]
) -> list[Result]:
    """Return the step's result at each cut.

    Much of a cut's work has only one thread. So where the run's memory has room, two cuts are done at a
    time, each on half of the threads. Of an odd number, the first is done alone.
    """
    alone = len(cuts) % 2 if len(cuts) > 1 and run.threads > 1 and _has_room_for_two(run) else len(cuts)
    results = [step(run, cut) for cut in cuts[:alone]]
    return results + run_jobs(partial(step, run.with_threads(run.threads // 2)), cuts[alone:], 2)


def _has_room_for_two(run: RunContext) -> bool:
    """Tell whether two cuts may be fitted at once. A plug-in's fit may not be safe beside another."""
    window = run.plan.window
    if ranking_plugins() or set(run.models) - set(BUILT_IN) or window is None or window.left_out:
        return False
    log = run.log
    size = len(log) * EVENT_BYTES + len(log.users) * USER_BYTES + len(log.items) * ITEM_BYTES
    return FIXED_GB + 2 * size / 1e9 <= window.memory  # The cuts share one process.

"""Lets a run keep the last backtest and its rerankers, while the log has only grown a little.

On the same cuts, with the same events, settings and code, it would come out the same. So nothing is
approximated, and nothing builds up from run to run: the models that ship are always fitted from scratch.
"""

from pipeline.config.scenarios import as_tables
from pipeline.data.log import iso_time
from pipeline.evaluation.backtest import System
from pipeline.steps.code import all_code
from pipeline.steps.context import WHOLE, Backtest, RunContext
from pipeline.steps.planning import digest
from pipeline.steps.snapshots import id_until

_RECORD = "backtest.json"
# A smaller log is quick to test, and its rerankers have so little to learn from that new events help them.
USUAL_SHARE, _MANY_EVENTS = 0.05, 100_000


def offer(run: RunContext, *also: str) -> None:
    """Record this run's backtest for reuse: the files in the systems' folders, and `also` these."""
    keys = [key for system in run.systems for key in run.store.walk(run.key(system.label))]
    files = [*also, *(key.removeprefix(run.key("")) for key in keys)]
    files = [file for file in files if "/." not in file and f"/{WHOLE}." not in file]
    tested = run.plan.reused or Backtest(
        snapshot=run.plan.snapshot,
        events=len(run.snapshot),
        cuts=list(run.cuts.values()),
        window_start=run.tested_from,
    )
    systems = [_digest(run, system) for system in run.systems]
    run.store.write(run.key(_RECORD), tested.model_copy(update={"systems": systems, "files": files}))


def take_over(run: RunContext) -> None:
    """If the newest backtest holds for `run`, copy its files and name it in the plan, yet to be stored."""
    store, work = run.store, run.folder.rpartition("/")[0]
    folders = (f"{work}/{entry}" for entry in reversed(store.list(work)))
    folder = next((folder for folder in folders if store.exists(f"{folder}/{_RECORD}")), None)
    if folder is None or not _holds(run, last := store.read(f"{folder}/{_RECORD}", Backtest)):
        return
    if not all(store.exists(f"{folder}/{file}") for file in last.files):
        return  # A prune or an erasure stopped halfway.
    for file in last.files:
        with store.reading(f"{folder}/{file}") as source, store.writing(run.key(file)) as target:
            target.write_bytes(source.read_bytes())
    run.plan.reused = last
    run.plan.notes.append(
        f"The test results and rerankers are an earlier run's, on the events up to {iso_time(last.until)}.\n"
        f"  The log has grown by {len(run.snapshot) / last.events - 1:.1%} since. "
        "With reuse_backtest=0, every run tests anew."
    )


def _holds(run: RunContext, last: Backtest) -> bool:
    share = run.settings.reuse_backtest
    if share is None:
        share = USUAL_SHARE * (len(run.snapshot) >= _MANY_EVENTS)
    # Only the events that models are fitted on count, or a window could have moved on past all the cuts.
    window = run.plan.window
    fitted = min(last.events, window.events) if window else last.events
    return (
        share > 0
        and len(run.snapshot) - last.events <= share * fitted
        and run.log.time[0] <= last.cuts[0].time
        and all(_digest(run, system) in last.systems for system in run.systems)
        and id_until(run.name, run.snapshot, last.until) == last.snapshot
    )


def _digest(run: RunContext, system: System) -> str:
    """Hash everything but the events that affects a system's answers and rerankers."""
    plan, settings = run.plan, run.settings
    own = system.label, system.recipe, system.feedback.flat(), system.ships, plan.code.get(system.kind)
    common = settings.feedback.flat(), settings.seed, settings.evaluation.flat(), all_code()
    memory = plan.window.memory if plan.window and plan.window.left_out else None
    return digest(*own, *common, memory, plan.catalogue, plan.rules.digest(), as_tables(run.scenarios))

"""Ends a run, whether it went well or not."""

from pipeline.config.project import resolve
from pipeline.errors import InputError
from pipeline.steps import planning
from pipeline.steps.context import SCRATCH, RunContext, Trigger
from pipeline.steps.forgotten import is_erasure_pending
from pipeline.steps.layers import layers
from pipeline.steps.progress import say
from pipeline.tracking import records, runs


def finish(run: RunContext) -> None:
    """Free the run's scratch files, and record what a later run compares itself with."""
    run.store.remove(run.key(SCRATCH))
    fingerprint = planning.fingerprint(run.settings, run.plan.snapshot, run.plan.catalogue, run.plan.rules)
    runs.log(run.plan.run_id, tags={planning.FINGERPRINT_TAG: fingerprint})
    runs.close_run(run.plan.run_id)


def close(trigger: Trigger) -> None:
    """End the DAG run, however it went. Whatever is still open by now has failed."""
    try:
        name = resolve(*layers(trigger.changes)).name
    except InputError:
        return  # With such settings no run was opened.
    runs.close_abandoned(name, trigger.owner, "FAILED")
    if is_erasure_pending(name):
        from pipeline.steps.erasure import finish_erasure

        erasure = finish_erasure(name)
        if not erasure.waits_for_run:
            say(*(erasure.failed or ["Finished an erasure that was waiting."]))
    records.refresh_cache()

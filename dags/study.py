"""The Airflow DAG `study`."""

from airflow.sdk import DAG, TriggerRule

from pipeline.orchestration.form import attach_form
from pipeline.orchestration.operators import DAG_DEFAULTS, Edge, Step, mapped

with DAG(
    "study",
    description="Rerun one of the papers' experiments on a log",
    schedule=None,
    **DAG_DEFAULTS,
) as study:
    ingest = Edge(task_id="ingest", step="study:ingest")
    last = Step(task_id="validate", step="study:validate")
    ingest >> last
    # A phase with no cells is skipped, and what follows it must still run.
    past_skips = TriggerRule.NONE_FAILED
    for phase in ("tuning", "test"):
        plan = Step(task_id=f"plan_{phase}", step="study:plan", part=phase, trigger_rule=past_skips)
        last >> plan
        last = mapped(f"{phase}_cells", "study:run_fit", plan.output)
    report = Step(task_id="report", step="study:report", trigger_rule=past_skips)
    last >> report >> Edge(task_id="close", step="closing:close").as_teardown()
attach_form(study, without=("tune", "export", "results", "rules", "accept_data_change"))

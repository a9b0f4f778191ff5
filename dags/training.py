"""The Airflow DAGs `retrain` and `tune`."""

from typing import Any

from airflow.sdk import DAG, Asset, AssetOrTimeSchedule, CronTriggerTimetable, TriggerRule

from pipeline.config.models import entry, trained_models
from pipeline.config.project import read_project, resolve
from pipeline.config.settings import TUNING_ROUNDS
from pipeline.config.study import STUDY_ONLY
from pipeline.orchestration.form import attach_form
from pipeline.orchestration.operators import DAG_DEFAULTS, Announce, Cuts, Edge, Shards, Step, mapped

# Goes on past a branch that was skipped, but not if the whole run was.
PAST_SKIPS = TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS


def schedule() -> Any:
    project = resolve(read_project(), {})
    if not project.data:
        return None
    assets = [Asset(project.asset)]
    if not project.schedule:
        return assets
    return AssetOrTimeSchedule(
        timetable=CronTriggerTimetable(project.schedule, timezone="UTC"), assets=assets
    )


def take_in() -> Step:
    validate = Step(task_id="validate", step="intake:validate")
    Edge(task_id="ingest", step="intake:ingest") >> validate
    return validate


def train_and_ship(after: Step) -> None:
    def task(task_id: str, module: str, **options: Any) -> Step:
        return Step(task_id=task_id, step=f"{module}:{task_id}", **options)

    split = task("split", "intake")
    fit_baselines = task("fit_baselines", "fitting")
    collect = mapped(
        "collect_examples", "ranking:collect_examples", split.output, Cuts, trigger_rule=PAST_SKIPS
    )
    rank = mapped("rank", "ranking:rank", fit_baselines.output, Cuts)
    evaluate = task("evaluate", "scoring")
    promote = task("promote", "shipping")
    report = task("report", "reporting", trigger_rule=PAST_SKIPS)

    after >> split
    for model in trained_models():
        fit = mapped(f"fit_{model}", "fitting:fit", split.output, Cuts, keywords={"model": model})
        if task_id := entry(model).prepare_task:
            mapped(task_id, "fitting:prepare", split.output, Cuts, keywords={"model": model}) >> fit
        fit >> collect
    split >> fit_baselines
    collect >> rank >> evaluate
    split >> task("score_champions", "scoring") >> evaluate
    evaluate >> task("register", "shipping") >> promote
    promote >> Announce(task_id="notify", step="shipping:refusals") >> report
    mapped("export", "exporting:export", promote.output, Shards) >> report
    # As a teardown it runs after a failure too, and leaves the DAG run failed.
    report >> Edge(task_id="close", step="closing:close").as_teardown()


with DAG(
    "retrain",
    description="Train, evaluate, register and promote every model",
    schedule=schedule(),
    **DAG_DEFAULTS,
) as retrain:
    train_and_ship(take_in())
attach_form(retrain, without=("tune", *STUDY_ONLY))


with DAG(
    "tune",
    description="Search every model's settings, then put the best recipes to the gate",
    schedule=None,
    **DAG_DEFAULTS,
) as tune:
    last = take_in()
    for number in range(TUNING_ROUNDS):
        propose = Step(task_id=f"propose_{number + 1}", step="tuning:propose", part=number)
        last >> propose
        last = mapped(f"trials_{number + 1}", "tuning:run_trial", propose.output)
    choose = Step(task_id="choose", step="tuning:choose")
    last >> choose
    train_and_ship(choose)
attach_form(tune, without=STUDY_ONLY)

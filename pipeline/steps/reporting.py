"""The step report."""

from pipeline.config.models import entry
from pipeline.reports.results import RunResults, Shipment
from pipeline.reports.run import run_page
from pipeline.steps import progress
from pipeline.steps.closing import finish
from pipeline.steps.context import WHOLE, RunContext, title
from pipeline.steps.decisions import Decision, load_decisions
from pipeline.steps.exporting import mark_complete
from pipeline.steps.fitting import load_fitted
from pipeline.steps.refusals import advice
from pipeline.steps.scenario_costs import load_scenario_costs
from pipeline.steps.scoring import load_evaluation, topic_table
from pipeline.steps.served import record_results
from pipeline.steps.shipped import load_shipped
from pipeline.steps.summary import next_steps, summary_text
from pipeline.tracking import runs


def report(run: RunContext) -> None:
    """Write the report, sum it up for the log and the terminal, and finish the run."""
    decisions = load_decisions(run)
    for decision in decisions:
        if decision.promoted:
            mark_complete(run.name, decision.model, decision.version)

    results = _results(run, decisions)
    html, key = run_page(results), run.report_key("report.html")
    run.store.write_text(key, html)
    runs.log_text(run.plan.run_id, html, "report.html")

    summary = summary_text(run, results, decisions)
    print(f"{summary}\n\nReport: {run.store.location(key)}")
    if progress.terminal:
        progress.conclusion = f"{summary}\n\n{next_steps(run, decisions, run.store.location(key))}"
    finish(run)


def _results(run: RunContext, decisions: list[Decision]) -> RunResults:
    evaluation = load_evaluation(run)
    fitted = {model: load_fitted(run, run.candidate(model), WHOLE) for model in run.models}
    names = {system.label: title(system) for system in run.systems}
    decided = {decision.system or decision.model for decision in decisions}
    return RunResults(
        name=run.name,
        log=run.log,
        cuts=list(run.cuts.values()),
        summaries={names[label]: summary for label, summary in evaluation.summaries.items()},
        margins={names[label]: own for label, own in evaluation.margins.items() if label in decided},
        users=evaluation.users,
        counts=evaluation.counts,
        tested={names[label]: users for label, users in evaluation.tested.items()},
        varied_users=evaluation.varied_users,
        shipments=[
            Shipment(each.headline, each.reasons, each.is_refused, advice(run, each, decisions))
            for each in decisions
        ],
        notes=run.plan.notes,
        curves={entry(model).label: fit.curves for model, fit in fitted.items()},
        facts={entry(model).label: fit.facts | {"fit_seconds": fit.seconds} for model, fit in fitted.items()},
        topics={
            entry(model).label: topic_table(run, fit.topics)["titles"].tolist()
            for model, fit in fitted.items()
            if fit.topics
        },
        settings=run.plan.settings,
        shipped=load_shipped(run),
        scenarios=load_scenario_costs(run),
        served=record_results(run),
        variety={names[label]: points for label, points in evaluation.variety.items() if label in decided},
    )
